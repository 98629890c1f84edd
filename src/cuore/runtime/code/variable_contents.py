"""A variable's value as it moves between builds, devices and processes, where addresses differ."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import cuore
from cuore import _native
from cuore.backends.base import Variable
from cuore.compiler.reflection.layout import Layout
from cuore.compiler.variables import VariableSymbol
from cuore.errors import InvalidValueError
from cuore.runtime.context import Context
from cuore.runtime.interop import dlpack

_WORD = 8
_LARGEST_COMPARED = 1 << 16  # bytes


class Pointee(NamedTuple):
    """An array that a variable points into. The export keeps its memory, even once it is closed."""

    array: Any
    export: object

    @classmethod
    def of(cls, array: Any) -> Self:
        memory = array.buffer if isinstance(array, cuore.Array) else array
        if isinstance(memory, _native.Buffer):
            return cls(array, memory._keep())
        if not hasattr(memory, "__dlpack__"):
            return cls(array, None)
        try:
            return cls(array, dlpack.request_capsule(memory, dlpack.NO_ORDERING))
        except (BufferError, RuntimeError):  # Such as records, or a tensor that requires a gradient.
            return cls(array, None)


class StoredContents(NamedTuple):
    """`Contents` in a pickle, less the zeros at its end.

    A relocation is an address: its offset in `data`, the index of the array that it points into, and its
    distance from that array's start.
    """

    name: str
    data: bytes
    unchanged: tuple[int, ...] = ()
    relocations: tuple[tuple[int, int, int], ...] = ()


class Contents(NamedTuple):
    """The bytes of a variable.

    `unchanged` has the offsets of the words that are still as the initialiser made them. They may be
    addresses, so each copy keeps its own. `addresses` has those of all other addresses, which hold only in
    `context`.
    """

    data: bytes
    unchanged: tuple[int, ...] = ()
    addresses: tuple[int, ...] = ()
    pointees: tuple[Pointee, ...] = ()
    context: Context | None = None

    @classmethod
    def of(
        cls,
        symbol: VariableSymbol,
        data: bytes,
        initial: bytes,
        pointees: Sequence[Pointee],
        context: Context,
    ) -> Self:
        words = range(0, len(initial) - _WORD + 1, _WORD) if any(initial) else ()
        unchanged = {at for at in words if _word(data, at) == _word(initial, at) != 0}
        offsets = _address_offsets(symbol, data, pointees)
        addresses = tuple(at for at in offsets if at not in unchanged)
        return cls(data, tuple(sorted(unchanged)), addresses, tuple(pointees), context if addresses else None)

    def write(self, name: str, memory: Variable, initial: bytes) -> None:
        if len(self.data) > memory.size:
            raise InvalidValueError(
                f"the variable {name} has {memory.size} bytes here, and its value has {len(self.data)}"
            )
        data = bytearray(self.data.ljust(memory.size, b"\0"))
        for at in self.unchanged if initial else ():
            data[at : at + _WORD] = initial[at : at + _WORD]
        memory.write(bytes(data))

    def to_stored(self, name: str, arrays: list[object]) -> StoredContents:
        """Adds the arrays that it points into to `arrays`, for them to be pickled by value."""
        data, relocations = bytearray(self.data), []
        carried = [each.array for each in self.pointees if isinstance(each.array, cuore.Array)]
        for at in self.addresses:
            address = _word(self.data, at)
            holders = [each for each in carried if 0 <= address - each.ptr < max(each.nbytes, 1)]
            array = max(holders, key=lambda each: (each.ptr == address, each.nbytes), default=None)
            if array is None or array.buffer.is_closed or not array.is_contiguous:
                raise InvalidValueError(
                    f"the variable {name} holds an address, which cannot be pickled or copied; "
                    "assign it an open cuore.Array, which travels with it, or a null pointer"
                )
            relocations.append((at, len(arrays), address - array.ptr))
            arrays.append(array)
            data[at : at + _WORD] = bytes(_WORD)
        return StoredContents(name, bytes(data).rstrip(b"\0"), self.unchanged, tuple(relocations))

    @classmethod
    def from_stored(cls, record: StoredContents, arrays: Sequence[Any]) -> Self:
        offsets = tuple(at for at, _, _ in record.relocations)
        data, pointees = bytearray(record.data.ljust(max(offsets, default=-_WORD) + _WORD, b"\0")), []
        for at, index, distance in record.relocations:
            data[at : at + _WORD] = (arrays[index].ptr + distance).to_bytes(_WORD, "little")
            pointees.append(Pointee.of(arrays[index]))
        context = pointees[0].array.device._state.context if pointees else None
        return cls(bytes(data), record.unchanged, offsets, tuple(pointees), context)


def read_initial(symbol: VariableSymbol, memory: Variable) -> bytes:
    """What a variable holds when it loads, if the loader may have put addresses in it; otherwise nothing."""
    return memory.read() if _may_hold_addresses(symbol) and memory.size <= _LARGEST_COMPARED else b""


def holds_addresses(symbol: VariableSymbol, data: bytes) -> bool:
    return bool(_address_offsets(symbol, data, ()))


def points_to_functions(layout: Layout | None) -> bool:
    if layout is None:
        return False
    return layout.core.name == "function" or any(points_to_functions(f.layout) for f in layout.item.fields)


def _may_hold_addresses(symbol: VariableSymbol) -> bool:
    return symbol.dtype in (None, "uint64")


def _address_offsets(symbol: VariableSymbol, data: bytes, pointees: Sequence[Pointee]) -> list[int]:
    """Where `data` has addresses other than null. Without a type, those are the words that lead to memory."""
    if not _may_hold_addresses(symbol) or not data.strip(b"\0"):
        return []
    if pointees and len(data) == _WORD:
        return [0]
    if symbol.layout and symbol.layout.size == len(data) and symbol.layout.item.kind != "opaque":
        return sorted({at for at in symbol.layout.pointer_offsets() if _word(data, at)})
    import numpy as np

    words = np.frombuffer(data, "<u8", len(data) // _WORD)
    candidates = np.flatnonzero((words >= 1 << 32) & (words < 1 << 57))
    return [int(index) * _WORD for index in candidates if _native.find_allocation(int(words[index]))]


def _word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + _WORD], "little")
