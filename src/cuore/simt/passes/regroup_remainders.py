"""Keeps an index out of vectors when one loop hands it to the next, as an unrolled loop's remainder does.

The first loop's trip count is worked out for each lane, so the index that leaves it is varying, and every
access in the second loop a gather. Yet in a strided loop the lanes' counts differ only in the warp that holds
the end of the data, and there by one. So both loops are wrapped in a *waterfall loop*, each iteration of
which takes the lanes that share a count. That is right for any counts, and quick when they are close.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.analysis.def_use import Node
from cuore.simt.analysis.dominators import find_dominators
from cuore.simt.analysis.loops import Loop, find_innermost_loops, find_loops
from cuore.simt.analysis.shapes.analysis import ShapeAnalysis
from cuore.simt.ir.cfg import SPLITS, Block, Graph, Writer, rename_block
from cuore.simt.ir.table import Op, Trait, bits_type

_SUMS = ("mov", "cvt", "not", "neg", "add", "sub", "min", "max")
_ASSUMED_STRIDE = 32
_MAX_DEPTH = 12


class _Region(NamedTuple):
    """From `position` in the first block, where `trip_count` is first needed, to the end of the last."""

    blocks: list[Block]
    position: int
    trip_count: str
    private: list[str]  # the registers that it changes, and that only lanes which have yet to run it need


def regroup_remainders(graph: Graph, analysis: ShapeAnalysis) -> None:
    """Needs ordered blocks that are not in SSA form, and their shapes."""
    for region in reversed(list(_find_regions(graph, analysis))):
        _wrap(graph, region)


def _find_regions(graph: Graph, analysis: ShapeAnalysis) -> Iterator[_Region]:
    loops, end = find_loops(graph), -1
    if len(loops) < 2:
        return
    chains, dominators, innermost = analysis.chains, find_dominators(graph), find_innermost_loops(graph)
    for number, loop in enumerate(loops):
        second = next((other for other in loops[number + 1 :] if other.head not in loop), None)
        if not second or second.parent is not loop.parent:
            continue
        if not (found := _shared_count(analysis, loop, _Spread(analysis, innermost, loop))):
            continue
        count, readers = found
        start = min(readers, key=lambda op: (chains.block_of[op].index, chains.block_of[op].ops.index(op)))
        first = chains.block_of[start]
        if not end < first.index < loop.head.index or innermost.get(first) is not loop.parent:
            continue
        blocks, position = graph.blocks[first.index : second.latch.index + 1], first.ops.index(start)
        ops = [*first.ops[position:], *(op for block in blocks[1:] for op in block.ops)]
        changed = {name for op in ops for name in op.writes}
        handed_on = chains.dependents((name for op in loop.ops() for name in op.writes), set(blocks))
        if (
            count not in changed
            and all(dominators.dominates(first, b) and not b.starts_with(SPLITS) for b in blocks[1:])
            and any(op.memory and handed_on.intersection(op.reads[:1]) for op in second.ops())
        ):
            later = {target for block in blocks for target in block.successors}.difference(blocks)
            needed = analysis.live[first].union(*(op.writes for op in first.ops[:position]))
            private = (changed & needed).difference(*(analysis.live[block] for block in later))
            yield _Region(blocks, position, count, sorted(private))
            end = second.latch.index


def _shared_count(analysis: ShapeAnalysis, loop: Loop, spread: _Spread) -> tuple[str, list[Op]] | None:
    """The one register that makes lanes leave the loop apart, if they nearly agree on it, and its readers."""
    work, counts, seen, ops = loop.exit_conditions, set[str](), set[str](), list[Op]()
    while work:
        if (name := work.pop()) in seen or (shape := analysis.shapes[name]).is_uniform:
            continue
        seen.add(name)
        if shape.interval.bits in (16, 32, 64) and spread.of(ir.Register(name)) <= 1:
            counts.add(name)
            continue
        for op in analysis.chains.definitions[name]:
            if not isinstance(op, Op) or not op.has(Trait.LANEWISE):
                return None
            if any(isinstance(source, ir.Special) for source in op.sources):  # such as the thread's index
                return None
            ops.append(op)
            work += op.reads
    readers = [op for op in ops if not counts.isdisjoint(op.reads)]
    return (counts.pop(), readers) if len(counts) == 1 and readers else None


@dataclass(frozen=True, slots=True)
class _Spread:
    """Estimates how far apart the lanes' values are on entering `loop`."""

    analysis: ShapeAnalysis
    innermost: Mapping[Block, Loop]
    loop: Loop
    known: dict[str, float] = field(default_factory=dict)

    def of(self, operand: ir.Operand, depth: int = _MAX_DEPTH) -> float:
        if not isinstance(operand, ir.Register):
            return 0 if isinstance(operand, ir.Integer) else inf
        name, shape = operand.name, self.analysis.shapes[operand.name]
        if len(shape.groups) == 1:
            return max(shape.offsets) - min(shape.offsets)
        if depth and name not in self.known:
            self.known[name] = inf  # which ends a cycle
            self.known[name] = max(
                self._after(op, depth - 1) for op in self.analysis.chains.definitions[name]
            )
        return self.known.get(name, inf)

    def _after(self, op: Node, depth: int) -> float:
        # Lanes may leave another loop at different times, and so with values that are far apart.
        home = self.innermost.get(self.analysis.chains.block_of[op])
        is_settled = home is None or (home is not self.loop and self.loop.head in home)
        if not is_settled or not isinstance(op, Op) or op.opcode not in (*_SUMS, "shr", "div", "mul"):
            return inf
        first, *others = (self.of(source, depth) for source in op.sources)
        if op.opcode in _SUMS:
            return first + sum(others)
        amount = self.analysis.source_shapes(op)[1]
        if op.opcode == "div" and amount.is_uniform:
            return first / (amount.constant or _ASSUMED_STRIDE)
        if amount.constant is None:
            return inf
        if op.opcode == "shr":
            return first / 2.0 ** min(amount.constant, 64)
        return first * amount.constant / 2.0 ** (amount.interval.bits * ("hi" in op))


def _wrap(graph: Graph, region: _Region) -> None:
    """Lanes with another count wait at the new latch, so those that run work on copies of their registers."""
    before, *inside = region.blocks
    body = Block(before.ops[region.position :], before.successors, before.condition)
    head, latch = Block(), Block()
    writer, count = Writer(graph, head, body.ops[0].instruction), ir.Register(region.trip_count)
    count_type = graph.registers[region.trip_count]
    agreed = writer.compute(count_type, f"cuore_first.{bits_type(count_type)}", count)
    agrees = writer.compute("pred", f"setp.eq.{bits_type(count_type)}", count, agreed)
    copies = {name: graph.version(name) for name in region.private}
    for block in (body, *inside):
        rename_block(block, copies | {region.trip_count: agreed.name}, copies)
    body.ops[:0] = [graph.move(copy, name) for name, copy in copies.items()]
    head.condition, head.successors, latch.successors = agrees.name, [body, latch], [head]
    before.ops, before.condition, before.successors = before.ops[: region.position], None, [head]
    earlier, later = graph.blocks[: before.index + 1], graph.blocks[inside[-1].index + 1 :]
    graph.place([*earlier, head, body, *inside, latch, *later])
