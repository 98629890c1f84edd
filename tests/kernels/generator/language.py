"""The three-address language that kernels are generated in.

An operand is a number or a register. A register's first letter is its type: `h` has 16 bits, `r` 32 and `d`
64, and `p` is a predicate. All values are unsigned; signedness belongs to operations.
"""

import operator
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

BITS = {"p": 1, "h": 16, "r": 32, "d": 64}
TABLE_BYTES, CONST_BYTES, SHARED_BYTES, LOCAL_BYTES = 16384, 256, 8192, 64
# Of the kernel and of every function. The kernel's `rmask`, `rdepth`, `ra` and `rb` come from the host too.
PARAMETERS = ("dtable", "dout", "ru0", "ru1", "ru2", "ra", "rb", "rmask", "rdepth")
SPECIALS = {
    f"{ptx}.{axis}": f"{cuda}.{axis}"
    for ptx, cuda in (
        ("tid", "threadIdx"),
        ("ntid", "blockDim"),
        ("ctaid", "blockIdx"),
        ("nctaid", "gridDim"),
    )
    for axis in "xyz"
} | {"laneid": "lane_id()"}


class Operation(NamedTuple):
    """`ptx` is a mnemonic, `cuda` an expression of {0}, {1}, ..., and `python` may overflow the result."""

    result: str
    sources: str
    ptx: str
    cuda: str
    python: Callable[..., int]


def signed(value, bits):
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def _truncated_quotient(a, b):
    return a // b if a >= 0 else -(-a // b)


def _of_width(t):
    n, s = BITS[t], {"h": "(short)", "r": "(int)", "d": "(long long)"}[t]
    rows = [
        (t, "mov.b", "{0}", lambda a: a),
        (t, "neg.s", "-{0}", operator.neg),
        (t, "not.b", "~{0}", operator.invert),
        (t * 2, "add.s", "{0} + {1}", operator.add),
        (t * 2, "sub.s", "{0} - {1}", operator.sub),
        (t * 2, "mul.lo.s", "{0} * {1}", operator.mul),
        (t * 3, "mad.lo.s", "{0} * {1} + {2}", lambda a, b, c: a * b + c),
        (t * 2, "and.b", "{0} & {1}", operator.and_),
        (t * 2, "or.b", "{0} | {1}", operator.or_),
        (t * 2, "xor.b", "{0} ^ {1}", operator.xor),
        (t + "r", "shl.b", f"{{1}} < {n} ? {{0}} << {{1}} : 0", lambda a, b: a << min(b, n)),
        (t + "r", "shr.u", f"{{1}} < {n} ? {{0}} >> {{1}} : 0", lambda a, b: a >> min(b, n)),
        (t + "r", "shr.s", f"{s}{{0}} >> min({{1}}, {n - 1}u)", lambda a, b: signed(a, n) >> min(b, n)),
        (t * 2, "div.u", "{0} / {1}", operator.floordiv),
        (t * 2, "rem.u", "{0} % {1}", operator.mod),
        (t * 2, "div.s", f"{s}{{0}} / {s}{{1}}", lambda a, b: _truncated_quotient(signed(a, n), b)),
        (t * 2, "rem.s", f"{s}{{0}} % {s}{{1}}", lambda a, b: a - b * _truncated_quotient(signed(a, n), b)),
        (t * 2, "min.u", "min({0}, {1})", min),
        (t * 2, "max.u", "max({0}, {1})", max),
        (t * 2, "min.s", f"min({s}{{0}}, {s}{{1}})", lambda a, b: min(signed(a, n), signed(b, n))),
        (t * 2, "max.s", f"max({s}{{0}}, {s}{{1}})", lambda a, b: max(signed(a, n), signed(b, n))),
        (t * 2 + "p", "selp.b", "{2} ? {0} : {1}", lambda a, b, p: a if p else b),
    ]
    yield from (Operation(t, sources, f"{name}{n}", cuda, python) for sources, name, cuda, python in rows)
    for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
        holds = getattr(operator, name)
        yield Operation("p", t * 2, f"setp.{name}.u{n}", f"{{0}} {sign} {{1}}", holds)
        yield Operation(
            "p",
            t * 2,
            f"setp.{name}.s{n}",
            f"{s}{{0}} {sign} {s}{{1}}",
            lambda a, b, holds=holds: holds(signed(a, n), signed(b, n)),
        )


def _float_bits(value):
    return struct.unpack("I", struct.pack("f", value))[0]


