"""Finds every register's shape and the sweep together, since each depends on the other.

A branch on a varying condition parts the lanes. A register that is then written while lanes that still
need it wait elsewhere is *held*: the write must spare their lanes, and so the register is varying.
"""

from __future__ import annotations

import struct
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.ptx.constants import float_bits
from cuore.simt.graph import Block, Graph, reads, writes
from cuore.simt.liveness import find_live_registers
from cuore.simt.shapes import algebra
from cuore.simt.shapes.facts import Facts
from cuore.simt.shapes.rules import result_shapes
from cuore.simt.shapes.shape import Shape, constant, join, varying
from cuore.simt.shapes.sweep import Sweep
from cuore.simt.spin_loops import waits_on_memory
from cuore.simt.table import Form, Trait

# A register that keeps changing, as a loop counter does, loses its range, and later its known bits.
_RANGE_UPDATES, _KNOWN_BITS_UPDATES = 2, 8


class Analysis:
    """Needs ordered blocks, in which no register is read before it is written."""

    def __init__(self, graph: Graph, specials: Mapping[str, Shape], *, partial_warps: bool) -> None:
        self.graph, self.specials = graph, specials
        self.live = find_live_registers(graph.blocks)
        self.sweep = Sweep(graph, partial_warps=partial_warps)
        self.shapes: dict[str, Shape] = {}
        self._live_at: defaultdict[str, int] = defaultdict(int)
        for block, names in self.live.items():
            for name in names:
                self._live_at[name] |= 1 << block.index
        self._definitions = Counter(name for form in graph.forms() for name in writes(form))
        self._updates: Counter[str] = Counter()
        self._rejoins = any(form.has(Trait.CONVERGED) for form in graph.forms()) and waits_on_memory(graph)
        self._solve()

    def diverges(self, block: Block) -> bool:
        shape = self.shapes.get(block.condition or "")
        return shape is not None and not shape.is_uniform

    def masks_may_clash(self, block: Block) -> bool:
        """Whether the block starts with a collective at which a lane may name one that has another mask."""
        if not block.starts_with(Trait.COLLECTIVE):
            return False
        form = block.forms[0]
        if not all(name in self.shapes for name in reads(form)):
            return False
        masks = self.operand_shape(form.sources[-1], "b32", form)
        if not masks.is_known:
            return not masks.is_uniform
        known = masks.known_lanes()
        return any(
            mask >> lane & 1 and other != mask for mask in set(known) for lane, other in enumerate(known)
        )

    def is_held(self, name: str, block: Block) -> bool:
        return bool(self._live_at.get(name, 0) & self.sweep.during[block.index])

    def crosses_blocks(self, name: str) -> bool:
        return name in self._live_at

    def operand_shape(self, operand: ir.Operand, ptx_type: str, form: Form) -> Shape:
        """The shape of a source as a `ptx_type`; of an address, the shape of its base."""
        if isinstance(operand, ir.Address):
            return (
                self.shapes[operand.base.name] if isinstance(operand.base, ir.Register) else constant(64, 0)
            )
        bits = ir.TYPE_BITS[ptx_type]
        match operand:
            case ir.Register(name, negated):
                shape = self.shapes[name]
                if (shape.facts.bits == 1) != (bits == 1):
                    raise PTXError(f"PTX line {form.instruction.line}: {name} cannot be read as .{ptx_type}")
                if negated and bits == 1:
                    return replace(shape, facts=shape.facts.moved(1))
                return _fitted(shape, bits, signed=False)
            case ir.Special(name):
                return _fitted(self.specials[name], bits, signed=False)
            case ir.Integer() | ir.Float():
                return constant(bits, _literal_bits(operand, ptx_type))
        raise PTXError(f"PTX line {form.instruction.line}: wrong operands for {form.instruction.mnemonic}")

    def source_shapes(self, form: Form) -> list[Shape]:
        return [self.operand_shape(*pair, form) for pair in zip(form.sources, form.source_types, strict=True)]

    def result_shapes(self, form: Form) -> Sequence[Shape]:
        return result_shapes(form, self.source_shapes(form))

    def written_shapes(self, form: Form) -> Sequence[Shape]:
        """What an instruction gives, at the widths of the registers that it writes."""
        shapes = list(self.result_shapes(form))
        for index, (result, ptx_type) in enumerate(zip(form.results, form.result_types, strict=True)):
            if isinstance(result, ir.Register):
                bits = ir.TYPE_BITS[self.graph.registers[result.name]]
                if (bits == 1) != (ptx_type == "pred"):
                    raise PTXError(
                        f"PTX line {form.instruction.line}: {result.name} cannot hold a .{ptx_type}"
                    )
                shapes[index] = _fitted(shapes[index], bits, signed=ptx_type.startswith("s"))
        return shapes

    def _solve(self) -> None:
        users: defaultdict[str, list[Form]] = defaultdict(list)
        for form in self.graph.forms():
            for name in reads(form):
                users[name].append(form)
        stale = set(map(id, self.graph.forms()))
        seen_during = [0] * len(self.graph.blocks)
        while stale or seen_during != self.sweep.during:
            for block in self.graph.blocks:
                during = self.sweep.during[block.index]
                if during != seen_during[block.index]:
                    seen_during[block.index] = during
                    stale.update(map(id, block.forms))
                for form in block.forms:
                    if id(form) in stale:
                        stale.remove(id(form))
                        for name in self._evaluate(form, block):
                            stale.update(map(id, users[name]))
            while self.sweep.advance(self.diverges, self.masks_may_clash):
                pass

    def _evaluate(self, form: Form, block: Block) -> list[str]:
        """Returns the registers whose shapes changed."""
        if not all(name in self.shapes for name in reads(form)):
            return []
        changed = []
        for result, written in zip(form.results, self.written_shapes(form), strict=True):
            if isinstance(result, ir.Register):
                old = self.shapes.get(result.name)
                differs = self.is_held(result.name, block) or self._differs_between_strands(form, block)
                new = varying(written) if differs else written
                if old and self._definitions[result.name] > 1:
                    new = self._widened(result.name, old, join(old, new))
                if new != old:
                    self.shapes[result.name] = new
                    changed.append(result.name)
        return changed

    def _differs_between_strands(self, form: Form, block: Block) -> bool:
        """Strands that take turns at a lock read different values at one address. They can only be joined
        again, as a matrix instruction needs, if those are kept in a vector."""
        parted = self._rejoins and self.sweep.during[block.index] & self.sweep.elsewhere
        return bool(parted) and form.opcode in ("ld", "activemask") and not form.which("const|param|nc")

    def _widened(self, name: str, old: Shape, new: Shape) -> Shape:
        if new.facts == old.facts:
            return new
        self._updates[name] += 1
        if self._updates[name] > _KNOWN_BITS_UPDATES:
            return replace(new, facts=Facts.anything(new.facts.bits))
        return replace(new, facts=new.facts.without_range()) if self._updates[name] > _RANGE_UPDATES else new


def _fitted(shape: Shape, bits: int, *, signed: bool) -> Shape:
    """Resized to fit a register or an operand. Only an explicit widening keeps track of wraparound."""
    if bits == shape.facts.bits:
        return shape
    resized = algebra.resize(shape, bits, signed=signed)
    return varying(resized) if resized.wrap else resized


def _literal_bits(literal: ir.Integer | ir.Float, ptx_type: str) -> int:
    if isinstance(literal, ir.Float):
        return (
            float_bits(literal, ir.TYPE_BITS[ptx_type]) if ptx_type in ("f32", "f64", "b32") else literal.bits
        )
    if ptx_type in ("f32", "f64"):
        return int.from_bytes(struct.pack("<f" if ptx_type == "f32" else "<d", literal.value), "little")
    return int(literal.value != 0) if ptx_type == "pred" else literal.value
