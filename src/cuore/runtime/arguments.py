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

if TYPE_CHECKING:
    from cuore.compiler.signature import Parameter

_DLPACK_STREAM_ORDERED = (2, 13)  # CUDA device memory and managed memory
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
        return tuple(
            PackedParameter(slot.offset, slot.size, typed.kind, typed.dtype, typed.const, typed.spelling)
            for slot, typed in zip(slots, signature, strict=True)
        )
    return tuple(
        PackedParameter(offset, size, "number", f"float{size * 8}", spelling=f"f{size * 8}")
        if is_float
        else PackedParameter(offset, size, "unknown" if is_float is None else "untyped")
        for offset, size, is_float in slots
    )


def _classify_type(kind: type) -> tuple[str | None, bool, object]:
    """A scalar type's dtype, whether the buffer protocol gives it as an array, and its DLPack table."""
    numpy = sys.modules.get("numpy")  # A value cannot be NumPy's unless that is loaded.
    scalar = None
    if numpy and issubclass(kind, numpy.generic) and not issubclass(kind, numpy.flexible):
        scalar = numpy.dtype(kind).name
    elif issubclass(kind, ctypes._SimpleCData) and not kind.__name__.endswith("_be"):  # not big-endian
        family = _CTYPES_KINDS.get(getattr(kind, "_type_", ""))
        if family:
            scalar = family if family == "bool" else f"{family}{ctypes.sizeof(kind) * 8}"
    is_host_array = issubclass(kind, (numpy.ndarray, memoryview) if numpy else memoryview) or issubclass(
        kind, array.array | bytearray | ctypes.Array
    )
    return scalar, is_host_array, getattr(kind, "__dlpack_c_exchange_api__", None)


def _describe_argument(value: Any, stream: int | None, wants_pointer: bool) -> object:
    """Reduce `value` to a number, a struct's bytes, a DLPack capsule or an ArrayDescription.

    A str says what is wrong with it, and None that it is none of those. `stream` is a GPU launch's.
    """
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        if value.dtype.hasobject:
            return "an array of Python objects"
        dtype = value.dtype.name if value.dtype.isnative else ""
        return ArrayDescription(
            value.ctypes.data,
            value.nbytes,
            dtype,
            False,
            value.flags.c_contiguous,
            not value.flags.writeable,
            None,
        )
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
        return _export_dlpack(value, stream)
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return _read_cuda_array_interface(interface)
    # The bindings' CUdeviceptr and handles are integers that lack `__index__`.
    if hasattr(value, "__index__") or (hasattr(value, "getPtr") and hasattr(value, "__int__")):
        return int(value)
    return None


def _export_dlpack(value: Any, stream: int | None) -> object:
    if getattr(value, "requires_grad", False):
        value = value.detach()
    ordering = {"stream": stream} if stream and value.__dlpack_device__()[0] in _DLPACK_STREAM_ORDERED else {}
    try:
        try:
            return value.__dlpack__(**ordering, max_version=(1, 0))
        except TypeError:  # The producer predates versioned capsules.
            return value.__dlpack__(**ordering)
    except BufferError as error:
        return f"an array that will not export its memory: {error}"


def _read_cuda_array_interface(interface: Mapping[str, Any]) -> ArrayDescription | str:
    import numpy as np

    if interface.get("mask") is not None:
        return "a masked array"
    if interface.get("stream") == 0:
        return "an array whose __cuda_array_interface__ names stream 0, which that protocol forbids"
    dtype, shape = np.dtype(interface["typestr"]), interface["shape"]
    is_contiguous, step = True, dtype.itemsize
    for length, stride in zip(reversed(shape), reversed(interface.get("strides") or ()), strict=False):
        is_contiguous &= length == 1 or stride == step
        step *= length
    address, is_read_only = interface["data"]
    nbytes = prod(shape) * dtype.itemsize
    name = dtype.name if dtype.isnative else ""
    return ArrayDescription(
        address or 0, nbytes, name, True, is_contiguous or not nbytes, is_read_only, interface.get("stream")
    )


_native.set_hook("classify_type", _classify_type)
_native.set_hook("describe_argument", _describe_argument)
