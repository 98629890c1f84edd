"""The divergence analysis. It finds registers' shapes and where lanes may wait, which depend on each other.

A branch on a varying condition splits the lanes. A register that is then written while lanes that still need
it wait elsewhere is live across divergence: the write must spare their lanes, and so the register is varying.
"""

from __future__ import annotations

import struct
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.ptx.constants import float_bits
from cuore.simt.analysis.def_use import find_def_use
from cuore.simt.analysis.liveness import find_liveness
from cuore.simt.analysis.shapes import algebra
from cuore.simt.analysis.shapes.interval import Interval
from cuore.simt.analysis.shapes.linearization import Linearization
from cuore.simt.analysis.shapes.rules import result_shapes
from cuore.simt.analysis.shapes.shape import Shape, constant, join, varying
from cuore.simt.analysis.spin_loops import waits_on_memory
from cuore.simt.ir.cfg import Block, Graph
from cuore.simt.ir.table import Op, Trait

# A register that keeps changing, as a loop counter does, loses its range, and later its known bits.
_RANGE_UPDATES, _KNOWN_BITS_UPDATES = 2, 8


class ShapeAnalysis:
    """Needs ordered blocks, in which no register is read before it is written."""

    def __init__(self, graph: Graph, specials: Mapping[str, Shape], *, partial_warps: bool) -> None:
        self.graph, self.specials = graph, specials
        self.live = find_liveness(graph)
        self.linear = Linearization(graph, partial_warps=partial_warps)
        self.shapes: dict[str, Shape] = {}
        self.written: dict[Op, Sequence[Shape]] = {}  # what each op gives, at its registers' widths
        self._sources: dict[Op, Sequence[Shape]] = {}  # as of the op's last evaluation
        self._live_at: defaultdict[str, int] = defaultdict(int)
        for block, names in self.live.items():
            for name in names:
                self._live_at[name] |= 1 << block.index
        self.chains = find_def_use(graph)
        self._updates: Counter[str] = Counter()
        self._rejoins = any(op.has(Trait.CONVERGED) for op in graph.ops()) and waits_on_memory(graph)
        self._solve()

    def diverges(self, block: Block) -> bool:
        shape = self.shapes.get(block.condition or "")
        return shape is not None and not shape.is_uniform

    def masks_may_clash(self, block: Block) -> bool:
        """Whether the block starts with a collective at which a lane may name one that has another mask."""
        if not block.starts_with(Trait.COLLECTIVE):
            return False
        op = block.ops[0]
        if not all(name in self.shapes for name in op.reads):
            return False
        masks = self.operand_shape(op.sources[-1], "b32", op)
        if not masks.is_known:
            return not masks.is_uniform
        known = masks.known_lanes()
        return any(
            mask >> lane & 1 and other != mask for mask in set(known) for lane, other in enumerate(known)
        )

    def crosses_divergence(self, name: str, block: Block) -> bool:
        return bool(self._live_at.get(name, 0) & self.linear.during[block.index])

    def crosses_blocks(self, name: str) -> bool:
        return name in self._live_at

    def operand_shape(self, operand: ir.Operand, ptx_type: str, op: Op) -> Shape:
        """The shape of a source as a `ptx_type`; of an address, the shape of its base."""
        if isinstance(operand, ir.Address):
            return (
                self.shapes[operand.base.name] if isinstance(operand.base, ir.Register) else constant(64, 0)
            )
        bits = ir.TYPE_BITS[ptx_type]
        match operand:
            case ir.Register(name, negated):
                shape = self.shapes[name]
                if (shape.interval.bits == 1) != (bits == 1):
                    raise PTXError(f"PTX line {op.instruction.line}: {name} cannot be read as .{ptx_type}")
                if negated and bits == 1:
                    return replace(shape, interval=shape.interval.moved(1))
                return _fitted(shape, bits, signed=False)
            case ir.Special(name):
                return _fitted(self.specials[name], bits, signed=False)
            case ir.Integer() | ir.Float():
                return constant(bits, _literal_bits(operand, ptx_type))
        raise PTXError(f"PTX line {op.instruction.line}: wrong operands for {op.instruction.mnemonic}")

    def source_shapes(self, op: Op) -> Sequence[Shape]:
        return self._sources.get(op) or [
            self.operand_shape(*pair, op) for pair in zip(op.sources, op.source_types, strict=True)
        ]

    def result_shapes(self, op: Op) -> Sequence[Shape]:
        return result_shapes(op, self.source_shapes(op))

    def _fitted_results(self, op: Op) -> Sequence[Shape]:
        shapes = list(self.result_shapes(op))
        for index, (result, ptx_type) in enumerate(zip(op.results, op.result_types, strict=True)):
            if isinstance(result, ir.Register):
                bits = ir.TYPE_BITS[self.graph.registers[result.name]]
                if (bits == 1) != (ptx_type == "pred"):
                    raise PTXError(f"PTX line {op.instruction.line}: {result.name} cannot hold a .{ptx_type}")
                shapes[index] = _fitted(shapes[index], bits, signed=ptx_type.startswith("s"))
        return shapes

    def _solve(self) -> None:
        stale: set[object] = set(self.graph.ops())
        seen_during = [0] * len(self.graph.blocks)
        while stale or seen_during != self.linear.during:
            for block in self.graph.blocks:
                during = self.linear.during[block.index]
                if during != seen_during[block.index]:
                    seen_during[block.index] = during
                    stale.update(block.ops)
                for op in block.ops:
                    if op in stale:
                        stale.remove(op)
                        for name in self._evaluate(op, block):
                            stale.update(self.chains.users[name])
            while self.linear.advance(self.diverges, self.masks_may_clash):
                pass

    def _evaluate(self, op: Op, block: Block) -> list[str]:
        """Returns the registers whose shapes changed."""
        if not all(name in self.shapes for name in op.reads):
            return []
        self._sources.pop(op, None)
        self._sources[op] = self.source_shapes(op)
        self.written[op] = self._fitted_results(op)
        changed = []
        for result, written in zip(op.results, self.written[op], strict=True):
            if isinstance(result, ir.Register):
                old = self.shapes.get(result.name)
                differs = self.crosses_divergence(result.name, block) or self._differs_between_strands(
                    op, block
                )
                new = varying(written) if differs else written
                if old and len(self.chains.definitions[result.name]) > 1:
                    new = self._widened(result.name, old, join(old, new))
                if new != old:
                    self.shapes[result.name] = new
                    changed.append(result.name)
        return changed

    def _differs_between_strands(self, op: Op, block: Block) -> bool:
        """Strands that take turns at a lock read different values at one address. They can only be joined
        again, as a matrix instruction needs, if those are kept in a vector."""
        parted = self._rejoins and self.linear.during[block.index] & self.linear.elsewhere
        return bool(parted) and op.opcode in ("ld", "activemask") and not op.which("const|param|nc")

    def _widened(self, name: str, old: Shape, new: Shape) -> Shape:
        if new.interval == old.interval:
            return new
        self._updates[name] += 1
        if self._updates[name] > _KNOWN_BITS_UPDATES:
            return replace(new, interval=Interval.anything(new.interval.bits))
        return (
            replace(new, interval=new.interval.without_range())
            if self._updates[name] > _RANGE_UPDATES
            else new
        )


def _fitted(shape: Shape, bits: int, *, signed: bool) -> Shape:
    """Resized to fit a register or an operand. Only an explicit widening keeps track of wraparound."""
    if bits == shape.interval.bits:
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
