"""Reads the declarations of variables, parameters and registers, with their initialisers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cuore.ptx.constants import constant, count, float_bits, integer
from cuore.ptx.ir import TYPE_BITS, Float, Relocation, Symbol, Variable
from cuore.ptx.lexer import Tokens, is_name

SPACES = frozenset({".reg", ".global", ".const", ".shared", ".local", ".param", ".tex"})
DECLARATION_STARTS = SPACES | {".align", ".attribute"}
OPAQUE_TYPES = frozenset({"texref", "samplerref", "surfref"})
_BYTE_MASKS = {0xFF << shift: shift for shift in range(0, 64, 8)}

Resolver = Callable[[str], Symbol]


def size_of(ptx_type: str) -> int:
    """In bytes. An opaque type takes those of a handle."""
    return (TYPE_BITS.get(ptx_type, 64) + 7) // 8


@dataclass(slots=True)
class Specifiers:
    """What stands before the names in a declaration."""

    space: str
    type: str = ""
    elements: int = 1
    align: int = 0
    managed: bool = False


def read_specifiers(tokens: Tokens) -> Specifiers:
    specifiers = Specifiers("")
    describes_pointee = False
    while tokens.peek()[0] == ".":
        word = tokens.take()[1:]
        if word == "align":
            align = count(tokens)
            if align.bit_count() != 1:
                raise tokens.error(f"the alignment {align} is not a power of two")
            if not describes_pointee:
                specifiers.align = align
        elif word in ("v2", "v4", "v8"):
            specifiers.elements = int(word[1])
        elif word == "attribute":
            specifiers.managed |= ".managed" in read_attributes(tokens)
        elif word == "ptr":
            describes_pointee = True
        elif (word in TYPE_BITS or word in OPAQUE_TYPES) and not specifiers.type:
            specifiers.type = word
        elif f".{word}" in SPACES and (describes_pointee or not specifiers.space):
            specifiers.space = specifiers.space or word
        else:
            raise tokens.error(f"unexpected .{word} in a declaration")
    if not specifiers.space:
        raise tokens.expected("a state space")
    if not specifiers.type:
        raise tokens.expected("a type")
    return specifiers


def read_attributes(tokens: Tokens) -> list[str]:
    names = []
    tokens.expect("(")
    for _ in tokens.until(")"):
        names.append(tokens.take())
        if tokens.accept("("):
            tokens.skip_past(")")
    return names


def read_variable(
    tokens: Tokens, specifiers: Specifiers, name: str, resolve: Resolver, linkage: str | None = None
) -> Variable:
    """Reads what follows a name: its bounds and its initialiser."""
    line = tokens.line
    bounds: list[int] = []
    while tokens.accept("["):
        bounds.append(0 if tokens.peek() == "]" else integer(tokens))
        tokens.expect("]")
        if bounds[-1] < 0 or len(bounds) > 32 or 0 in bounds[1:]:
            raise tokens.error(f"{name} has impossible bounds")
    shape = [*bounds, specifiers.elements] if specifiers.elements > 1 else bounds
    element = size_of(specifiers.type)
    size = element * math.prod(shape)
    contents = _Contents(tokens, specifiers.type, resolve)
    if tokens.accept("="):
        if specifiers.space not in ("global", "const"):
            raise tokens.error(f"a .{specifiers.space} variable cannot have an initialiser")
        if specifiers.type in OPAQUE_TYPES:
            tokens.skip_past("}")
        else:
            items = contents.read(shape)
            size = size or items * element * math.prod(shape[1:])
    if size >> 63:
        raise tokens.error(f"{name} is too large")
    return Variable(
        name,
        specifiers.space,
        specifiers.type,
        size,
        specifiers.align or element * specifiers.elements,
        is_array=bool(bounds),
        linkage=linkage,
        data=bytes(contents.data),
        relocations=tuple(contents.relocations),
        managed=specifiers.managed,
        line=line,
    )


class _Contents:
    """The bytes and addresses of one initialiser."""

    def __init__(self, tokens: Tokens, ptx_type: str, resolve: Resolver) -> None:
        self.tokens, self.type, self.resolve = tokens, ptx_type, resolve
        self.element = size_of(ptx_type)
        self.data = bytearray()
        self.relocations: list[Relocation] = []

    def read(self, shape: Sequence[int]) -> int:
        """Reads a value of that shape, and returns how many items its outermost list has.

        The manual pads a short row with zeros. `ptxas` 13.0 packs the next row straight after it.
        """
        tokens, items = self.tokens, 0
        if not shape:
            bits = self._bits(len(self.data)) % (1 << min(8 * self.element, 64))
            self.data += bits.to_bytes(self.element, "little")
            return 1
        tokens.expect("{")
        for _ in tokens.until("}"):
            items += 1
            if items > shape[0] > 0:
                raise tokens.error("the initialiser has too many values")
            self.read(shape[1:])
        return items

    def _bits(self, position: int) -> int:
        tokens = self.tokens
        if tokens.peek()[0].isdigit() and tokens.peek(1) == "(":
            return self._masked(position)
        if self._address(position, self.element, 0):
            return 0
        number = constant(tokens)
        if isinstance(number, Float):
            if self.type not in ("f32", "f64", "b8", "b16", "b32", "b64", "b128"):
                raise tokens.error(f"a .{self.type} variable cannot hold a floating-point number")
            return float_bits(number, 8 * self.element)
        if self.type in ("f32", "f64"):
            raise tokens.error(f"a .{self.type} variable cannot hold an integer")
        return number.value

    def _masked(self, position: int) -> int:
        tokens = self.tokens
        shift = _BYTE_MASKS.get(count(tokens))
        if shift is None:
            raise tokens.error("a mask must select one whole byte")
        tokens.expect("(")
        byte = 0 if self._address(position, 1, shift) else integer(tokens) >> shift & 0xFF
        tokens.expect(")")
        return byte

    def _address(self, position: int, size: int, shift: int) -> bool:
        """Reads an address, if one comes next."""
        tokens = self.tokens
        if not is_name(tokens.peek()) or tokens.peek() == "WARP_SZ":
            return False
        name = tokens.name()
        generic = name == "generic" and tokens.accept("(")
        if generic:
            name = tokens.name()
            tokens.expect(")")
        offset = integer(tokens) if tokens.peek() in ("+", "-") else 0
        target = Symbol(self.resolve(name).name, offset)
        self.relocations.append(Relocation(position, size, target, generic, shift))
        return True
