"""The typed form of a PTX module.

Scopes are resolved: within a function every register, label and variable has a name of its own,
and vector registers are split into their elements. Types are spelt as in PTX, without the dot.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

# fmt: off
TYPE_BITS = {
    "pred": 1, "b1": 1, "s4": 4, "u4": 4,
    "b8": 8, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8,
    "b16": 16, "s16": 16, "u16": 16, "f16": 16, "bf16": 16, "e4m3x2": 16, "e5m2x2": 16,
    "b32": 32, "s32": 32, "u32": 32, "f32": 32, "tf32": 32,
    "f16x2": 32, "bf16x2": 32, "s16x2": 32, "u16x2": 32,
    "b64": 64, "s64": 64, "u64": 64, "f64": 64,
    "b128": 128,
}
# fmt: on


@dataclass(frozen=True, slots=True)
class Register:
    """A declared register. `negated` is a leading `!` or `-`; `selector` is a suffix: `b1`, `h10`."""

    name: str
    negated: bool = False
    selector: str | None = None


@dataclass(frozen=True, slots=True)
class Special:
    """A special register, such as `%tid.x`."""

    name: str


@dataclass(frozen=True, slots=True)
class Integer:
    value: int


@dataclass(frozen=True, slots=True)
class Float:
    """A literal as IEEE bits: `width` is 32 for the `0f` form and 64 for the others."""

    bits: int
    width: int


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable, parameter, function, label, or list of branch or call targets."""

    name: str
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + offset]`."""

    base: Register | Symbol | None
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Sink:
    """`_`, a result that is discarded."""


@dataclass(frozen=True, slots=True)
class Group:
    """Several operands in one place: `{a, b}` (kind `{`), `(a, b)` (`(`), `a|b` (`|`) or `[a, b]` (`[`)."""

    kind: str
    items: tuple[Operand, ...]


Operand = Register | Special | Integer | Float | Symbol | Address | Sink | Group


class SourceLine(NamedTuple):
    """A `.loc`. `inlined_at` is the call that the code was inlined into."""

    file: str
    line: int
    inlined_at: SourceLine | None = None


@dataclass(frozen=True, slots=True)
class Instruction:
    """`@guard opcode.modifiers operands;` on `line` of the PTX text."""

    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Register | None = None
    line: int = 0
    source: SourceLine | None = None

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(frozen=True, slots=True)
class Label:
    name: str


class Relocation(NamedTuple):
    """Bytes of an initialiser that hold an address.

    They are the `size` bytes at `offset`, and take the address of `target`, shifted right by `shift` bits
    (the `0xFF00(name)` form). `generic` asks for the generic address instead of the one in its own space.
    """

    offset: int
    size: int
    target: Symbol
    generic: bool = False
    shift: int = 0


@dataclass(frozen=True, slots=True)
class Variable:
    """Storage in `space` (global, const, shared, local, param), or a `reg` parameter of a function.

    `size` is in bytes, and 0 for an array without a bound. `data` may be shorter; the rest is zero.
    """

    name: str
    space: str
    type: str
    size: int
    align: int
    is_array: bool = False
    linkage: str | None = None
    data: bytes = b""
    relocations: tuple[Relocation, ...] = ()
    managed: bool = False
    line: int = 0


class Prototype(NamedTuple):
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]


@dataclass(slots=True)
class Function:
    """A kernel (`.entry`) or a `.func`. `body` is None for a declaration.

    `registers` maps each register that is used, and each `reg` parameter, to its type. `variables` holds
    those declared in the body, call parameters included. `directives` maps `maxntid` and the like to their
    numbers. `targets` holds the `.branchtargets` and `.calltargets` lists by label.
    """

    name: str
    is_kernel: bool
    parameters: tuple[Variable, ...] = ()
    results: tuple[Variable, ...] = ()
    linkage: str | None = None
    directives: dict[str, tuple[int, ...]] = field(default_factory=dict)
    registers: dict[str, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    targets: dict[str, tuple[str, ...]] = field(default_factory=dict)
    prototypes: dict[str, Prototype] = field(default_factory=dict)
    body: list[Instruction | Label] | None = None
    line: int = 0


@dataclass(slots=True)
class Module:
    """`aliases` maps each `.alias` to the function it stands for."""

    version: tuple[int, int]
    target: tuple[str, ...]
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
