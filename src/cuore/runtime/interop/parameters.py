"""What each parameter of a kernel takes, and the words for an argument that it refuses.

native/python/launch/signature.h reads these objects. It packs the usual arguments itself, and calls back for
a verdict on a dtype that it has not seen, to pack a struct, and to raise.
"""

import ctypes
import math
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from numbers import Integral, Real
from operator import mul
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from cuore.backends.base import Slot
from cuore.compiler.reflection.layout import POINTER_SIZE, Layout
from cuore.compiler.signature import Parameter, readable
from cuore.errors import ArgumentError
from cuore.runtime.interop import libraries
from cuore.runtime.interop.dlpack import dtype_named
from cuore.status import Status

if TYPE_CHECKING:
    from cuore.runtime.interop.fields import ArrayPacker, StructPacker
    from cuore.runtime.interop.spans import SpanPacker

Kind = Literal["number", "pointer", "vector", "aggregate", "untyped", "unknown"]
# A piece of a value, for native code to pack: its rules, its offset, the piece, its place in a list or -1,
# and for a pointer that may take a strided array, a view of that array.
Part = tuple["ParameterRules", int, object, int, object]

# Each completes "got ...". The numbered fields are the details that native code gives.
_COMPLAINTS = {
    "out_of_range": "{value}, which is out of range",
    "not_whole": "{value}, which is not a whole number",
    "not_real": "{value}, which is not a real number",
    "size": "{type} of {0} bytes, not {size}; pass a NumPy or ctypes value of the parameter's own "
    "type and layout",
    "length": "{0} numbers, not {1}",
    "closed": "a closed {noun}",
    "gpu_buffer": "{a_noun} of a GPU, but the launch is on the CPU device",
    "cpu_buffer": "{a_noun} of the CPU device, but the launch is on a GPU",
    "no_peer_access": "{a_noun} of device {0}, but the launch is on device {1}; copy it, or add that "
    "device to its memory resource's peer_accessible_by",
    "foreign_device": "an array on a device that is not CUDA's (DLPack type {0})",
    "gpu_array": "an array on a GPU, but the launch is on the CPU device",
    "other_gpu": "an array on GPU {0}, but the launch is on GPU {1}",
    "not_contiguous": "an array that is not C-contiguous; copy it with np.ascontiguousarray, "
    ".contiguous() or .copy(), or pass its address",
    "pageable": "an array in the host's pageable memory; pass cuore.to_device(array)",
    "table": "a list of arrays within a struct; pass a uint64 Array of their addresses",
    "described": "{0}",
}