_MIXED = [
    ("h", "r", "cvt.u16.u32", "{0}", int),
    ("r", "h", "cvt.u32.u16", "{0}", int),
    ("r", "h", "cvt.s32.s16", "(short){0}", lambda a: signed(a, 16)),
    ("d", "h", "cvt.s64.s16", "(short){0}", lambda a: signed(a, 16)),
    ("r", "hh", "mul.wide.u16", "{0} * {1}", operator.mul),
    ("r", "hh", "mul.wide.s16", "(short){0} * (short){1}", lambda a, b: signed(a, 16) * signed(b, 16)),
    ("p", "p", "mov.pred", "{0}", int),
    ("d", "r", "cvt.u64.u32", "{0}", int),
    ("d", "r", "cvt.s64.s32", "(int){0}", lambda a: signed(a, 32)),
    ("d", "d", "cvt.s64.s32", "(int){0}", lambda a: signed(a, 32)),
    ("r", "d", "cvt.u32.u64", "{0}", int),
    ("r", "r", "cvt.u32.u8", "(unsigned char){0}", lambda a: a & 0xFF),
    ("r", "r", "cvt.s32.s8", "(signed char){0}", lambda a: signed(a, 8)),
    ("r", "r", "cvt.s16.s32", "(short){0}", lambda a: signed(a, 16)),
    ("d", "r", "cvt.u64.u16", "(unsigned short){0}", lambda a: a & 0xFFFF),
    ("r", "r", "cvt.rn.f32.u32", "__float_as_uint({0})", _float_bits),
    ("d", "rr", "mul.wide.u32", "(u64){0} * {1}", operator.mul),
    ("d", "rr", "mul.wide.s32", "(long long)(int){0} * (int){1}", lambda a, b: signed(a, 32) * signed(b, 32)),
    ("d", "rrd", "mad.wide.u32", "(u64){0} * {1} + {2}", lambda a, b, c: a * b + c),
    (
        "d",
        "rrd",
        "mad.wide.s32",
        "(long long)(int){0} * (int){1} + {2}",
        lambda a, b, c: signed(a, 32) * signed(b, 32) + c,
    ),
    ("r", "rr", "mul.hi.u32", "__umulhi({0}, {1})", lambda a, b: a * b >> 32),
    ("r", "r", "popc.b32", "__popc({0})", int.bit_count),
    ("r", "rrr", "bfe.u32", "{0} >> {1} & (1u << {2}) - 1", lambda a, b, c: a >> b & (1 << c) - 1),
    ("p", "pp", "and.pred", "{0} && {1}", operator.and_),
    ("p", "pp", "or.pred", "{0} || {1}", operator.or_),
    ("p", "pp", "xor.pred", "{0} != {1}", operator.xor),
    ("p", "p", "not.pred", "!{0}", operator.not_),
]
OPERATIONS = [*_of_width("h"), *_of_width("r"), *_of_width("d"), *(Operation(*row) for row in _MIXED)]
BY_MNEMONIC = {operation.ptx: operation for operation in reversed(OPERATIONS)}


class Compute(NamedTuple):
    result: str
    operation: Operation
    sources: tuple
    guard: str | None = None


class ReadSpecial(NamedTuple):
    result: str
    name: str


class Place(NamedTuple):
    """`offset + displacement` bytes into table, out, const, shared or local. Elements are of a PTX `type`.

    A `hidden` address cannot be traced to its parameter, as if it came through another that is an alias.
    """

    space: str
    offset: str
    displacement: int
    type: str
    generic: bool = False
    volatile: bool = False
    hidden: bool = False

    @property
    def element_bytes(self):
        return int(self.type[1:]) // 8


class Load(NamedTuple):
    results: tuple
    place: Place
    guard: str | None = None


class Store(NamedTuple):
    place: Place
    values: tuple
    guard: str | None = None


class Atomic(NamedTuple):
    result: str | None
    name: str
    place: Place
    value: str


class Lock(NamedTuple):
    place: Place
    acquire: bool


class Collective(NamedTuple):
    """`name` is a key of `render.COLLECTIVES`. A shuffle's sources are a value, a distance and a width."""

    result: str | None
    name: str
    mask: str | int
    sources: tuple = ()


class Barrier(NamedTuple):
    """With a `result`, it counts the threads whose `predicate` holds."""

    result: str | None = None
    predicate: str | None = None


class Label(NamedTuple):
    name: str


class Jump(NamedTuple):
    target: str
    condition: str | None = None
    when: bool = True


class Switch(NamedTuple):
    index: str
    targets: tuple


class Call(NamedTuple):
    """With two `callees`, a call through a pointer to the first if `choice` holds, and else to the second."""

    result: str
    callees: tuple
    arguments: tuple
    choice: str | None = None


class Return(NamedTuple):
    """With no value, the thread exits."""

    value: str | None = None


@dataclass
class Function:
    name: str
    registers: list = field(default_factory=list)
    body: list = field(default_factory=list)


@dataclass
class Program:
    """The first function is the kernel. `scalars` are its arguments after the two pointers."""

    grid: tuple
    block: tuple
    scalars: tuple
    table: bytes
    functions: list = field(default_factory=list)
    out_bytes: int = 0
