"""Loads the ELF objects that LLVM makes of kernels, so that cached code runs without LLVM.

Importing LLVM takes longer than loading a hundred kernels. These objects need little: they are position
independent, read-only, and refer to nothing outside but a few functions of the C library. So each is one
mapping with one protection, which suits pages of any size.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from cuore import host
from cuore.simt.llvm.relocations import MACHINES, Machine, Route

_HEADER = struct.Struct("<4s14xH20xQ12xH2x")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_ALLOCATED = 2
# An outside function may lie beyond a call's reach, so each gets its address and a veneer that jumps there.
_STUB = struct.Struct("<Q8s")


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
    if magic != b"\x7fELF" or machine not in MACHINES:
        return None
    sections = [_Section(*_SECTION.unpack_from(image, table + _SECTION.size * i)) for i in range(total)]
    try:
        return _Loading(image, sections, MACHINES[machine]).finish(symbol.encode())
    except (_BeyondThisLoaderError, OverflowError):
        return None


class _Loading:
    def __init__(self, image: bytes, sections: list[_Section], machine: Machine) -> None:
        self.image, self.sections, self.machine = image, sections, machine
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
        self.memory = host.code_memory(size)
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
        if not host.make_executable(self.base, len(self.memory)):
            raise _BeyondThisLoaderError
        if not self.machine.has_coherent_instruction_cache:
            _clear_instruction_cache(self.base, self.base + len(self.memory))
        index = next(index for index in range(len(self.symbols)) if self.name(index) == symbol)
        return NativeCode(self.address(index), self.memory)

    def relocate(self, place: int, kind: int, index: int, addend: int) -> None:
        if kind not in self.machine.relocations:
            raise _BeyondThisLoaderError
        route, size, bits = self.machine.relocations[kind]
        target, is_outside = self.address(index), self.symbols[index][1] not in self.places
        # For Windows LLVM takes every function to be near, so a veneer also stands for its address.
        needs_veneer = is_outside and route in (Route.CALL, Route.NEAR)
        if route is Route.TABLE or needs_veneer:
            stub = self.stubs + _STUB.size * index
            _STUB.pack_into(self.memory, stub, target, self.machine.veneer)
            target = self.base + stub + 8 * needs_veneer
        old = int.from_bytes(self.memory[place : place + size], "little")
        new = old | bits(target + addend, self.base + place)
        self.memory[place : place + size] = new.to_bytes(size, "little")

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


def _clear_instruction_cache(start: int, end: int) -> None:
    try:
        _compiler_runtime()["__clear_cache"](ctypes.c_void_p(start), ctypes.c_void_p(end))
    except (OSError, AttributeError):
        raise _BeyondThisLoaderError from None


@functools.cache
def _compiler_runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libgcc_s.so.1")


@functools.cache
def _outside_address(name: str) -> int:
    if not (address := host.c_function(name)):
        raise _BeyondThisLoaderError
    return address
