"""What the native argument packer asks of Python about the values that it is given."""

import array
import ctypes
import sys
from numbers import Complex, Integral, Real
from typing import Any, NamedTuple

from cuore.runtime.interop import dlpack
from cuore.runtime.interop.array_interface import read_interface
from cuore.runtime.interop.libraries import is_immutable, is_of, require_plain_memory
from cuore.runtime.session import session
from cuore.runtime.stream import Stream

_CTYPES_KINDS = {"?": "bool"} | dict.fromkeys("bhilqc", "int") | dict.fromkeys("BHILQP", "uint")
_CTYPES_KINDS |= dict.fromkeys("fd", "float")


class TypeTraits(NamedTuple):
    """What all the values of a type have in common. native/python/arrays/arrays.h reads it."""

    scalar: str | None
    is_numpy: bool
    has_buffer: bool
    has_current_stream: bool
    exchange_api: object
    is_cupy: bool
    is_torch: bool
    is_immutable: bool
    is_host_only: bool


class ArrayDescription(NamedTuple):
    """An array that has no DLPack. native/python/arrays/arrays.cpp reads it."""

    address: int
    shape: tuple[int, ...]
    dtype: Any
    on_device: bool
    is_contiguous: bool
    is_read_only: bool
    stream: int | None
    keeper: object


def classify_type(kind: type) -> TypeTraits:
    numpy = sys.modules.get("numpy")  # A value cannot be NumPy's unless that is loaded.
    scalar = None
    if numpy and issubclass(kind, numpy.generic) and not issubclass(kind, numpy.flexible):
        scalar = numpy.dtype(kind).name
    elif issubclass(kind, ctypes._SimpleCData) and not kind.__name__.endswith("_be"):  # not big-endian
        family = _CTYPES_KINDS.get(getattr(kind, "_type_", ""))
        if family:
            scalar = family if family == "bool" else f"{family}{ctypes.sizeof(kind) * 8}"
    is_torch, is_cupy = is_of(kind, "torch", "Tensor"), is_of(kind, "cupy", "ndarray")
    return TypeTraits(
        scalar=None if scalar and scalar.startswith("float8") else scalar,
        is_numpy=is_of(kind, "numpy", "ndarray") and not is_of(kind, "numpy.ma", "MaskedArray"),
        has_buffer=issubclass(kind, memoryview | array.array | bytearray | ctypes.Array),
        has_current_stream=is_torch or is_cupy,
        exchange_api=getattr(kind, "__dlpack_c_exchange_api__", None),
        is_cupy=is_cupy,
        is_torch=is_torch,
        is_immutable=is_immutable(kind),
        is_host_only=is_torch and not sys.modules["torch"].backends.cuda.is_built(),
    )


def describe_argument(value: Any, stream: int | None) -> object:
    """Reduce `value` to a number, a DLPack capsule or an ArrayDescription.

    A str says what is wrong with it, and None that it is none of those. `stream` is a GPU launch's.
    """
    if isinstance(value, ctypes._Pointer):
        return ctypes.cast(value, ctypes.c_void_p).value or 0
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Complex):
        return complex(value)
    if is_of(type(value), "numpy", "generic"):
        return float(value) if value.dtype.name.startswith("float8") else None
    try:
        if (described := _describe_array(value, stream)) is not None:
            return described
    except BufferError as error:
        return str(error)
    # The bindings' CUdeviceptr and handles are integers that lack `__index__`.
    if hasattr(value, "__index__") or (hasattr(value, "getPtr") and hasattr(value, "__int__")):
        return int(value)
    return None


def _describe_array(value: Any, stream: int | None) -> object:
    if isinstance(value, ctypes.Array):
        from cuore.runtime.interop.records import dtype_of_ctypes

        shape: tuple[int, ...] = ()
        dtype = dtype_of_ctypes(type(value))
        while dtype.subdtype:
            shape, dtype = shape + dtype.shape, dtype.base
        return ArrayDescription(ctypes.addressof(value), shape, dtype, False, True, False, None, value)
    if hasattr(value, "__dlpack__") and not is_of(type(value), "numpy", "ndarray"):
        require_plain_memory(value)
        try:
            return dlpack.request_capsule(value, stream)
        except BufferError as error:
            if not is_of(type(value), "cupy", "ndarray"):  # CuPy's records have only the other protocol.
                raise BufferError(f"an array that will not export its memory: {error}") from None
    for protocol in ("__cuda_array_interface__", "__array_interface__"):
        if (described := getattr(value, protocol, None)) is not None:
            found = read_interface(value, described)
            if not found.dtype.itemsize:
                raise BufferError("an array of empty elements")
            on_device = protocol == "__cuda_array_interface__"
            layout = found.address, found.shape, found.dtype
            return ArrayDescription(
                *layout, on_device, found.is_contiguous, found.is_read_only, found.stream, found.keeper
            )
    return None


def library_stream(value: Any) -> Stream | None:
    """The current stream of the library that a PyTorch or CuPy array is of, if the array is on a GPU."""
    if is_of(type(value), "torch", "Tensor"):
        ordinal = value.device.index
        if not value.is_cuda or ordinal is None:  # Only a tensor with no storage has no ordinal.
            return None
        owner = sys.modules["torch"].cuda.current_stream(ordinal)
        handle = owner.cuda_stream
    else:
        if value.__dlpack_device__()[0] == dlpack.CPU:
            return None
        ordinal = value.device.id
        owner = sys.modules["cupy"].cuda.get_current_stream(ordinal)
        handle = owner.ptr
    return Stream._borrow(handle, owner, session().find(f"gpu:{ordinal}").context)
