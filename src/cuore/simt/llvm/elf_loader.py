"""Loads the x86-64 ELF objects that LLVM makes of kernels, so that cached code runs without LLVM.

Importing LLVM takes longer than loading a hundred kernels. These objects need little: they are position
independent, read-only, and refer to nothing outside but a few functions of the C library.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

_HEADER = struct.Struct("<4s14xH20xQ12xH2x")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_X86_64 = 62
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_ALLOCATED = 2
_ABSOLUTE_64, _RELATIVE_32, _CALL_32 = 1, 2, 4
_THROUGH_TABLE = (9, 41, 42)
# An outside function may lie beyond a call's reach, so each gets its address and a jump through that.
_STUB = struct.Struct("<Q6s2x")
_JUMP_BACK = b"\xff\x25\xf2\xff\xff\xff"


@dataclass(frozen=True, slots=True)
class NativeCode:
    """The address of a symbol in loaded code, which is unloaded when this object goes."""

    address: int
    _owner: object = field(repr=False)


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    target: int
    align: int


class _BeyondThisLoaderError(Exception):
    pass


def load(image: bytes, symbol: str) -> NativeCode | None:
    """Returns None for an object that needs a full linker, such as one for another kind of processor."""
    magic, machine, table, total = _HEADER.unpack_from(image)
    if (magic, machine) != (b"\x7fELF", _X86_64):
        return None
    sections = [_Section(*_SECTION.unpack_from(image, table + _SECTION.size * i)) for i in range(total)]
    try:
        return _Loading(image, sections).finish(symbol.encode())
    except _BeyondThisLoaderError:
        return None


class _Loading:
    def __init__(self, image: bytes, sections: list[_Section]) -> None:
        self.image, self.sections = image, sections
        self.places: dict[int, int] = {}
        end = 0
        for index, section in enumerate(sections):
            if section.flags & _ALLOCATED:
                self.places[index] = end + -end % max(section.align, 1)
                end = self.places[index] + section.size
        table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
        self.symbols = list(_SYMBOL.iter_unpack(self.content(table)))
        self.names = self.content(sections[table.link])
        self.stubs = end + -end % _STUB.size
        size = self.stubs + _STUB.size * len(self.symbols)
        self.memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))

    def finish(self, symbol: bytes) -> NativeCode:
        for index, place in self.places.items():
            section = self.sections[index]
            if section.kind == _ZEROS and section.size:  # Variables, which would need writable pages.
                raise _BeyondThisLoaderError
            self.memory[place : place + section.size] = self.content(section)
        for section in self.sections:
            if section.kind == _RELOCATIONS and section.target in self.places:
                for offset, kind, index, addend in _RELOCATION.iter_unpack(self.content(section)):
                    self.relocate(self.places[section.target] + offset, kind, index, addend)
        if _c_library().mprotect(
            ctypes.c_void_p(self.base), ctypes.c_size_t(len(self.memory)), mmap.PROT_READ | mmap.PROT_EXEC
        ):
            raise _BeyondThisLoaderError
        index = next(index for index in range(len(self.symbols)) if self.name(index) == symbol)
        return NativeCode(self.address(index), self.memory)

    def relocate(self, place: int, kind: int, index: int, addend: int) -> None:
        address, stub = self.address(index), self.stubs + _STUB.size * index
        if kind == _ABSOLUTE_64:
            struct.pack_into("<Q", self.memory, place, address + addend)
            return
        is_inside = self.symbols[index][1] in self.places
        if kind in (_RELATIVE_32, _CALL_32) and is_inside:
            target = address - self.base
        elif kind == _CALL_32 or kind in _THROUGH_TABLE:
            _STUB.pack_into(self.memory, stub, address, _JUMP_BACK)
            target = stub + 8 * (kind == _CALL_32)
        else:
            raise _BeyondThisLoaderError
        struct.pack_into("<i", self.memory, place, target + addend - place)

    def address(self, index: int) -> int:
        _, section, value = self.symbols[index]
        if section in self.places:
            return int(self.base + self.places[section] + value)
        return _outside_address(self.name(index).decode())

    def name(self, index: int) -> bytes:
        start = self.symbols[index][0]
        return self.names[start : self.names.index(b"\0", start)]

    def content(self, section: _Section) -> bytes:
        return self.image[section.offset : section.offset + section.size]


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.cache
def _outside_address(name: str) -> int:
    try:
        return ctypes.cast(_c_library()[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise _BeyondThisLoaderError from None
