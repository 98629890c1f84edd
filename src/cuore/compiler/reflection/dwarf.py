"""A reader for the debug information that NVRTC and nvcc write into PTX.

PTX holds DWARF (https://dwarfstd.org/doc/dwarf-2.0.0.pdf, section 7.5) as `.section` blocks of `.b8`, `.b16`,
`.b32` and `.b64` values. There is one compilation unit, and its strings are in line.
"""

import re
from dataclasses import dataclass, field
from enum import IntEnum

_DATA = re.compile(r"^\s*\.b(8|16|32|64)[ \t]+([^\n/]+)", re.MULTILINE)
_UNIT_HEADER_SIZE = 11
# The sizes of the forms that are plain numbers. 0x11 to 0x14 are offsets of other entries in the unit.
_FIXED_FORMS = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 4, 0x17: 4, 0x19: 0}
_FIXED_FORMS |= {0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8}
_BLOCK_FORMS = {0x03: 2, 0x04: 4, 0x0A: 1}  # the size of the block's length
_STRING, _SIGNED, _UNSIGNED, _BLOCK = 0x08, 0x0D, (0x0F, 0x15), (0x09, 0x18)
_PLUS_CONSTANT = 0x23


class Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUMERATION = 0x04
    FORMAL_PARAMETER = 0x05
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCTURE = 0x13
    TYPEDEF = 0x16
    UNION = 0x17
    INHERITANCE = 0x1C
    CONST = 0x26
    SUBPROGRAM = 0x2E
    VARIABLE = 0x34
    VOLATILE = 0x35
    RESTRICT = 0x37
    RVALUE_REFERENCE = 0x42


class Attribute(IntEnum):
    NAME = 0x03
    BYTE_SIZE = 0x0B
    BIT_OFFSET = 0x0C
    BIT_SIZE = 0x0D
    CONST_VALUE = 0x1C
    COUNT = 0x37
    MEMBER_LOCATION = 0x38
    DECLARATION = 0x3C
    TYPE = 0x49
    LINKAGE_NAME = 0x6E
    MIPS_LINKAGE_NAME = 0x2007


@dataclass(eq=False, slots=True)
class Entry:
    """A debugging information entry. `numbers` has its attributes that are not names; a type is an offset."""

    tag: int
    parent: "Entry | None"
    name: str = ""
    symbol: str = ""
    numbers: dict[int, int] = field(default_factory=dict)
    children: list["Entry"] = field(default_factory=list)


class _Reader:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def take(self, size: int) -> bytes:
        self.position += size
        return self.data[self.position - size : self.position]

    def fixed(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def leb128(self, *, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.position]
            self.position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def value(self, form: int) -> int | str | None:
        """An attribute's value. Of the expressions, only a member's offset is understood."""
        if form in _FIXED_FORMS:
            return self.fixed(_FIXED_FORMS[form])
        if form == _STRING:
            return self.take(self.data.index(0, self.position) + 1 - self.position)[:-1].decode(
                errors="replace"
            )
        if form == _SIGNED or form in _UNSIGNED:
            return self.leb128(signed=form == _SIGNED)
        block = self.take(self.leb128() if form in _BLOCK else self.fixed(_BLOCK_FORMS[form]))
        return _Reader(block, 1).leb128() if block and block[0] == _PLUS_CONSTANT else None


def read_entries(ptx: str) -> dict[int, Entry]:
    """The entries by their offsets; none if `ptx` has no debug information."""
    abbreviations = _read_abbreviations(_Reader(_section(ptx, "debug_abbrev") + b"\0"))
    reader = _Reader(_section(ptx, "debug_info"), _UNIT_HEADER_SIZE)
    entries: dict[int, Entry] = {}
    parent: Entry | None = None
    while (offset := reader.position) < len(reader.data):
        if not (code := reader.leb128()):  # The end of a list of children.
            parent = parent and parent.parent
            continue
        tag, has_children, attributes = abbreviations[code]
        entry = entries[offset] = Entry(tag, parent)
        for attribute, form in attributes:
            value = reader.value(form)
            if isinstance(value, int):
                entry.numbers[attribute] = value
            elif value and attribute == Attribute.NAME:
                entry.name = value
            elif value and attribute in (Attribute.LINKAGE_NAME, Attribute.MIPS_LINKAGE_NAME):
                entry.symbol = value
        if parent:
            parent.children.append(entry)
        if has_children:
            parent = entry
    return entries


def _read_abbreviations(reader: _Reader) -> dict[int, tuple[int, bool, list[tuple[int, int]]]]:
    """Each code's tag, whether such entries have children, and their attributes with the form of each."""
    table = {}
    while code := reader.leb128():
        tag, has_children = reader.leb128(), bool(reader.fixed(1))
        table[code] = tag, has_children, list(iter(lambda: (reader.leb128(), reader.leb128()), (0, 0)))
    return table


def _section(ptx: str, name: str) -> bytes:
    """A section's bytes. Labels, which only the assembler can resolve, read as 0."""
    data = bytearray()
    for body in re.findall(rf"^\s*\.section\s+\.{name}\s*\{{([^}}]*)\}}", ptx, re.MULTILINE):
        for bits, values in _DATA.findall(body):
            for value in values.split(","):
                number = int(value) if value.strip().lstrip("-").isdecimal() else 0
                data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
    return bytes(data)