class ParameterRules:
    """How one parameter is packed.

    | `kind` | The parameter is |
    |---|---|
    | number | A number or an enum, of `dtype` |
    | pointer | A pointer. `items` numbers of `dtype` are sure to make its pointee, unless it `takes_any` |
    | vector | `items` numbers, each packed by `element` |
    | aggregate | A struct, or a number that native code does not convert |
    | untyped | Known from PTX alone: an integer or a pointer |
    | unknown | Not even that: it may be a float or a small struct too |

    The `element` of a pointer to pointers packs the items of a list.
    """

    def __init__(self, subject: str, layout: Layout | None, slot: Slot) -> None:
        """`subject` begins each error. `layout` is ignored if its size is not the slot's."""
        self.subject, self.offset, self.size = subject, slot.offset, slot.size
        if layout is None or layout.kind == "opaque" or layout.size != slot.size:
            layout = Layout("opaque", layout.name if layout else "", slot.size)
        if layout.kind == "opaque" and slot.is_float:
            layout = Layout("number", layout.name, slot.size, f"float{slot.size * 8}")
        self.layout, self.kind = layout, _kind_of(layout, slot)
        self._target = target = layout.element or layout
        number = target.item.fields[0].layout if target.item.kind == "vector" else target.item
        self.dtype = "uint64" if number.kind == "pointer" else number.dtype
        self.items = target.size // number.size if self.dtype else 0
        self.is_const = layout.const
        self.takes_any = target.kind == "opaque"
        # Such vectors also serve to move the numbers of long rows several at a time.
        self.is_wide_load = target.kind == "vector" and self.items != 3
        is_integer = self.kind == "number" and self.dtype in ("int64", "uint64")
        self.takes_buffer = self.size == POINTER_SIZE and (
            is_integer or layout.kind == "opaque" or bool(layout.pointer_offsets())
        )
        self.element = None
        if self.kind == "vector" or (self.kind == "pointer" and target.kind == "pointer"):
            self.element = ParameterRules(subject, number, Slot(0, number.size, False))
        self._fitting: set[object] = set()  # the dtypes and ctypes classes that were found to mean it
        self._whole, self._path = subject, ""  # what a field is within, and its name there

    def of_part(self, layout: Layout, step: str) -> "ParameterRules":
        """The rules for a part of this value. `step` names it, as ".x" or "[]", unless it has no name."""
        path = (self._path + step).removeprefix(".")
        subject = f"{self._whole}, field {path} ({readable(layout.name)})" if step else self.subject
        rules = ParameterRules(subject, layout, Slot(0, layout.size, False))
        rules._whole, rules._path = self._whole, path
        return rules

    @cached_property
    def _span(self) -> "SpanPacker | None":
        if "span<" not in self.layout.name:
            return None
        from cuore.compiler.reflection.span_types import span_type
        from cuore.runtime.interop.spans import SpanPacker

        span = span_type(self.layout)
        return None if span is None else SpanPacker(self, span)

    @cached_property
    def _is_std_array(self) -> bool:
        kinds = [field.layout.kind for field in self.layout.fields]
        return kinds == ["array"] and self.layout.name.partition("<")[0].rpartition("::")[2] == "array"

    @cached_property
    def _parted(self) -> "ArrayPacker | StructPacker":
        from cuore.runtime.interop.fields import ArrayPacker, StructPacker

        return ArrayPacker(self) if self.layout.kind == "array" else StructPacker(self)

    def items_per_element(self, dtype: Any, item_size: int) -> int:
        """How many items of an array make the pointee, or 0 if it is not made of such items.

        `dtype` is NumPy's dtype or its name, or None if only the size of the items is known.
        """
        from cuore.runtime.interop import records

        if self._target.name == "char" and item_size == 1:
            return 1
        return records.items_per_element(self._target, _as_dtype(dtype, item_size)) or 0

    def rows_fit(self, array: object, row_length: int, items: int) -> bool:
        """For an array whose rows do not hold whole pointees: whether its last few axes together make one."""
        shape = [length for length in getattr(array, "shape", (row_length,)) if length != 1]
        if row_length == 1 and len(shape) == 1:  # A column is as good as a row.
            return shape[0] % items == 0 or (self.is_wide_load and shape[0] > items)
        return 0 in shape or items in accumulate(reversed(shape), mul)

    def pack(self, value: Any) -> bytes | tuple[bytes, object] | list[Part]:
        """The bytes of a struct or of a number of a rare type, or else the parts to pack in its place.

        The bytes of a tensor map come with its view.
        """
        kind, layout = type(value), self.layout
        if kind is bytes and len(value) == self.size and self.kind == "aggregate":
            return bytes(value)
        if self._span:
            if not isinstance(value, bytes | ctypes.Structure) and not _is_record(value):
                return self._span.parts(value)
        elif (isinstance(value, dict) and layout.kind in ("struct", "union", "vector")) or (
            layout.kind == "array" and _is_sequence(value)
        ):
            return self._parted.parts(value)
        elif self._is_std_array and isinstance(value, list | tuple):
            return self._parted.parts({layout.fields[0].name: value})
        if kind.__name__ == "void" and getattr(value, "dtype", None) in self._fitting:
            content: bytes = value.tobytes()
            return content
        if kind in self._fitting:
            return bytes(value)
        if libraries.is_of(kind, "cuore.runtime.interop.tensor_map", "TensorMapDescriptor"):
            return self._pack_tensor_map(value)
        if self.kind == "pointer" or (self.kind == "number" and not str(self.dtype).startswith("complex")):
            self.refuse("kind", value)
        if isinstance(value, bytes):
            if layout.kind == "array" and self._target.name == "char":
                value = value.ljust(self.size, b"\0")
            return bytes(value) if len(value) == self.size else self.refuse("size", value, None, len(value))
        if self.kind == "aggregate" and layout.kind == "number":
            return self._pack_number(layout, value)
        if layout.kind == "vector" and isinstance(value, tuple | list):
            if len(value) != self.items:
                self.refuse("length", value, None, len(value), self.items)
            return b"".join(self._pack_number(layout.fields[0].layout, each) for each in value)
        if isinstance(value, complex):
            return self._pack_complex(value)
        if isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData):
            return self._checked(value, kind, bytes(value))
        numpy = sys.modules.get("numpy")
        if (
            not numpy
            or not isinstance(value, numpy.generic | numpy.ndarray)
            or value.ndim
            or value.dtype.hasobject
        ):
            self.refuse("kind", value)
        try:
            libraries.require_plain_memory(value)
        except BufferError as error:
            self.complain(str(error))
        return self._checked(value, value.dtype, value.tobytes())

    def _pack_tensor_map(self, value: Any) -> tuple[bytes, object]:
        argument: tuple[bytes, object] = value._argument
        size = len(argument[0])
        may_point = self.kind in ("pointer", "untyped", "unknown") and self.size == POINTER_SIZE
        if not (self.size == size or (may_point and (self.takes_any or self._target.size == size))):
            self.complain("a TensorMapDescriptor, which is for a CUtensorMap or a pointer to one")
        return argument

    def _checked(self, value: object, kind: Any, content: bytes) -> bytes:
        """`content`, which is of the dtype or ctypes class `kind`, if it means what the parameter does."""
        if self.takes_any and len(content) != self.size:
            self.refuse("size", value, None, len(content))
        if not self.takes_any and kind not in self._fitting:
            from cuore.runtime.interop import records

            dtype = records.dtype_of_ctypes(kind) if isinstance(kind, type) else kind
            if not records.means(self.layout, dtype):
                sizes = f" of {len(content)} bytes, not {self.size}" if len(content) != self.size else ""
                got = "a record" if dtype.names else _with_article(type(value).__name__)
                self.complain(f"{got}{sizes}:{records.show_mismatch(self.layout, dtype)}")
        self._fitting.add(kind)
        return content

    def _pack_complex(self, value: complex) -> bytes:
        """C spells a complex number as a struct of two floats. Without a layout, they are doubles."""
        import numpy as np

        with np.errstate(over="ignore"):
            number = (np.complex64 if self.size == 8 and not self.takes_any else np.complex128)(value)
        if np.isfinite(number) != np.isfinite(value):
            self.refuse("out_of_range", value)
        return self._checked(value, number.dtype, number.tobytes())

    def _pack_number(self, layout: Layout, value: Any) -> bytes:
        """An 8-bit float or a 128-bit integer, by value."""
        if isinstance(value, ctypes._SimpleCData):
            value = value.value
        if layout.dtype is None:
            try:
                whole = int(value) if isinstance(value, Integral) else self.refuse("kind", value)
                return whole.to_bytes(layout.size, "little", signed=not layout.name.startswith("unsigned"))
            except OverflowError:
                self.refuse("out_of_range", value)
        import numpy as np

        dtype = dtype_named(layout.dtype)
        if not isinstance(value, Real) and not (isinstance(value, np.generic) and value.dtype.kind in "fVb"):
            self.refuse("kind", value)
        if isinstance(value, np.generic) and value.dtype == dtype:
            return bytes(value.tobytes())
        try:
            real = float(value)
        except OverflowError:
            self.refuse("out_of_range", value)
        except (TypeError, ValueError):
            self.refuse("kind", value)
        with np.errstate(all="ignore"):
            number = np.array(real).astype(dtype)
        if (math.isfinite(number), math.isnan(number)) != (math.isfinite(real), math.isnan(real)):
            self.refuse("out_of_range", value)
        return bytes(number.tobytes())

    def refuse(self, problem: str, value: Any, item: int | None = None, *details: Any) -> NoReturn:
        """Raise for `value`, which is the argument or else the `item` of a list that is."""
        if problem == "kind":
            complaint = self._wrong_kind(value)
        elif problem == "dtype":
            complaint = self._wrong_dtype(value, *details)
        elif problem == "rows":
            complaint = (
                f"an array of shape {tuple(getattr(value, 'shape', details[:1]))}, whose rows do not hold "
                f"whole elements of {self._target.name}; make its last axis {details[1]} long"
            ) + (", or flatten it" if self.is_wide_load else "")
        elif problem == "read_only" and libraries.is_immutable(type(value)):
            library = "TensorFlow" if type(value).__module__.startswith("tensorflow") else "JAX"
            complaint = f"a {library} array, which is read-only; copy it with cuore.to_device, or make the "
            complaint += "pointee const"
        elif problem == "read_only":
            complaint = "a read-only array; pass a writable copy, or make the pointee const"
        else:
            noun = "Buffer" if hasattr(value, "memory_resource") else "array"
            words = {"type": _with_article(type(value).__name__), "noun": noun, "a_noun": _with_article(noun)}
            shown = _shown(value) if "{value}" in _COMPLAINTS[problem] else ""
            complaint = _COMPLAINTS[problem].format(*details, value=shown, size=self.size, **words)
        self.complain(complaint if item is None else f"a list whose item {item} is {complaint}")

    def complain(self, complaint: str) -> NoReturn:
        """`complaint` completes "got ..."."""
        raise Status.INVALID_VALUE.error(f"{self.subject} got {complaint}", ArgumentError) from None

    def _wrong_kind(self, value: object) -> str:
        got = "None" if value is None else _with_article(type(value).__name__.replace("ndarray", "array"))
        if self.layout.kind in ("number", "enum"):
            return f"{got}; pass a number"
        if self.kind == "pointer":
            lists = "a list of arrays, " if self.element else ""
            return f"{got}; pass {lists}an array, a Buffer, an address or None"
        if self.layout.kind == "vector":
            return f"{got}; pass a tuple of {counted(self.items, 'number')}"
        if self._span:
            return f"{got}; pass an array"
        if self.layout.kind == "array" or self._is_std_array:
            length = (self.layout.fields[0].layout if self._is_std_array else self.layout).shape[0]
            return f"{got}; pass a list of {counted(length, 'item')}"
        if self.layout.fields:
            record = f'a record of module.dtype("{self.layout.name}")'
            return f"{got}; pass a dict of its fields, {record}, a ctypes structure or bytes"
        if isinstance(value, dict) or "span<" in self.layout.name:
            got += ", but the layout of this type is known only from its source"
        takes_pointer = self.kind != "aggregate" and self.size == POINTER_SIZE
        arrays = ", an array or a Buffer" if takes_pointer else ""
        return f"{got}; pass a NumPy or ctypes value of {counted(self.size, 'byte')}{arrays}"

    def _wrong_dtype(self, array: object, dtype: Any, item_size: int) -> str:
        from cuore.runtime.interop import records

        pointee, is_record = self._target.item, bool(getattr(dtype, "names", None))
        got = f"an array of {item_size}-byte items" if dtype is None else _with_article(f"{dtype} array")
        if pointee.kind == "pointer":
            return f"{got}; pass a list of arrays, or a uint64 array of their addresses"
        if pointee.fields and (is_record or not self.dtype):
            mismatch = records.show_mismatch(pointee, _as_dtype(dtype, item_size))
            return f"an array of another layout:{mismatch}, or pass raw bytes as a Buffer"
        wanted = "S" if pointee.name == "char" and getattr(dtype, "kind", "") == "U" else self.dtype
        if str(dtype).startswith("complex") and wanted in ("float32", "float64") and self.items % 2 == 0:
            wanted = "complex64" if wanted == "float32" else "complex128"  # A real type would lose a part.
        if libraries.is_of(type(array), "torch", "Tensor"):
            return f"{got}; convert it with .to(torch.{wanted})"
        if hasattr(array, "astype") and wanted and not is_record:
            return f'{got}; convert it with .astype("{wanted}")'
        return f"{got}; pass an array of {wanted or f'V{pointee.size}'}"


