"""Gives variables their places in memory, and functions their addresses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from cuore.errors import InvalidValueError, PTXError
from cuore.ptx import ir
from cuore.simt.descriptions import Fixup

MAX_MODULE_DATA_BYTES = 1 << 31
_FIRST_FUNCTION, _FUNCTION_SPACING = 0x1000, 16


class Placement(NamedTuple):
    offsets: dict[str, int]
    end: int


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def place(variables: Iterable[ir.Variable], start: int = 0) -> Placement:
    """Lays variables out in order, each at its alignment."""
    offsets = {}
    for variable in variables:
        offsets[variable.name] = round_up(start, variable.align)
        start = offsets[variable.name] + variable.size
    return Placement(offsets, start)


def qualified(function: ir.Function, name: str) -> str:
    """The module-wide name of a variable that `function` mentions."""
    return f"{function.name}::{name}" if name in function.variables else name


class ModuleLayout:
    """A module's data segment: its constants, whose addresses are offsets in it, and then its globals.

    A function's address is a small number, which indirect calls compare against.
    """

    def __init__(self, module: ir.Module) -> None:
        self.variables = module.variables | {
            qualified(function, name): replace(variable, name=qualified(function, name))
            for function in module.functions.values()
            for name, variable in function.variables.items()
            if variable.space in ("global", "const", "shared")
        }
        defined = [variable for variable in self.variables.values() if variable.linkage != "extern"]
        constants = place(variable for variable in defined if variable.space == "const")
        globals_ = place((variable for variable in defined if variable.space == "global"), constants.end)
        if globals_.end > MAX_MODULE_DATA_BYTES:
            raise InvalidValueError(
                f"the module's variables take {globals_.end} bytes, and the CPU device allows "
                f"{MAX_MODULE_DATA_BYTES}; allocate large arrays as buffers"
            )
        self.module = module
        self.offsets = constants.offsets | globals_.offsets
        self.const_bytes, self.data_bytes = constants.end, globals_.end
        self.function_addresses = {
            name: _FIRST_FUNCTION + _FUNCTION_SPACING * index for index, name in enumerate(module.functions)
        }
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
