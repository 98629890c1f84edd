"""Reads a cubin's instructions together with their lines, from its DWARF line table."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_INSTRUCTION_BYTES = 16
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _CONST_ADD_PC = 1, 2, 3, 8  # DW_LNS_*
_END_SEQUENCE, _SET_ADDRESS = 1, 2  # DW_LNE_*


class _Section(NamedTuple):
    name: bytes
    content: bytes


def read_instructions(cubin: bytes) -> Iterator[tuple[int, int]]:
    """Each instruction's line and bits. Raises ValueError for a file without a line table.

    It leaves out the assembler's own subroutines, such as the rare path of a division, which have no lines.
    """
    try:
        sections = _read_sections(cubin)
        named = {each.name: each.content for each in sections}
        symbols = list(struct.iter_unpack("<I2xHQQ", named[b".symtab"]))
        subroutines = {
            (section, address)
            for name, section, start, size in symbols
            if named[b".strtab"].startswith((b"$__internal", b"__cuda_"), name)
            for address in range(start, start + size, _INSTRUCTION_BYTES)
        }
        # Each sequence of the table has its address set by a relocation.
        relocations = struct.iter_unpack("<Q4xIq", named[b".rela.debug_line"])
        starts = {at: (symbols[index][1], symbols[index][2] + addend) for at, index, addend in relocations}
        for at, rows in _read_sequences(named[b".debug_line"]):
            section, start = starts[at]
            code = sections[section].content
            for (begin, line), (end, _) in pairwise(rows):
                for address in range(start + begin, min(start + end, len(code)), _INSTRUCTION_BYTES):
                    if (section, address) not in subroutines:
                        yield line, int.from_bytes(code[address : address + _INSTRUCTION_BYTES], "little")
    except (LookupError, struct.error) as error:
        raise ValueError(f"the cubin's line table cannot be read ({error})") from None


def _read_sections(elf: bytes) -> list[_Section]:
    at, size, count, names = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<I20xQQ", elf, at + size * index) for index in range(count)]
    texts = headers[names][1]
    return [
        _Section(elf[texts + name : elf.index(b"\0", texts + name)], elf[offset : offset + length])
        for name, offset, length in headers
    ]


def _read_sequences(table: bytes) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Runs the line programs. Gives the place of each sequence's relocation, and its addresses and lines."""
    at = 0

    def number(*, signed: bool = False) -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte, at = table[at], at + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value - (1 << shift if signed and byte & 0x40 else 0)

    while at < len(table):
        length, header_length, unit, line_base, line_range, first_special = struct.unpack_from(
            "<I2xIBxbBB", table, at
        )
        operand_counts, end = table[at + 14 :], at + 4 + length
        at += 10 + header_length
        start, address, line = 0, 0, 1
        rows: list[tuple[int, int]] = []
        while at < end:
            opcode, at = table[at], at + 1
            if opcode >= first_special:
                steps, lines = divmod(opcode - first_special, line_range)
                address, line = address + steps * unit, line + line_base + lines
                rows.append((address, line))
            elif opcode == _COPY:
                rows.append((address, line))
            elif opcode == _ADVANCE_PC:
                address += number() * unit
            elif opcode == _ADVANCE_LINE:
                line += number(signed=True)
            elif opcode == _CONST_ADD_PC:
                address += (255 - first_special) // line_range * unit
            elif opcode:
                for _ in range(operand_counts[opcode]):
                    number()
            else:
                size = number()
                if table[at] == _SET_ADDRESS:
                    start = at + 1
                elif table[at] == _END_SEQUENCE:
                    yield start, [*rows, (address, line)]
                    address, line, rows = 0, 1, []
                at += size