class Signature:
    """The rules for all of a kernel's parameters. `declared` is None where their types are unknown."""

    def __init__(self, name: str, slots: Sequence[Slot], declared: Sequence[Parameter] | None) -> None:
        self.name = name
        self._declared = declared if declared is not None and len(declared) == len(slots) else None
        rules = []
        for index, slot in enumerate(slots):
            spelling, layout = f"f{slot.size * 8}" if slot.is_float else counted(slot.size, "byte"), None
            if self._declared:
                spelling, layout = (
                    readable(self._declared[index].spelling),
                    self._declared[index].known_layout,
                )
            rules.append(ParameterRules(f"{name}: argument {index + 1} ({spelling})", layout, slot))
        self.parameters = tuple(rules)

    def refuse_count(self, *values: object) -> NoReturn:
        message = f"{self.name}: expected {counted(len(self.parameters), 'argument')}, got {len(values)}"
        if self._declared is not None:
            message += f"; it takes ({', '.join(readable(each.spelling) for each in self._declared)})"
        if len(values) == 1 and isinstance(values[0], tuple) and self.parameters:
            message += ", one by one and not in a tuple"
        raise Status.INVALID_VALUE.error(message, ArgumentError)


def leaves(value: object, depth: int = 16) -> Iterator[Any]:
    """An argument or, if it is a dict, a list or a tuple, all that it holds."""
    if not isinstance(value, dict | list | tuple):
        yield value
    elif depth:
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each, depth - 1)


