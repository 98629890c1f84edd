"""Keeps addresses structured where a flat index is split into a row and a column, as `i / w` and `i % w`.

Both are varying, since a warp may straddle rows. So a *waterfall loop* takes the lanes of one row at a time
through a copy of the code that follows, in which the row is uniform. Short rows keep the original code.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce

from cuore.ptx import ir
from cuore.simt.abi import AccessKind, Space
from cuore.simt.analysis.dominators import find_predecessors
from cuore.simt.analysis.loops import find_innermost_loops, find_loops
from cuore.simt.analysis.shapes.analysis import ShapeAnalysis
from cuore.simt.analysis.shapes.speculation import speculate_shapes
from cuore.simt.ir.cfg import Block, Graph, Writer, rename_block, renamed
from cuore.simt.ir.table import Op, Trait
from cuore.simt.llvm.builder import WARP

_MOST_OPS, _MOST_TRIES, _DEEPEST_DIVISOR = 400, 4, 4
# In vector instructions: an access with a pattern, and one without.
_ACCESS, _GATHER, _ITERATIONS = 4, 24, 8
_LEAST_GAIN, _SHORTEST_ROW = 1.5, 8

_Region = Mapping[Block, range]  # the positions of each block's ops that belong to it


def regroup_quotients(graph: Graph, analysis: ShapeAnalysis) -> None:
    """Needs ordered blocks that are not in SSA form, and their shapes. It must not be ordered again."""
    splits = [op for op in graph.ops() if _splits_index(analysis, op)]
    for first in splits[:_MOST_TRIES]:
        alike = [op for op in splits if op.sources[0] == first.sources[0] and op.type == first.type]
        dependents = analysis.chains.dependents(name for op in alike for name in op.writes)
        region = _find_region(analysis, first, dependents)
        if region and (gain := _estimate_gain(analysis, region, dependents)) >= _LEAST_GAIN:
            shortest = min(max(int(WARP / (gain - 1)), _SHORTEST_ROW), WARP)
            _add_waterfall(analysis, region, [op for op in _ops(region) if op in alike], shortest)
            return


def _splits_index(analysis: ShapeAnalysis, op: Op) -> bool:
    if op.opcode not in ("div", "rem") or op.type not in ("s32", "u32", "s64", "u64") or len(op.reads) != 2:
        return False
    index, divisor = analysis.source_shapes(op)
    is_flat = len(index.groups) == 1 and index.offsets == tuple(range(WARP))
    widths = {analysis.shapes[name].interval.bits for name in (*op.reads, *op.writes)}
    return (
        is_flat
        and divisor.is_uniform
        and divisor.interval.bounds(signed=True)[1] >= WARP
        and len(widths) == 1
    )


def _ops(region: _Region) -> Iterator[Op]:
    return (block.ops[at] for block, positions in region.items() for at in positions)


def _is_solitary(op: Op) -> bool:
    """Whether it needs no other lane."""
    memory = op.accesses(AccessKind.LOAD, AccessKind.STORE, AccessKind.ATOMIC)
    return memory.kind is AccessKind.ATOMIC or not memory.is_ordered if memory else op.has(Trait.LANEWISE)


def _find_region(analysis: ShapeAnalysis, first: Op, dependents: set[str]) -> _Region:
    """The blocks and whole loops from `first` to the last use of its `dependents`, with no other way in."""
    graph, entry = analysis.graph, analysis.chains.block_of[first]
    ways, loops = find_predecessors(graph), find_innermost_loops(graph)
    around, heads = loops.get(entry), {loop.head: loop for loop in find_loops(graph)}
    start = entry.ops.index(first)
    if not all(map(_is_solitary, entry.ops[start:])):
        return {}
    blocks = {entry: range(start, len(entry.ops))}
    for block in graph.blocks[entry.index + 1 : around.latch.index if around else None]:
        part = heads[block].blocks if block in heads else [block]
        is_closed = all(way in blocks or way in part for each in part for way in ways[each])
        is_level = (heads[block].parent if block in heads else loops.get(block)) is around
        if is_level and is_closed and all(_is_solitary(op) for each in part for op in each.ops):
            blocks |= {each: range(len(each.ops)) for each in part}
    for block, positions in reversed(list(blocks.items())):
        ends_kernel = block.ops and all(each.is_exit for each in block.successors)
        if blocks.keys().isdisjoint(block.successors) and not ends_kernel:
            if uses := [at for at in positions if not dependents.isdisjoint(block.ops[at].reads)]:
                blocks[block] = range(positions.start, uses[-1] + 1)
            else:
                del blocks[block]
    written = {name for op in _ops(blocks) for name in op.writes}
    escaping = set().union(*_live_at_exits(analysis, blocks).values()) & written
    is_harmless = first.reads[0] not in written and all(analysis.shapes[name].is_varying for name in escaping)
    is_short = sum(map(len, blocks.values())) <= _MOST_OPS
    return (
        blocks if is_harmless and is_short and _recipe(analysis, first.reads[1], written) is not None else {}
    )


def _live_before(analysis: ShapeAnalysis, block: Block, position: int) -> set[str]:
    live = set(filter(None, [block.condition])).union(*(analysis.live[each] for each in block.successors))
    for op in reversed(block.ops[position:]):
        live = live.difference(op.writes).union(op.reads)
    return live


def _live_at_exits(analysis: ShapeAnalysis, region: _Region) -> dict[Block, set[str]]:
    """By the block outside, or else by the block inside whose last ops are left out."""
    cut = {block: at.stop for block, at in region.items() if at.stop < len(block.ops)}
    outside = (
        each for block in region if block not in cut for each in block.successors if each not in region
    )
    live = {block: _live_before(analysis, block, position) for block, position in cut.items()}
    return live | {block: set(analysis.live[block]) for block in outside}


def _recipe(
    analysis: ShapeAnalysis, name: str, written: set[str], depth: int = _DEEPEST_DIVISOR
) -> list[Op] | None:
    """The ops that give a register its value ahead of the region that has `written` these, if any can."""
    if name not in written:
        return []
    op, *others = analysis.chains.definitions[name]
    if (
        others
        or not depth
        or not isinstance(op, Op)
        or not all(isinstance(s, ir.Register | ir.Integer | ir.Address) for s in op.sources)
    ):
        return None
    if not (op.memory.space is Space.PARAM and not op.reads if op.memory else op.has(Trait.LANEWISE)):
        return None
    parts = [_recipe(analysis, each, written, depth - 1) for each in op.reads]
    return None if None in parts else [*(each for part in parts for each in part or ()), op]


def _estimate_gain(analysis: ShapeAnalysis, region: _Region, dependents: set[str]) -> float:
    """How many times as long the region takes where a warp straddles rows, as where it does not."""
    likely, loops = speculate_shapes(analysis), find_innermost_loops(analysis.graph)
    straddling = together = 1
    for block, positions in region.items():
        weight = _ITERATIONS ** loops[block].depth if block in loops else 1
        for op in block.ops[positions.start : positions.stop]:
            name = op.reads[0] if op.memory and op.reads else next(iter(op.writes), None)
            if name is None:
                continue
            before, after = analysis.shapes[name], (likely if name in dependents else analysis.shapes)[name]
            costs = [
                (_GATHER if each.is_varying else _ACCESS * (not each.is_uniform))
                if op.memory
                else each.is_varying
                for each in (before, after)
            ]
            straddling, together = straddling + weight * costs[0], together + weight * costs[1]
    return straddling / together


def _add_waterfall(analysis: ShapeAnalysis, region: _Region, splits: list[Op], shortest: int) -> None:
    graph, entry = analysis.graph, next(iter(region))
    start, exits = region[entry].start, _live_at_exits(analysis, region)
    written = {name for op in _ops(region) for name in op.writes}
    own = {name: graph.version(name) for name in sorted(written)}
    inputs = [graph.move(own[name], name) for name in sorted(_live_before(analysis, entry, start) & written)]
    choice, others, head = Block(), Block(), Block(entry.ops[:start])
    replaced = _choose_row(analysis, splits, written, head, choice, shortest)

    copies = {
        block: Block(
            [replaced.get(op) or replace(op) for op in block.ops[at.start : at.stop]], [], block.condition
        )
        for block, at in region.items()
    }
    tails = {
        block: Block(block.ops[at.stop :], block.successors, block.condition)
        for block, at in region.items()
        if block in exits
    }
    ways_out = {
        block: Block(
            [graph.move(name, own[name]) for name in sorted(live & written)], [tails.get(block, block)]
        )
        for block, live in exits.items()
    }
    for block, copy in copies.items():
        if block in tails:
            copy.successors, copy.condition = [ways_out[block]], None
            block.ops, block.successors, block.condition = (
                block.ops[: region[block].stop],
                [tails[block]],
                None,
            )
        else:
            copy.successors = [(ways_out | copies)[target] for target in block.successors]
        rename_block(copy, own, own)
    copies[entry].ops[:0] = inputs
    original = Block(entry.ops[start:], entry.successors, entry.condition)
    entry.ops, entry.successors, entry.condition = head.ops, [choice, original], head.condition
    choice.successors, others.successors = [copies[entry], others], [choice]

    blocks = []
    for block in graph.blocks:
        blocks.append(block)
        if block is entry:
            blocks += choice, *copies.values(), *ways_out.values(), others, original
        if block in tails:
            blocks.append(tails[block])
    graph.place(blocks)
    graph.short_rows |= {name for op in replaced for name in op.writes}


def _choose_row(
    analysis: ShapeAnalysis, splits: list[Op], written: set[str], head: Block, choice: Block, shortest: int
) -> dict[Op, Op]:
    """Has `head` test for long rows, and `choice` for the first lane's. Gives each split's replacement."""
    graph, index, bits = analysis.graph, splits[0].sources[0], splits[0].type[1:]
    before, inside = (Writer(graph, block, splits[0].instruction) for block in (head, choice))
    # While both are below the sign bit, a signed division is an unsigned one, and no row wraps around.
    is_long = [before.compute("pred", f"setp.ge.s{bits}", index, 0)]
    first = inside.compute(f"b{bits}", f"cuore_first.b{bits}", index)
    is_same, results, replaced = [], dict[str, dict[str, ir.Register]](), {}
    for op in splits:
        if (name := op.reads[1]) not in results:
            if (recipe := _recipe(analysis, name, written)) is None:
                continue
            early = {each: graph.version(each) for step in recipe for each in step.writes}
            head.ops += (replace(renamed(step, early, early)) for step in dict.fromkeys(recipe))
            divisor = ir.Register(early.get(name, name))
            is_long.append(before.compute("pred", f"setp.ge.s{bits}", divisor, shortest))
            row = inside.compute(f"b{bits}", f"div.u{bits}", first, divisor)
            floor = inside.compute(f"b{bits}", f"mul.lo.u{bits}", row, divisor)
            column = inside.compute(f"b{bits}", f"sub.u{bits}", index, floor)
            is_same.append(inside.compute("pred", f"setp.lt.u{bits}", column, divisor))
            results[name] = {"div": row, "rem": column}
        replaced[op] = graph.move(op.writes[0], results[name][op.opcode].name)
    for writer, tests in ((before, is_long), (inside, is_same)):
        writer.block.condition = reduce(partial(writer.compute, "pred", "and.pred"), tests).name
    return replaced
