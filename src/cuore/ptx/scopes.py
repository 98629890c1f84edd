"""Resolves the names in a function's nested scopes to names that are unique in the function."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from cuore.ptx.declarations import Specifiers
from cuore.ptx.ir import Function, Group, Operand, Register, Special, Symbol
from cuore.ptx.lexer import Tokens

_GEOMETRY = re.compile(r"%(n?tid|n?ctaid|n?clusterid|cluster_n?ctaid)")
_SPECIAL = re.compile(
    r"""%(laneid|n?warpid|n?smid|gridid|is_explicit_cluster|cluster_n?ctarank|lanemask_(eq|le|lt|ge|gt)
      | clock(_hi|64)?|pm[0-7](_64)?|envreg\d+|globaltimer(_lo|_hi)?|(total|aggr|dynamic)_smem_size
      | reserved_smem_offset_\w+|current_graph_exec)""",
    re.VERBOSE,
)
_WIDE_SPECIAL = re.compile(r"%(\w+64|gridid|globaltimer|current_graph_exec)")
_SELECTOR = re.compile(r"b[0-7]{1,4}|h[0-3]{1,2}")
_ELEMENTS = {name: index for names in ("xyzw", "rgba") for index, name in enumerate(names)}


@dataclass(slots=True)
class _Scope:
    symbols: dict[str, Symbol] = field(default_factory=dict)
    registers: dict[str, Specifiers] = field(default_factory=dict)
    ranges: dict[str, tuple[int, Specifiers]] = field(default_factory=dict)
    used: dict[str, Register | Group] = field(default_factory=dict)
    cache: dict[str, Operand] = field(default_factory=dict)


class Scopes:
    """The open scopes of one function. A register gets its name, and is listed, when it is first used.

    `cache` holds the operands already read in the innermost scope, by their token. `is_global` says whether
    the module has a name, and `refer` resolves a name that no scope has.
    """

    def __init__(
        self,
        tokens: Tokens,
        function: Function,
        is_global: Callable[[str], bool],
        refer: Callable[[str], Symbol],
    ) -> None:
        self._tokens, self._function, self._is_global, self._refer = tokens, function, is_global, refer
        self._open = [_Scope()]
        self._copies: dict[str, int] = {}
        self.cache = self._open[-1].cache

    def enter(self) -> None:
        self._open.append(_Scope())
        self.cache = self._open[-1].cache

    def leave(self) -> None:
        self._open.pop()
        self.cache = self._open[-1].cache

    def declare_symbol(self, name: str) -> str:
        """Declares a variable or label, and returns its unique name."""
        symbol = self._scope_for(name).symbols[name] = Symbol(self._unique(name))
        return symbol.name

    def declare_register(self, name: str, specifiers: Specifiers) -> None:
        self._scope_for(name).registers[name] = specifiers

    def declare_range(self, prefix: str, count: int, specifiers: Specifiers) -> None:
        """`%r<100>`, which costs the same whatever the count."""
        if prefix in self._open[-1].ranges:
            raise self._tokens.error(f"{prefix}<{count}> is declared twice")
        self._open[-1].ranges[prefix] = count, specifiers
        self.cache.clear()

    def temporary(self, ptx_type: str) -> Register:
        name = self._unique("%cuore_temporary")
        self._function.registers[name] = ptx_type
        return Register(name)

    def type_of(self, register: Register | Special) -> str:
        if isinstance(register, Register):
            return self._function.registers[register.name]
        if register.name == "%is_explicit_cluster":
            return "pred"
        return "u64" if _WIDE_SPECIAL.fullmatch(register.name) else "u32"

    def symbol(self, name: str) -> Symbol:
        found = self.resolve(name)
        if not isinstance(found, Symbol):
            raise self._tokens.error(f"{name} is a register, where a label, variable or function must be")
        return found

    def resolve(self, token: str) -> Operand:
        name, _, suffix = token.partition(".")
        found: Operand | None = self._find(name)
        if found is None:
            found = self._outside(token)
        elif suffix:
            found = self._part(found, token, suffix)
        self.cache[token] = found
        return found

    def _scope_for(self, name: str) -> _Scope:
        scope = self._open[-1]
        if name in scope.symbols or name in scope.registers:
            raise self._tokens.error(f"{name} is declared twice")
        scope.cache.clear()
        return scope

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._copies or self._is_global(unique):
            self._copies[name] = self._copies.get(name, 0) + 1
            unique = f"{name}${self._copies[name]}"
        self._copies[unique] = 0
        return unique

    def _find(self, name: str) -> Symbol | Register | Group | None:
        stem = name.rstrip("0123456789")
        for scope in reversed(self._open):
            if found := scope.used.get(name) or scope.symbols.get(name):
                return found
            if specifiers := scope.registers.get(name) or _in_range(scope, name, len(stem)):
                used = scope.used[name] = self._allocate(name, specifiers)
                return used
        number = name[len(stem) :]  # ptxas reads `%r01` as `%r1`
        is_padded = len(number) > 1 and number[0] == "0" and any(stem in scope.ranges for scope in self._open)
        return self._find(stem + (number.lstrip("0") or "0")) if is_padded else None

    def _allocate(self, name: str, specifiers: Specifiers) -> Register | Group:
        if specifiers.elements > 1:
            scalar = Specifiers("reg", specifiers.type)
            parts = [self._allocate(f"{name}$e{index}", scalar) for index in range(specifiers.elements)]
            return Group("{", tuple(parts))
        unique = self._unique(name)
        self._function.registers[unique] = specifiers.type
        return Register(unique)

    def _part(self, whole: Operand, token: str, suffix: str) -> Operand:
        if isinstance(whole, Group) and _ELEMENTS.get(suffix, 8) < len(whole.items):
            return whole.items[_ELEMENTS[suffix]]
        if isinstance(whole, Register) and _SELECTOR.fullmatch(suffix):
            return Register(whole.name, selector=suffix)
        raise self._tokens.error(f"{token} names no part of a register")

    def _outside(self, token: str) -> Operand:
        name, _, suffix = token.partition(".")
        if _GEOMETRY.fullmatch(name):
            vector = Group("{", tuple(Special(f"{name}.{axis}") for axis in "xyzw"))
            return self._part(vector, token, suffix) if suffix else vector
        return Special(token) if _SPECIAL.fullmatch(token) else self._refer(token)


def _in_range(scope: _Scope, name: str, first_digit: int) -> Specifiers | None:
    for split in range(max(first_digit, len(name) - 20), len(name)):
        declared = scope.ranges.get(name[:split])
        if declared and int(name[split:]) < declared[0] and (name[split] != "0" or split == len(name) - 1):
            return declared[1]
    return None
