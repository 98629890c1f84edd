"""Follows each pointer back to the variable, argument or loaded value that it came from.

A register that may hold a pointer gets a companion that holds its *provenance*: see native/check/tables.h.
Which operand of a sum is the pointer is often known only at run time. Provenance is a small number for an
integer, a large one for an address and larger still for a variable, so a sum's is simply the greater.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.checking.tables import VARIABLE_TAG
from cuore.simt.ir.cfg import Graph, Writer
from cuore.simt.ir.table import Op

# That of a difference of pointers, and so of whatever it is added to: that may well be in another object.
_LOST = (1 << 63) - 1
_LEAST_POINTER = 1 << 32
_FRAME_POINTER = re.compile(r"%SPL?(@\d+)?")


class LocalArray(NamedTuple):
    """Part of the local variable `depot`. The last has no `end`."""

    depot: int
    start: int
    end: int | None


class Provenance:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        ops = list(graph.ops())
        later: defaultdict[str, list[str]] = defaultdict(list)
        earlier: defaultdict[str, list[str]] = defaultdict(list)
        for op in ops:
            for source in carriers(op):
                for result in op.writes:
                    later[source].append(result)
                    earlier[result].append(source)
        roots = (name for op in ops if is_root(op) for name in op.writes)
        bases = (base.name for op in ops for base in address_bases(op) if base)
        names = closure(roots, later) & closure(bases, earlier)
        self._companions = {name: graph.temporary("b64") for name in sorted(names)}
        marked = {op.writes[0]: index_of(op) for op in ops if op.opcode == "cuore_variable"}
        self.variable_count = max(marked.values(), default=-1) + 1
        self.local_arrays: list[LocalArray] = []
        self._array_steps: dict[Op, int] = {}
        self._split_depots(ops, marked)

    def _split_depots(self, ops: Sequence[Op], marked: dict[str, int]) -> None:
        """NVRTC puts a function's local arrays in one variable, and adds each one's offset to `%SP`."""
        depots: dict[str | None, int] = {}
        starts: defaultdict[str | None, list[tuple[Op, int]]] = defaultdict(list)
        for op in ops:
            match op.opcode, op.writes, op.sources:
                case "mov", (name,), (ir.Register(source),) if source in marked:
                    if frame := _FRAME_POINTER.fullmatch(name):
                        depots[frame[1]] = marked[source]
                case "add", (name,), (ir.Register(source), ir.Integer(0)) if source in marked:
                    marked[name] = marked[source]
                case "add", (name,), (ir.Register(source), ir.Integer(offset)):
                    if (frame := _FRAME_POINTER.fullmatch(source)) and not _FRAME_POINTER.fullmatch(name):
                        starts[frame[1]].append((op, offset))
        for copy, depot in depots.items():
            offsets = sorted({offset for _, offset in starts[copy]})
            first = self.variable_count + len(self.local_arrays)
            ends = [*offsets[1:], None]
            self.local_arrays += (LocalArray(depot, *span) for span in zip(offsets, ends, strict=False))
            for op, offset in starts[copy]:
                self._array_steps[op] = (first + offsets.index(offset) - depot << 32) + offset

    def of(self, operand: ir.Operand | None) -> ir.Operand:
        known = self._companions.get(operand.name) if isinstance(operand, ir.Register) else None
        return known or ir.Integer(0)

    def follow(self, writer: Writer, op: Op) -> None:
        """Writes `op`, and what keeps its results' companions up to date."""
        followed = [name for name in op.writes if name in self._companions]
        if op.opcode == "cuore_variable":
            value, _, is_local = op.sources
            for name in followed:
                place = value if is_local == ir.Integer(1) else 0
                writer.emit("add.s64", self._companions[name], place, VARIABLE_TAG | index_of(op) << 32)
            writer.emit("mov.b64", op.results[0], value)
            return
        if followed and not is_root(op):
            provenance = self._derive(writer, op)
            for name in followed:
                if provenance != self._companions[name]:
                    writer.emit("mov.b64", self._companions[name], provenance)
        writer.block.ops.append(op)
        for name in followed if is_root(op) else ():
            writer.emit("mov.b64", self._companions[name], ir.Register(name))

    def _derive(self, writer: Writer, op: Op) -> ir.Operand:
        carried = [name for name in carriers(op) if name in self._companions]
        if not carried:
            return ir.Integer(0)
        provenances = [self.of(source) for source in op.sources]
        if op in self._array_steps:
            return writer.compute("b64", "add.s64", provenances[0], self._array_steps[op])
        if op.opcode == "selp":
            return writer.compute("b64", "selp.b64", *provenances[:2], op.sources[2])
        if op.opcode in ("sub", "neg", "not") or (op.opcode == "xor" and len(carried) == 2):
            kept = provenances[0] if len(provenances) == 2 else ir.Integer(0)
            if isinstance(provenances[-1], ir.Integer):
                return kept
            is_pointer = writer.compute("pred", "setp.ge.s64", provenances[-1], _LEAST_POINTER)
            return writer.compute("b64", "selp.b64", _LOST, kept, is_pointer)
        if len(carried) == 1:
            return self._companions[carried[0]]
        return writer.compute("b64", "max.s64", *provenances[:2])


def address_bases(op: Op) -> list[ir.Register | None]:
    addresses = (source for source in op.sources if isinstance(source, ir.Address))
    return [address.base if isinstance(address.base, ir.Register) else None for address in addresses]


def index_of(variable: Op) -> int:
    index = variable.sources[1]
    assert isinstance(index, ir.Integer)
    return index.value


def is_root(op: Op) -> bool:
    """Whether its result may be a pointer that is derived from no other."""
    if op.opcode in ("ld", "ldu"):
        return op.type in ("b64", "u64", "s64")
    return op.instruction.mnemonic in ("cuore_variable", "cuore_surface", "cuore_builtin.malloc")


def carriers(op: Op) -> list[str]:
    """The registers whose provenance the result may have."""
    sources = op.sources
    if len(op.results) != 1 or not all(each[0] in "bsup" for each in op.source_types):
        return []
    chosen: Sequence[ir.Operand]
    match op.opcode:
        case "mov" | "cvt" | "neg" | "not" if len(sources) == 1:
            chosen = sources
        case "add" | "sub" | "or" | "xor" | "selp":
            chosen = sources[:2]
        case "mad":
            chosen = sources[2:3]
        case "and" if _rounds_down(op):
            chosen = sources[:1]
        case _:
            chosen = ()
    return [source.name for source in chosen if isinstance(source, ir.Register)]


def _rounds_down(op: Op) -> bool:
    """A mask that keeps the high bits aligns a pointer. Any other takes a number from it."""
    mask = op.sources[1]
    return isinstance(mask, ir.Integer) and bool(mask.value >> (ir.TYPE_BITS[op.type] - 1) & 1)


def closure(start: Iterable[str], edges: defaultdict[str, list[str]]) -> set[str]:
    reached, work = set(), list(start)
    while work:
        if (name := work.pop()) not in reached:
            reached.add(name)
            work += edges[name]
    return reached
