"""Follows each pointer back to the variable, argument or loaded value that it came from.

A register that may hold a pointer gets a companion that holds its *origin*: see native/check/tables.h. Which
operand of a sum is the pointer is often known only when running. Numbers have small origins, addresses large
ones and variables larger still, so the sum's origin is simply the greater.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from cuore.ptx import ir
from cuore.simt.checking.tables import VARIABLE_TAG
from cuore.simt.graph import Graph, Writer, writes
from cuore.simt.table import Form

# That of a difference of pointers, and so of whatever it is added to: that may well be in another object.
_LOST = (1 << 63) - 1
_LEAST_POINTER = 1 << 32


class Origins:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        forms = list(graph.forms())
        later: defaultdict[str, list[str]] = defaultdict(list)
        earlier: defaultdict[str, list[str]] = defaultdict(list)
        for form in forms:
            for source in _carriers(form):
                for result in writes(form):
                    later[source].append(result)
                    earlier[result].append(source)
        roots = (name for form in forms if _is_root(form) for name in writes(form))
        bases = (base.name for form in forms for base in address_bases(form) if base)
        names = _closure(roots, later) & _closure(bases, earlier)
        self._companions = {name: graph.temporary("b64") for name in sorted(names)}

    def of(self, operand: ir.Operand | None) -> ir.Operand:
        known = self._companions.get(operand.name) if isinstance(operand, ir.Register) else None
        return known or ir.Integer(0)

    def follow(self, writer: Writer, form: Form) -> None:
        """Writes `form`, and what keeps its results' companions up to date."""
        followed = [name for name in writes(form) if name in self._companions]
        if form.opcode == "cuore_variable":
            value, index, is_local = form.sources
            assert isinstance(index, ir.Integer)
            for name in followed:
                place = value if is_local == ir.Integer(1) else 0
                writer.emit("add.s64", self._companions[name], place, VARIABLE_TAG | index.value << 32)
            writer.emit("mov.b64", form.results[0], value)
            return
        if followed and not _is_root(form):
            origin = self._derive(writer, form)
            for name in followed:
                if origin != self._companions[name]:
                    writer.emit("mov.b64", self._companions[name], origin)
        writer.block.forms.append(form)
        for name in followed if _is_root(form) else ():
            writer.emit("mov.b64", self._companions[name], ir.Register(name))

    def _derive(self, writer: Writer, form: Form) -> ir.Operand:
        carriers = [name for name in _carriers(form) if name in self._companions]
        if not carriers:
            return ir.Integer(0)
        origins = [self.of(source) for source in form.sources]
        if form.opcode == "selp":
            return writer.compute("b64", "selp.b64", *origins[:2], form.sources[2])
        if form.opcode in ("sub", "neg", "not") or (form.opcode == "xor" and len(carriers) == 2):
            kept = origins[0] if len(origins) == 2 else ir.Integer(0)
            if isinstance(origins[-1], ir.Integer):
                return kept
            is_pointer = writer.compute("pred", "setp.ge.s64", origins[-1], _LEAST_POINTER)
            return writer.compute("b64", "selp.b64", _LOST, kept, is_pointer)
        if len(carriers) == 1:
            return self._companions[carriers[0]]
        return writer.compute("b64", "max.s64", *origins[:2])


def address_bases(form: Form) -> list[ir.Register | None]:
    addresses = (source for source in form.sources if isinstance(source, ir.Address))
    return [address.base if isinstance(address.base, ir.Register) else None for address in addresses]


def _is_root(form: Form) -> bool:
    if form.opcode in ("ld", "ldu"):
        return form.type in ("b64", "u64", "s64")
    return form.opcode == "cuore_variable" or form.instruction.mnemonic == "cuore_builtin.malloc"


def _carriers(form: Form) -> list[str]:
    """The registers whose origin the result may have."""
    sources = form.sources
    if len(form.results) != 1 or not all(each[0] in "bsup" for each in form.source_types):
        return []
    chosen: Sequence[ir.Operand]
    match form.opcode:
        case "mov" | "cvt" | "neg" | "not" if len(sources) == 1:
            chosen = sources
        case "add" | "sub" | "or" | "xor" | "selp":
            chosen = sources[:2]
        case "mad":
            chosen = sources[2:3]
        case "and" if _rounds_down(form):
            chosen = sources[:1]
        case _:
            chosen = ()
    return [source.name for source in chosen if isinstance(source, ir.Register)]


def _rounds_down(form: Form) -> bool:
    """A mask that keeps the high bits aligns a pointer. Any other takes a number from it."""
    mask = form.sources[1]
    return isinstance(mask, ir.Integer) and bool(mask.value >> (ir.TYPE_BITS[form.type] - 1) & 1)


def _closure(start: Iterable[str], edges: defaultdict[str, list[str]]) -> set[str]:
    reached, work = set(), list(start)
    while work:
        if (name := work.pop()) not in reached:
            reached.add(name)
            work += edges[name]
    return reached
