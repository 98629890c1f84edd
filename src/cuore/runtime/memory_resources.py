"""The built-in memory resources."""

from typing import TYPE_CHECKING

from cuore import _native
from cuore.errors import InvalidValueError
from cuore.runtime.buffer import Buffer, MemoryResource
from cuore.runtime.session import DeviceState, session
from cuore.runtime.stream import IsStreamType, Stream

if TYPE_CHECKING:
    from cuore.runtime.device import Device


class _SelfFreeingResource(MemoryResource):
    def deallocate(self, ptr: int, size: int, *, stream: IsStreamType | None = None) -> None:
        """Refused, since the memory would be freed twice: this resource's buffers free their own."""
        raise InvalidValueError(
            f"memory from a {type(self).__name__} is freed by its Buffer; close that instead"
        )


class DeviceMemoryResource(_SelfFreeingResource):
    """Memory from a device's current pool, allocated and freed in stream order.

    On a device that has no pools, both happen at once.
    """

    def __init__(self, device_id: "Device | int | str") -> None:
        self._state: DeviceState = getattr(device_id, "_state", None) or session().find(device_id)
        self._context: _native.Context = self._state.context._native

    def allocate(self, size: int, *, stream: IsStreamType | None = None) -> Buffer:
        """A buffer for work that `stream`, or else the default stream, is given from now on."""
        return self._context.allocate(size, stream, self)

    @property
    def is_device_accessible(self) -> bool:
        return True

    @property
    def is_host_accessible(self) -> bool:
        return False

    @property
    def device_id(self) -> int:
        return self._state.ordinal


class LegacyPinnedMemoryResource(_SelfFreeingResource):
    """Page-locked host memory, which kernels and asynchronous copies reach in place."""

    def allocate(self, size: int, *, stream: IsStreamType | None = None) -> Buffer:
        """A buffer that is ready at once, for the backend of `stream` or else of the current device."""
        context = stream.context if isinstance(stream, Stream) else _native.current_context()
        return context._native.allocate_pinned(size, self)

    @property
    def is_device_accessible(self) -> bool:
        return True

    @property
    def is_host_accessible(self) -> bool:
        return True

    @property
    def device_id(self) -> int:
        return -1
