"""Gives variables their places in memory, and functions their addresses."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from cuore.errors import InvalidValueError, PTXError
from cuore.ptx import ir
from cuore.simt.info import Fixup

MAX_MODULE_DATA_BYTES = 1 << 31
_FIRST_FUNCTION, _FUNCTION_SPACING, _FUNCTION_SLOTS = 0x1000, 16, 1 << 26


class Placement(NamedTuple):
    offsets: dict[str, int]
    end: int
    alignment: int  # that which the memory's own address must have


class PlacedVariable(NamedTuple):
    """A variable as a tool sees it. A local one's `offset` is 0, as its place is known only at run time."""

    name: str
    space: str
    offset: int
    size: int


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def place(variables: Iterable[ir.Variable], start: int = 0) -> Placement:
    """Lays variables out in order, each at its alignment."""
    offsets, alignment = {}, 1
    for variable in variables:
        offsets[variable.name] = round_up(start, variable.align)
        start = offsets[variable.name] + variable.size
        alignment = max(alignment, variable.align)
    return Placement(offsets, start, alignment)


def qualified(function: ir.Function, name: str) -> str:
    """The module-wide name of a variable that `function` mentions."""
    return f"{function.name}::{name}" if name in function.variables else name


def _hoisted(function: ir.Function, variable: ir.Variable) -> ir.Variable:
    """A function's static variable, with module-wide names for it and for those in its initialiser."""
    relocations = tuple(
        each._replace(target=replace(each.target, name=qualified(function, each.target.name)))
        for each in variable.relocations
    )
    return replace(variable, name=qualified(function, variable.name), relocations=relocations)


def _place_functions(names: Iterable[str]) -> dict[str, int]:
    """By a hash of each name, so that another module's pointer calls the same function here, or faults."""
    slots: dict[int, str] = {}
    for name in names:
        slot = zlib.crc32(name.encode()) % _FUNCTION_SLOTS
        while slot in slots:
            slot += 1
        slots[slot] = name
    return {name: _FIRST_FUNCTION + _FUNCTION_SPACING * slot for slot, name in slots.items()}


class ModuleLayout:
    """A module's data segment: its constants, whose addresses are offsets in it, and then its globals.

    A function's address is only a number, which indirect calls compare against.
    """

    def __init__(self, module: ir.Module) -> None:
        self.variables = module.variables | {
            qualified(function, name): _hoisted(function, variable)
            for function in module.functions.values()
            for name, variable in function.variables.items()
            if variable.space in ("global", "const", "shared")
        }
        defined = [variable for variable in self.variables.values() if variable.linkage != "extern"]
        constants = place(variable for variable in defined if variable.space == "const")
        globals_ = place((variable for variable in defined if variable.space == "global"), constants.end)
        if (size := max(globals_.end, constants.alignment, globals_.alignment)) > MAX_MODULE_DATA_BYTES:
            raise InvalidValueError(
                f"the module's variables take {size} bytes, and the CPU device allows "
                f"{MAX_MODULE_DATA_BYTES}; allocate large arrays as buffers"
            )
        self.module = module
        self.offsets = constants.offsets | globals_.offsets
        self.data_alignment = max(constants.alignment, globals_.alignment)
        self.const_bytes, self.data_bytes = constants.end, globals_.end
        self.function_addresses = _place_functions(module.functions)
        for alias, name in module.aliases.items():
            if name not in module.functions:
                raise PTXError(f"the alias {alias} names {name}, which is not a function")
            self.function_addresses[alias] = self.function_addresses[name]

    def fixup(self, start: int, relocation: ir.Relocation) -> Fixup:
        """Resolves an address in the initialiser of the variable that lies at `start`."""
        name, place = relocation.target.name, (start + relocation.offset, relocation.size, relocation.shift)
        if name in self.function_addresses:
            return Fixup(*place, self.function_addresses[name], is_relative=False)
        if name not in self.offsets:
            raise PTXError(f"an initialiser refers to {name}, which is not defined; link its definition in")
        is_relative = relocation.generic or self.variables[name].space == "global"
        return Fixup(*place, self.offsets[name] + relocation.target.offset, is_relative)
