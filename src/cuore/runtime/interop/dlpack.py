"""The Python side of DLPack (https://dmlc.github.io/dlpack/latest/python_spec.html). Capsules are native."""

from functools import cache
from operator import index
from typing import Any

from cuore import _native
from cuore.backends.base import Backend, Placement
from cuore.runtime.session import session
from cuore.runtime.stream import consumer_stream

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
NO_ORDERING, LEGACY_STREAM = -1, 1
ON_HOST = CPU, 0, -1, False
"""The place of a view of pageable memory: see `Buffer._view_place`."""

_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL, _FIRST_FLOAT8 = 6, 7
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")


def device_of(place: Placement, backend: Backend) -> tuple[int, int]:
    """What `__dlpack_device__` says of memory."""
    if backend.shares_host_memory or not place.is_device_accessible:
        return CPU, 0
    if place.is_host_accessible:
        return MANAGED if place.is_managed else PINNED, 0
    return CUDA, place.device_id


def is_versioned(max_version: tuple[int, int] | None) -> bool:
    if max_version is not None and (not isinstance(max_version, tuple) or len(max_version) != 2):
        raise BufferError(f"max_version must be a (major, minor) tuple, not {max_version!r}")
    return max_version is not None and max_version[0] >= 1


def prepare_export(
    memory: _native.Buffer,
    device: tuple[int, int],
    stream: int | None,
    wanted_device: tuple[int, int] | None,
    copy: bool | None,
) -> tuple[int, int]:
    """Order a consumer after the work on `memory`, and give the device to export it as."""
    if wanted_device is not None and tuple(wanted_device) == (CPU, 0) and device[0] != CUDA:
        device = CPU, 0
    if copy or (wanted_device is not None and tuple(wanted_device) != device):
        raise BufferError("only the memory itself is exported, on its own device; copy it first")
    if stream is not None and index(stream) < NO_ORDERING:
        raise BufferError(f"stream must be None, -1 or a stream's handle, not {stream}")
    if stream != NO_ORDERING:
        consumer = None
        if device[0] == CUDA:
            consumer = consumer_stream(index(stream or 0), session().find(f"gpu:{device[1]}").context)
        memory._add_consumer(consumer, False)
    return device


def request_capsule(producer: Any, stream: int | None) -> object:
    """Have `producer` export its memory, ordered before `stream` if that memory is a GPU's."""
    if getattr(producer, "requires_grad", False):
        producer = producer.detach()
    if stream == NO_ORDERING and type(producer).__module__.startswith("jax"):
        stream = None  # JAX would take -1 for a stream's handle.
    ordering = {"stream": stream} if stream and producer.__dlpack_device__()[0] in (CUDA, MANAGED) else {}
    try:
        return producer.__dlpack__(**ordering, max_version=(1, 0))
    except TypeError:  # The producer predates versioned capsules.
        return producer.__dlpack__(**ordering)


def dtype_named(name: Any) -> Any:
    """`numpy.dtype(name)`, which also knows ml_dtypes' names and PyTorch's dtypes."""
    import numpy as np

    if type(name).__module__ == "torch":
        name = str(name).removeprefix("torch.")
    if isinstance(name, str) and name.startswith(("bfloat", "float8")):
        try:
            import ml_dtypes  # noqa: F401  Importing it teaches NumPy the names.
        except ImportError as error:
            raise NotImplementedError(f"{name} needs ml_dtypes; pip install ml_dtypes") from error
    return np.dtype(name)


@cache
def numpy_dtype(data_type: tuple[int, int, int]) -> Any:
    code, bits, lanes = data_type
    name = f"{_FAMILIES[code]}{bits}" if code in _FAMILIES else "unknown"
    if bits == 8 and _BOOL <= code < _FIRST_FLOAT8 + len(_FLOAT8):
        name = "bool" if code == _BOOL else f"float8_{_FLOAT8[code - _FIRST_FLOAT8]}"
    try:
        return dtype_named(name if lanes == 1 else "unknown")
    except TypeError:
        raise TypeError(f"NumPy has no dtype for DLPack's code {code} with {lanes} x {bits} bits") from None