def _kind_of(layout: Layout, slot: Slot) -> Kind:
    if layout.kind == "opaque":
        if slot.is_aggregate or slot.size not in (1, 2, 4, 8):
            return "aggregate"
        return "unknown" if slot.is_float is None else "untyped"
    number = layout.fields[0].layout if layout.kind == "vector" else layout
    if number.dtype and not number.dtype.startswith("float8"):
        return "vector" if layout.kind == "vector" else "number"
    return "pointer" if layout.kind == "pointer" else "aggregate"


def _is_record(value: Any) -> bool:
    return bool(getattr(getattr(value, "dtype", None), "names", None)) and value.shape == ()


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (
        libraries.is_of(type(value), "numpy", "ndarray") and value.ndim > 0
    )


def _as_dtype(dtype: Any, item_size: int) -> Any:
    try:
        return dtype_named(f"V{item_size}" if dtype is None else dtype)
    except NotImplementedError:  # Without ml_dtypes its numbers have no dtype; this one matches no number.
        return dtype_named(f">u{item_size}" if item_size > 1 else "S1")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _with_article(noun: str) -> str:
    return f"{'an' if noun.startswith(tuple('aeioAEIO')) else 'a'} {noun}"


def _shown(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 256:  # Python refuses to print the longest.
        return f"an integer of {value.bit_length()} bits"
    return f"{value!r:.100}"
