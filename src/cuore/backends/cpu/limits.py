"""The limits of `cuCtxSetLimit` on a CPU device, with an H100's defaults and errors."""

from cuore import _native
from cuore.backends.base import Limit
from cuore.backends.cpu.attributes import ATTRIBUTES
from cuore.status import Status

DEFAULT_STACK_BYTES = 1024
_DEFAULTS: dict[Limit, int] = {
    "stack_size": DEFAULT_STACK_BYTES,
    "printf_fifo_size": _native.DEFAULT_PRINTF_BYTES,
    "malloc_heap_size": _native.DEFAULT_HEAP_BYTES,
    "dev_runtime_pending_launch_count": 2048,
    # These two change nothing here.
    "max_l2_fetch_granularity": 64,
    "persisting_l2_cache_size": 0,
}
_LARGEST: dict[Limit, int] = {
    "stack_size": (512 << 10) - 16,
    "max_l2_fetch_granularity": 128,
    "persisting_l2_cache_size": ATTRIBUTES.get("max_persisting_l2_cache_size", 0),
}
# The least and the most that a value is moved to, and the multiple that it is rounded up to, as on an H200.
_ROUNDING: dict[Limit, tuple[int, int, int]] = {
    "stack_size": (0, 2**64, 16),
    "printf_fifo_size": (512 << 10, 2 << 30, 256),
    "malloc_heap_size": (4 << 20, 2**64, 64 << 10),
    "dev_runtime_pending_launch_count": (32, 599_186, 1),
}
# The function whose first call fixes the size, and the executor's setter.
_BUFFERS = {
    "printf_fifo_size": ("printf", _native.set_printf_bytes),
    "malloc_heap_size": ("malloc", _native.set_heap_bytes),
}


class CpuLimits:
    def __init__(self, ordinal: int, device_count: int, memory_bytes: int) -> None:
        self.ordinal, self.device_count, self._memory_bytes = ordinal, device_count, memory_bytes
        self._values = dict(_DEFAULTS)
        for name, value in _DEFAULTS.items():
            if name in _BUFFERS:  # The executor may still have the sizes from before a `deinit`.
                self.set(name, value)

    def __getitem__(self, name: Limit) -> int:
        return self._values[name]

    @property
    def stack_bytes(self) -> int:
        """What kernels are compiled for."""
        return max(self["stack_size"], DEFAULT_STACK_BYTES)

    def set(self, name: Limit, value: int) -> None:
        """The device must be idle."""
        if value > _LARGEST.get(name, value):
            raise Status.INVALID_VALUE.error(f"{name} is at most {_LARGEST[name]:,}, not {value:,}")
        least, most, multiple = _ROUNDING.get(name, (0, value, 1))
        value = -(-min(max(value, least), most) // multiple) * multiple
        if name in _BUFFERS:
            function, resize = _BUFFERS[name]
            if value > self._memory_bytes:
                raise Status.OUT_OF_MEMORY.error(
                    f"{name} cannot be {value:,} bytes; the device has {self._memory_bytes:,}"
                )
            if not resize(self.ordinal, value):
                raise Status.INVALID_VALUE.error(
                    f"{name} cannot change once a kernel has called {function}; set it before any launch"
                )
        if value != self._values[name]:
            _native.ModuleQueries.forget_answers()
        self._values[name] = value
        if name == "stack_size":  # It is compiled into the kernels.
            _native.expire_plans()
