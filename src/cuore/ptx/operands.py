"""Reads instructions and their operands.

An operand that computes something, such as `r + 4` or `array[r]`, becomes instructions before its own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from cuore.errors import PTXError
from cuore.ptx.constants import constant, integer
from cuore.ptx.declarations import size_of
from cuore.ptx.ir import (
    TYPE_BITS,
    Address,
    Group,
    Instruction,
    Integer,
    Operand,
    Register,
    Sink,
    SourceLine,
    Special,
    Symbol,
    Variable,
)
from cuore.ptx.lexer import Tokens, is_name
from cuore.ptx.scopes import Scopes

_DISPLACEMENTS = ("+", "-")
_WITHOUT_RESULT = ("bar", "barrier", "brx", "nanosleep", "stackrestore")


class NotAnIntegerError(PTXError):
    """An operand computes with a register that is no integer. Such PTX must not reach ptxas."""


@lru_cache(maxsize=4096)
def _split(mnemonic: str) -> tuple[str, tuple[str, ...]]:
    opcode, *modifiers = mnemonic.split(".")
    return opcode, tuple(modifiers)


class InstructionReader:
    """`variable` finds a variable of the function or the module by its unique name."""

    def __init__(
        self,
        tokens: Tokens,
        scopes: Scopes,
        variable: Callable[[str], Variable | None],
        append: Callable[[Instruction], None],
    ) -> None:
        self._tokens, self._scopes, self._variable, self._append = tokens, scopes, variable, append
        self._opcode, self._modifiers = "", tuple[str, ...]()
        self._source: SourceLine | None = None

    def read(self, source: SourceLine | None) -> None:
        tokens, items = self._tokens, self._tokens.items
        line, self._source = tokens.line, source
        guard = self._guard() if items[tokens.position] == "@" else None
        position = tokens.position
        mnemonic = items[position]
        if not mnemonic[0].isalpha() or not mnemonic.isascii():
            raise tokens.expected("an instruction")
        position += 1
        while items[position][0] == "." and items[position][1:2].isalpha():
            mnemonic += items[position]
            position += 1
        self._opcode, self._modifiers = _split(mnemonic)
        operands: list[Operand] = []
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
                is_result = not operands and self._opcode not in _WITHOUT_RESULT
                operand, separator = self._operand(is_result=is_result), tokens.peek()
                if separator not in (",", ";"):
                    raise tokens.expected("',' or ';'")
                position = tokens.position + 1
            operands.append(operand)
        tokens.position = position
        self._append(Instruction(self._opcode, self._modifiers, tuple(operands), guard, line, source))

    def _guard(self) -> Register:
        self._tokens.expect("@")
        negated, guard = self._tokens.accept("!"), self._name()
        if not isinstance(guard, Register | Special):
            raise self._tokens.error("a guard must be a predicate register")
        return replace(self._copied(guard), negated=True) if negated else self._copied(guard)

    def _operand(self, *, is_result: bool) -> Operand:
        first = self._single()
        if isinstance(first, Register | Special) and not is_result and self._tokens.accept("+"):
            return self._sum(first, integer(self._tokens))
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
        tokens = self._tokens
        token, length = tokens.peek(), 1
        if not _is_identifier(token):
            raise tokens.expected("a name")
        if tokens.peek(1)[0] == "." and tokens.peek(1)[1:].isalnum():  # `%tid .x`
            token, length = token + tokens.peek(1), 2
        found = Sink() if token == "_" else self._scopes.cache.get(token) or self._scopes.resolve(token)
        tokens.position += length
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
            element = self._element(array)
            tokens.expect("]")
            return element
        return found

    def _element(self, array: Variable) -> Operand:
        """`array[index]`: its address for `mov` and `cvta`. An index in a register is an unsigned word."""
        tokens, symbol, size = self._tokens, Symbol(array.name), size_of(array.type)
        takes_address = self._opcode in ("mov", "cvta")
        if not _is_identifier(tokens.peek()):
            offset = integer(tokens) * size
            return Symbol(array.name, offset) if takes_address else Address(symbol, offset)
        register = self._name()
        if not isinstance(register, Register | Special):
            raise tokens.error("an index must be a register or a number")
        word = self._compute("b32", f"cvt.u32.u{self._integer_bits(register)}", self._copied(register))
        index = self._sum(word, integer(tokens)) if tokens.accept("+") else word
        names_space = takes_address or any(modifier.startswith(array.space) for modifier in self._modifiers)
        start = self._compute("b64", "mov.u64" if names_space else f"cvta.{array.space}.u64", symbol)
        address = self._compute("b64", "mad.wide.u32", index, Integer(size), start)
        if not takes_address:
            return Address(address)
        is_narrow = any(TYPE_BITS.get(modifier) == 32 for modifier in self._modifiers)
        return self._compute("b32", "cvt.u32.u64", address) if is_narrow else address

    def _sum(self, register: Register | Special, addend: int) -> Register:
        """`register + addend`, which wraps at the register's width."""
        bits, value = self._integer_bits(register), self._copied(register)
        if bits == 8:  # Whatever reads a byte also takes it from a wider register.
            bits, value = 16, self._compute("b16", "cvt.u16.u8", value)
        return self._compute(f"b{bits}", f"add.s{bits}", value, Integer(addend))

    def _integer_bits(self, register: Register | Special) -> int:
        """ptxas lets other registers through, and then crashes, hangs or makes meaningless code."""
        ptx_type = self._scopes.type_of(register)
        if ptx_type[0] not in "bsu" or ptx_type[1:] not in ("8", "16", "32", "64"):
            complaint = (
                f"{register.name} is .{ptx_type}; only an integer register can take `+` or index an array"
            )
            raise NotAnIntegerError(str(self._tokens.error(complaint)))
        return TYPE_BITS[ptx_type]

    def _copied(self, register: Register | Special) -> Register:
        """Only `mov` and `cvt` read a special register."""
        if isinstance(register, Register):
            return register
        ptx_type = self._scopes.type_of(register)
        return self._compute(ptx_type, f"mov.{ptx_type}", register)

    def _compute(self, ptx_type: str, mnemonic: str, *sources: Operand) -> Register:
        result = self._scopes.temporary(ptx_type)
        self._append(
            Instruction(*_split(mnemonic), (result, *sources), None, self._tokens.line, self._source)
        )
        return result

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
        if isinstance(base, Special):
            base = self._copied(base)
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
