"""The loops of an ordered graph, in which each backward edge closes one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from cuore.simt.analysis.cache import cached_by, edges
from cuore.simt.ir.cfg import Block, Graph
from cuore.simt.ir.table import Op


@dataclass(eq=False)
class Loop:
    """Consecutive blocks, of which only the last jumps back. Irreducible flow also enters past the head."""

    blocks: Sequence[Block]
    parent: Loop | None
    depth: int
    is_innermost: bool = True

    def __contains__(self, block: object) -> bool:
        return isinstance(block, Block) and self.blocks[0].index <= block.index <= self.blocks[-1].index

    @property
    def head(self) -> Block:
        return self.blocks[0]

    @property
    def latch(self) -> Block:
        return self.blocks[-1]

    @cached_property
    def exits(self) -> set[Block]:
        """The blocks outside that it jumps to."""
        return {target for block in self.blocks for target in block.successors if target not in self}

    @property
    def exit_conditions(self) -> list[str]:
        return [b.condition for b in self.blocks if b.condition and not self.exits.isdisjoint(b.successors)]

    def ops(self) -> Iterator[Op]:
        return (op for block in self.blocks for op in block.ops)


@cached_by(edges)
def find_loops(graph: Graph) -> Sequence[Loop]:
    """In the order of their heads, so a loop comes before those inside it."""
    spans = [(t.index, b.index) for b in graph.blocks for t in b.successors if t.index <= b.index]
    loops: list[Loop] = []
    for head, latch in sorted(spans):
        parent = loops[-1] if loops else None
        while parent and graph.blocks[head] not in parent:
            parent = parent.parent
        if parent:
            parent.is_innermost = False
        loops.append(Loop(graph.blocks[head : latch + 1], parent, parent.depth + 1 if parent else 1))
    return loops


@cached_by(edges)
def find_innermost_loops(graph: Graph) -> Mapping[Block, Loop]:
    """For each block that is in a loop, the smallest such loop."""
    return {block: loop for loop in find_loops(graph) for block in loop.blocks}
