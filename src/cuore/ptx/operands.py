"""Reads instructions and their operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from cuore.ptx.constants import constant, integer
from cuore.ptx.declarations import size_of
from cuore.ptx.ir import Address, Group, Instruction, Operand, Register, Sink, SourceLine, Symbol, Variable
from cuore.ptx.lexer import Tokens, is_name
from cuore.ptx.scopes import Scopes

_DISPLACEMENTS = ("+", "-")


@lru_cache(maxsize=4096)
def _split(mnemonic: str) -> tuple[str, tuple[str, ...]]:
    opcode, *modifiers = mnemonic.split(".")
    return opcode, tuple(modifiers)


class InstructionReader:
    """`variable` finds a variable of the function or the module by its unique name."""

    def __init__(self, tokens: Tokens, scopes: Scopes, variable: Callable[[str], Variable | None]) -> None:
        self._tokens, self._scopes, self._variable = tokens, scopes, variable
        self._opcode = ""

    def read(self, source: SourceLine | None) -> Instruction:
        tokens, items = self._tokens, self._tokens.items
        line = tokens.line
        guard = self._guard() if items[tokens.position] == "@" else None
        position = tokens.position
        mnemonic = items[position]
        if not mnemonic[0].isalpha() or not mnemonic.isascii():
            raise tokens.expected("an instruction")
        position += 1
        while items[position][0] == "." and items[position][1:2].isalpha():
            mnemonic += items[position]
            position += 1
        self._opcode, modifiers = _split(mnemonic)
        operands = []
        cache, separator = self._scopes.cache, items[position]
        if separator == ";":
            position += 1
        while separator != ";":
            # Most operands are one token that has been seen before.
            operand, separator = cache.get(items[position]), items[position + 1]
            if operand is not None and separator in (",", ";"):
                position += 2
            else:
                tokens.position = position
                operand, separator = self._operand(), tokens.peek()
                if separator not in (",", ";"):
                    raise tokens.expected("',' or ';'")
                position = tokens.position + 1
            operands.append(operand)
        tokens.position = position
        return Instruction(self._opcode, modifiers, tuple(operands), guard, line, source)

    def _guard(self) -> Register:
        self._tokens.expect("@")
        guard = self._single()
        if not isinstance(guard, Register):
            raise self._tokens.error("a guard must be a predicate register")
        return guard

    def _operand(self) -> Operand:
        first = self._single()
        return Group("|", (first, self._single())) if self._tokens.accept("|") else first

    def _single(self) -> Operand:
        tokens = self._tokens
        token = tokens.peek()
        if _is_identifier(token):
            return self._named()
        if token == "[":
            return self._address()
        if token == "{" or (token == "(" and self._opcode == "call"):
            return self._group()
        if token in ("!", "-") and _is_identifier(tokens.peek(1)):
            tokens.take()
            register = self._name()
            if not isinstance(register, Register):
                raise tokens.error(f"'{token}' needs a register")
            return replace(register, negated=True)
        start = tokens.position
        number = constant(tokens)
        if tokens.position == start + 1:
            self._scopes.cache[token] = number
        return number

    def _name(self) -> Operand:
        token = self._tokens.peek()
        found = Sink() if token == "_" else self._scopes.cache.get(token) or self._scopes.resolve(token)
        self._tokens.position += 1
        return found

    def _named(self) -> Operand:
        tokens = self._tokens
        found = self._name()
        if not isinstance(found, Symbol):
            return found
        if tokens.peek() in _DISPLACEMENTS:
            return Symbol(found.name, integer(tokens))
        if tokens.peek() == "[" and (array := self._variable(found.name)):
            tokens.take()
            offset = integer(tokens) * size_of(array.type)
            tokens.expect("]")
            return Symbol(found.name, offset) if self._opcode in ("mov", "cvta") else Address(found, offset)
        return found

    def _group(self) -> Group:
        kind = self._tokens.take()
        items: list[Operand] = []
        for _ in self._tokens.until("}" if kind == "{" else ")"):
            item = self._single()
            items += item.items if isinstance(item, Group) else [item]
        return Group(kind, tuple(items))

    def _address(self) -> Address | Group:
        tokens = self._tokens
        tokens.position += 1
        base = self._name() if _is_identifier(tokens.peek()) else None
        if not (base is None or isinstance(base, Register | Symbol)):
            raise tokens.error("an address must start with a register, a variable or a number")
        if base is not None and tokens.accept(","):
            return Group("[", (base, *[self._single() for _ in tokens.until("]")]))
        if base is not None and tokens.peek() == "+":
            tokens.position += 1
        elif base is not None and tokens.peek() != "-":
            return self._close(base, 0)
        return self._close(base, integer(tokens))

    def _close(self, base: Register | Symbol | None, offset: int) -> Address:
        self._tokens.expect("]")
        self._tokens.accept(".unified")
        return Address(base, offset)


def _is_identifier(token: str) -> bool:
    return is_name(token) and token != "WARP_SZ"
