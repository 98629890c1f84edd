"""What the native argument packer asks of Python: how parameters are typed, and what unusual values are."""

import array
import ctypes
import sys
from collections.abc import Mapping, Sequence
from math import prod
from numbers import Complex, Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from cuore import _native
from cuore.backends.base import Slot
from cuore.runtime import dlpack
from cuore.runtime.array_interface import read_interface
from cuore.runtime.session import session
from cuore.runtime.stream import Stream

if TYPE_CHECKING:
    from cuore.compiler.signature import Parameter

_CTYPES_KINDS = {"?": "bool"} | dict.fromkeys("bhilqc", "int") | dict.fromkeys("BHILQP", "uint")
_CTYPES_KINDS |= dict.fromkeys("fd", "float")


class PackedParameter(NamedTuple):
    """A parameter as native/arguments.h describes it."""

    offset: int
    size: int
    kind: str
    dtype: str | None = None
    const: bool = False
    spelling: str = ""


class ArrayDescription(NamedTuple):
    address: int
    nbytes: int
    dtype: str
    on_device: bool
    is_contiguous: bool
    is_read_only: bool
    stream: int | None


def packed_parameters(
    slots: Sequence[Slot], signature: "Sequence[Parameter] | None"
) -> tuple[PackedParameter, ...]:
    """Join the code's layout with the source's types, where there is a source."""
    if signature is not None and len(signature) == len(slots):
        return tuple(map(_typed_parameter, slots, signature))
    return tuple(
        PackedParameter(offset, size, "number", f"float{size * 8}", spelling=f"f{size * 8}")
        if is_float
        else PackedParameter(offset, size, "unknown" if is_float is None else "untyped")
        for offset, size, is_float in slots
    )


def _typed_parameter(slot: Slot, typed: "Parameter") -> PackedParameter:
    vector_kind = "vector pointer" if typed.kind == "pointer" else "vector"
    kind, dtype = (vector_kind, typed.component) if typed.component else (typed.kind, typed.dtype)
    return PackedParameter(slot.offset, slot.size, kind, dtype, typed.const, typed.spelling)


class _TypeTraits(NamedTuple):
    """As native/arrays.h describes them."""

    scalar: str | None
    is_numpy: bool
    has_buffer: bool
    has_current_stream: bool
    exchange_api: object
    is_cupy: bool


def _classify_type(kind: type) -> _TypeTraits:
    numpy = sys.modules.get("numpy")  # A value cannot be NumPy's unless that is loaded.
    scalar = None
    if numpy and issubclass(kind, numpy.generic) and not issubclass(kind, numpy.flexible):
        scalar = numpy.dtype(kind).name
    elif issubclass(kind, ctypes._SimpleCData) and not kind.__name__.endswith("_be"):  # not big-endian
        family = _CTYPES_KINDS.get(getattr(kind, "_type_", ""))
        if family:
            scalar = family if family == "bool" else f"{family}{ctypes.sizeof(kind) * 8}"
    return _TypeTraits(
        scalar=None if scalar and scalar.startswith("float8") else scalar,
        is_numpy=_is_of(kind, "numpy", "ndarray"),
        has_buffer=issubclass(kind, memoryview | array.array | bytearray | ctypes.Array),
        has_current_stream=_is_of(kind, "torch", "Tensor") or _is_of(kind, "cupy", "ndarray"),
        exchange_api=getattr(kind, "__dlpack_c_exchange_api__", None),
        is_cupy=_is_of(kind, "cupy", "ndarray"),
    )


def _describe_argument(value: Any, stream: int | None, wants_pointer: bool) -> object:
    """Reduce `value` to a number, a struct's bytes, a DLPack capsule or an ArrayDescription.

    A str says what is wrong with it, and None that it is none of those. `stream` is a GPU launch's.
    """
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):  # Native code reads all others.
        return "an array of Python objects" if value.dtype.hasobject else "an array of empty elements"
    if numpy and isinstance(value, numpy.generic) and not isinstance(value, Complex | str):
        return None if value.dtype.hasobject else value.tobytes()
    if isinstance(value, ctypes.Array) and wants_pointer:
        return ArrayDescription(ctypes.addressof(value), ctypes.sizeof(value), "", False, True, False, None)
    if isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array | bytes):
        return bytes(value)
    if isinstance(value, ctypes._Pointer):
        return ctypes.cast(value, ctypes.c_void_p).value or 0
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Complex):
        return complex(value)
    if hasattr(value, "__dlpack__"):
        try:
            return dlpack.request_capsule(value, stream)
        except BufferError as error:
            if not _is_of(type(value), "cupy", "ndarray"):  # CuPy's records have only the other protocol.
                return f"an array that will not export its memory: {error}"
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return _describe_interface(interface, on_device=True)
    if (interface := getattr(value, "__array_interface__", None)) is not None:
        return _describe_interface(interface, on_device=False)
    # The bindings' CUdeviceptr and handles are integers that lack `__index__`.
    if hasattr(value, "__index__") or (hasattr(value, "getPtr") and hasattr(value, "__int__")):
        return int(value)
    return None


def _describe_interface(described: Mapping[str, Any], on_device: bool) -> ArrayDescription | str:
    try:
        interface = read_interface(described)
    except BufferError as error:
        return str(error)
    dtype = interface.dtype
    return ArrayDescription(
        interface.address,
        prod(interface.shape) * dtype.itemsize,
        dtype.name if dtype.isnative else "",
        on_device,
        interface.is_contiguous,
        interface.is_read_only,
        interface.stream,
    )


def _library_stream(value: Any) -> Stream | None:
    """The current stream of the library that a PyTorch or CuPy array is of, if the array is on a GPU."""
    if _is_of(type(value), "torch", "Tensor"):
        if not value.is_cuda:
            return None
        ordinal = value.device.index
        lender = sys.modules["torch"].cuda.current_stream(ordinal)
        handle = lender.cuda_stream
    else:
        ordinal = value.device.id
        lender = sys.modules["cupy"].cuda.get_current_stream(ordinal)
        handle = lender.ptr
    return Stream._borrow(handle, lender, session().find(f"gpu:{ordinal}").context)


def _is_of(kind: type, module: str, name: str) -> bool:
    """Whether `kind` derives from a library's class. It cannot unless that library is loaded."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


_native.set_hook("classify_type", _classify_type)
_native.set_hook("library_stream", _library_stream)
_native.set_hook("describe_argument", _describe_argument)
