"""Copies a region of the graph into a *waterfall loop*, which takes a few of the lanes in each iteration.

The graph must be ordered and not in SSA form. It stays ordered, but `order_blocks` would undo the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from cuore.simt.abi import AccessKind
from cuore.simt.analysis.dominators import find_predecessors
from cuore.simt.analysis.loops import find_innermost_loops
from cuore.simt.analysis.shapes.analysis import ShapeAnalysis
from cuore.simt.ir.cfg import Block, Graph, rename_block
from cuore.simt.ir.table import Op, Trait

Region = Mapping[Block, range]
"""The positions of the ops that belong to it in each block. It starts with its first."""


def ops_in(region: Region) -> Iterator[Op]:
    return (block.ops[at] for block, positions in region.items() for at in positions)


def written_in(region: Region) -> set[str]:
    return {name for op in ops_in(region) for name in op.writes}


def is_solitary(op: Op) -> bool:
    """Whether it needs no other lane."""
    memory = op.accesses(AccessKind.LOAD, AccessKind.STORE, AccessKind.ATOMIC)
    return memory.kind is AccessKind.ATOMIC or not memory.is_ordered if memory else op.has(Trait.LANEWISE)


def grow_region(
    graph: Graph, entry: Block, start: int, most_ops: int, may_join: Callable[[Block], bool] = lambda _: False
) -> dict[Block, range]:
    """The solitary blocks and whole loops that follow, with other ways in only from blocks that `may_join`.

    It is empty if there are more than `most_ops`.
    """
    ways, loops = find_predecessors(graph), find_innermost_loops(graph)
    around, size = loops.get(entry), len(entry.ops) - start
    if not all(map(is_solitary, entry.ops[start:])):
        return {}
    region, reached = {entry: range(start, len(entry.ops))}, set(entry.successors)
    while reached:
        reached.remove(block := min(reached, key=lambda each: each.index))
        loop = loops.get(block)
        if loop is around:
            part = [] if block.is_exit or (around and block is around.latch) else [block]
        else:
            part = list(loop.blocks) if loop and block is loop.head and loop.parent is around else []
        is_closed = all(way in region or way in part or may_join(way) for each in part for way in ways[each])
        if is_closed and all(is_solitary(op) for each in part for op in each.ops):
            region |= {each: range(len(each.ops)) for each in part}
            reached |= {target for each in part for target in each.successors if target not in region}
            if (size := size + sum(len(each.ops) for each in part)) > most_ops:
                return {}
    return dict(sorted(region.items(), key=lambda item: item[0].index))


def live_before(analysis: ShapeAnalysis, block: Block, position: int) -> set[str]:
    live = set(filter(None, [block.condition])).union(*(analysis.live[each] for each in block.successors))
    for op in reversed(block.ops[position:]):
        live = live.difference(op.writes).union(op.reads)
    return live


def _live_at_exits(analysis: ShapeAnalysis, region: Region) -> dict[Block, set[str]]:
    """By the block outside, or else by the block inside whose last ops are left out."""
    cut = {block: at.stop for block, at in region.items() if at.stop < len(block.ops)}
    outside = (
        each for block in region if block not in cut for each in block.successors if each not in region
    )
    live = {block: live_before(analysis, block, position) for block, position in cut.items()}
    return live | {block: set(analysis.live[block]) for block in outside}


def keeps_shapes(analysis: ShapeAnalysis, region: Region) -> bool:
    """Whether all that it hands on is varying already, as it will be after a waterfall."""
    escaping = written_in(region).intersection(set().union(*_live_at_exits(analysis, region).values()))
    return all(analysis.shapes[name].is_varying for name in escaping)


class Copy(NamedTuple):
    """The caller fills in the loop's `choice` of lanes, and the `way_in`, which sets the `own` registers."""

    choice: Block
    way_in: Block
    blocks: list[Block]
    own: Mapping[str, str]


def copy_region(
    analysis: ShapeAnalysis, region: Region, inputs: Iterable[str] = (), replaced: Mapping[Op, Op] = {}
) -> tuple[Copy, dict[Block, Block]]:
    """Where the region ends within a block, the rest becomes a new one, which the caller must place."""
    graph, written, exits = analysis.graph, written_in(region), _live_at_exits(analysis, region)
    own = {name: graph.version(name) for name in sorted(written.union(inputs))}
    copies = {
        block: Block([replaced.get(op) or replace(op) for op in ops_in({block: at})], [], block.condition)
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
    way_in, others = Block(successors=[copies[next(iter(region))]]), Block()
    choice = Block(successors=[way_in, others])
    others.successors = [choice]
    return Copy(choice, way_in, [choice, way_in, *copies.values(), *ways_out.values(), others], own), tails


def divert(block: Block, position: int, test: Block, copy: Copy) -> Block:
    """At `position`, lanes for which `test` holds go to the copy. Gives the block for the others."""
    rest = Block(block.ops[position:], block.successors, block.condition)
    block.ops, block.successors, block.condition = (
        block.ops[:position] + test.ops,
        [copy.choice, rest],
        test.condition,
    )
    return rest


def place_after(graph: Graph, followers: Mapping[Block, Iterable[Block]]) -> None:
    graph.place([each for block in graph.blocks for each in (block, *followers.get(block, ()))])
