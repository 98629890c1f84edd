"""Spells out the instruction table as PTX: each combination of modifiers, and the operands that matter."""

import itertools
import zlib
from functools import cache

import cuore.simt.instructions  # noqa: F401 (fills the table)
from cuore.ptx import parse
from cuore.simt.ir.table import DECLARATIONS, decode

FAMILIES = ("approximate", "compare", "convert", "floating", "half", "integer", "logic", "move", "video")

_COUNTS = (0, 1, 7, 15, 16, 31, 32, 33, 63, 64, 255, 257)
_FIELDS = (
    (0, 0),
    (0, 8),
    (5, 11),
    (24, 8),
    (28, 8),
    (31, 1),
    (0, 32),
    (32, 4),
    (40, 30),
    (3, 64),
    (260, 259),
)
_DIVISORS = (0, 1, -1, 2, 3, 7, -8, 10, 1024, 32767)
_SELECTORS = (0x3210, 0x7654, 0x0123, 0x5410, 0x7632, 0x8880, 0xBA98, 0x4F1D, 0x12345671)
_PARTS = ("", ".b0", ".b1", ".b2", ".b3", ".h0", ".h1")

# Lowerings take other paths when these last operands are constants.
_CONSTANTS = {
    **dict.fromkeys(("shl", "shr", "shf", "szext"), tuple((count,) for count in _COUNTS)),
    **dict.fromkeys(("bfe", "bfi", "bmsk"), _FIELDS),
    **dict.fromkeys(("div", "rem"), tuple((divisor,) for divisor in _DIVISORS)),
    "prmt": tuple((selector,) for selector in _SELECTORS),
}


@cache
def candidates():
    """Instructions on registers `d0...` and `s0...`. ptxas is stricter than the table, and refuses some."""
    texts = []
    for declaration in itertools.chain.from_iterable(DECLARATIONS.values()):
        if declaration.lower.__module__.rpartition(".")[2] in FAMILIES:
            slots = [[None] * optional + alternatives for alternatives, optional in declaration.slots]
            for modifiers in itertools.product(*slots):
                mnemonic = ".".join(filter(None, (declaration.opcode, *modifiers)))
                texts += [f"{mnemonic} {operands}" for operands in _operands(declaration, mnemonic)]
    return sorted(set(texts))


@cache
def form_of(text):
    source = f".version 8.5\n.target sm_90\n.entry k() {{ .reg .b32 d<4>, s<4>; {text}; }}"
    return decode(parse(source).functions["k"].body[0])


def pick(text, choices, salt=0):
    """A choice that depends on `text` alone."""
    return choices[zlib.crc32(f"{salt}{text}{salt}".encode()) // 7 % len(choices)]


def _operands(declaration, mnemonic):
    opcode = declaration.opcode
    if opcode == "mov":
        return _move_operands(mnemonic)
    if opcode == "lop3":
        if mnemonic == "lop3.b32":
            return [f"d0, s0, s1, s2, {table}" for table in range(256)]
        return [f"d0|d1, s0, s1, s2, {table}, s3" for table in (0, 0x80, 0x1A)]
    if opcode[0] == "v":
        return _packed_video_operands(mnemonic) if opcode[-1] in "24" else _video_operands(mnemonic)
    signature = "T = T u32" if opcode in ("shl", "shr") else declaration.signature
    results, sources = ([w for w in side.split() if w != "cc"] for side in signature.split("="))
    names = [f"s{index}" for index in range(len(sources))]
    lists = [["|".join(f"d{index}" for index in range(len(results))), *names]]
    if ".f" not in mnemonic.replace(".f4e", ""):
        for constants in _CONSTANTS.get(opcode, ()):
            lists.append([*lists[0][: -len(constants)], *map(str, constants)])
    return [", ".join(operands) for operands in lists]


def _move_operands(mnemonic):
    def group(letter, count):
        return "{" + ", ".join(f"{letter}{index}" for index in range(count)) + "}"

    kind = mnemonic.split(".")[1]
    if kind[0] == "v":
        return [f"{group('d', int(kind[1]))}, {group('s', int(kind[1]))}"]
    counts = [count for count in (2, 4) if kind[0] == "b" and int(kind[1:]) >= 8 * count]
    return ["d0, s0", *(f"d0, {group('s', n)}" for n in counts), *(f"{group('d', n)}, s0" for n in counts)]


def _video_operands(mnemonic):
    parts = f"s0{pick(mnemonic, _PARTS, 1)}, s1{pick(mnemonic, _PARTS, 2)}"
    if mnemonic.startswith("vmad"):
        negations = ["d0, -s0, s1, s2", f"d0, {parts}, -s2", "d0, s0, s1, -s2", "d0, -s0.h1, -s1, s2"]
        return ["d0, s0, s1, s2", f"d0, {parts}, s2", *([] if ".po" in mnemonic else negations)]
    if mnemonic.endswith((".add", ".min", ".max")):
        return ["d0, s0, s1, s2", f"d0, {parts}, s2"]
    merges = [
        f"d0{pick(mnemonic, _PARTS[1:5], 3)}, s0, s1, s2",
        f"d0{pick(mnemonic, _PARTS[5:], 4)}, {parts}, s2",
    ]
    return ["d0, s0, s1", f"d0, {parts}", *merges]


def _packed_video_operands(mnemonic):
    count = int(mnemonic.partition(".")[0][-1])
    letter, digits = "b" if count == 4 else "h", "01234567"[: 2 * count]
    a, b = ("".join(pick(mnemonic, digits, 10 * side + place) for place in range(count)) for side in (1, 2))
    written = pick(mnemonic, range(1, 1 << count))
    mask = "".join(str(place) for place in reversed(range(count)) if written >> place & 1)
    return ["d0, s0, s1, s2", f"d0.{letter}{mask}, s0.{letter}{a}, s1.{letter}{b}, s2"]
