"""Holds the `.param` variables of calls in registers, so that passing an argument costs a move."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.ir.cfg import Writer
from cuore.simt.ir.table import type_modifiers
from cuore.simt.passes.inline.call_graph import instructions_of, symbols_of


class Span(NamedTuple):
    offset: int
    size: int

    @property
    def type(self) -> str:
        """Of a register that holds it."""
        return "b32" if self.size <= 4 else "b64"


def accessed_parameter(instruction: ir.Instruction) -> tuple[str, list[Span]] | None:
    """The variable that an `ld.param` or `st.param` names, and the bytes of each element."""
    if instruction.opcode not in ("ld", "st") or not any(
        m.startswith("param") for m in instruction.modifiers
    ):
        return None
    address = next((operand for operand in instruction.operands if isinstance(operand, ir.Address)), None)
    types = type_modifiers(instruction)
    if address is None or not isinstance(address.base, ir.Symbol) or not types:
        return None
    size, start = ir.TYPE_BITS[types[-1]] // 8, address.base.offset + address.offset
    count = next((int(m[1]) for m in instruction.modifiers if m in ("v2", "v4", "v8")), 1)
    return address.base.name, [Span(start + index * size, size) for index in range(count)]


class ParameterUse:
    """How a function uses its `.param` variables. Those in `in_memory` need an address."""

    def __init__(self, function: ir.Function, module: ir.Module) -> None:
        self._module = module
        self._spans: defaultdict[str, set[Span]] = defaultdict(set)
        self.in_memory: set[str] = set()
        for instruction in instructions_of(function):
            access = accessed_parameter(instruction)
            if access and 0 < access[1][0].size <= 8:
                self._spans[access[0]].update(access[1])
            elif instruction.opcode != "call":
                self.in_memory.update(symbols_of(instruction))

    def size_of(self, variable: ir.Variable) -> int:
        """An array without a bound, which takes variadic arguments, has room for any that a call passes."""
        declared = (each for f in self._module.functions.values() for each in f.variables.values())
        return variable.size or max((each.size for each in declared if each.space == "param"), default=0)

    def pieces(self, variable: ir.Variable) -> list[Span]:
        """Cuts a variable so that every access covers whole pieces."""
        if variable.space == "reg":
            return [Span(0, max(variable.size, 1))]
        spans = self._spans[variable.name]
        if variable.name in self.in_memory or not spans:
            step = min(variable.align, 8)
            return [Span(offset, step) for offset in range(0, self.size_of(variable), step)]
        cuts = sorted({cut for span in spans for cut in (span.offset, span.offset + span.size)})
        covered = {byte for span in spans for byte in range(span.offset, span.offset + span.size)}
        return [Span(start, end - start) for start, end in pairwise(cuts) if start in covered]


Pieces = dict[Span, ir.Operand]


def read_span(writer: Writer, pieces: Pieces, span: Span) -> ir.Operand:
    """A value whose low bytes are those of `span`."""
    if span in pieces:
        return pieces[span]
    result: ir.Operand = ir.Integer(0)
    for piece, value in pieces.items():
        start, end = max(piece.offset, span.offset), min(sum(piece), sum(span))
        if start == piece.offset == span.offset and end == sum(span):
            return value
        if start < end:
            wide = value if piece.size > 4 else writer.compute("b64", "cvt.u64.u32", value)
            part = writer.compute("b64", "shr.u64", wide, 8 * (start - piece.offset))
            result = writer.compute(
                "b64", "bfi.b64", part, result, 8 * (start - span.offset), 8 * (end - start)
            )
    return result


def write_pieces(writer: Writer, targets: Pieces, sources: Pieces) -> None:
    """Sets each target that the sources overlap."""
    for span, register in targets.items():
        if any(span.offset < sum(source) and source.offset < sum(span) for source in sources):
            writer.emit(f"mov.{span.type}", register, read_span(writer, sources, span))
