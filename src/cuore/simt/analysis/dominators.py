"""Predecessors, dominators and dominance frontiers.

The algorithms are those of Cooper, Harvey and Kennedy, "A Simple, Fast Dominance Algorithm".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from cuore.simt.analysis.cache import cached_by, edges
from cuore.simt.ir.cfg import Block, Graph


@cached_by(edges)
def find_predecessors(graph: Graph) -> Mapping[Block, Sequence[Block]]:
    predecessors: dict[Block, list[Block]] = {block: [] for block in graph.blocks}
    for block in graph.blocks:
        for target in block.successors:
            predecessors[target].append(block)
    return predecessors


class Dominators:
    """`immediate` holds the nearest strict dominator of each block but the entry. It always comes earlier."""

    def __init__(self, graph: Graph) -> None:
        entry, *others = graph.blocks
        predecessors, changed = find_predecessors(graph), True
        self.immediate: dict[Block, Block] = {}
        while changed:
            changed = False
            for block in others:
                nearest, *rest = (way for way in predecessors[block] if way is entry or way in self.immediate)
                for way in rest:
                    nearest = self._common(nearest, way)
                changed |= self.immediate.get(block) is not nearest
                self.immediate[block] = nearest
        # Numbers the tree in preorder, so that the blocks which one dominates are a range.
        sizes = dict.fromkeys(graph.blocks, 1)
        for block in reversed(others):
            sizes[self.immediate[block]] += sizes[block]
        self._subtrees, taken = {entry: range(sizes[entry])}, dict.fromkeys(graph.blocks, 1)
        for block in others:
            parent = self.immediate[block]
            start = self._subtrees[parent].start + taken[parent]
            self._subtrees[block] = range(start, start + sizes[block])
            taken[parent] += sizes[block]

    def dominates(self, earlier: Block, later: Block) -> bool:
        """Whether every path to `later` passes through `earlier`. A block dominates itself."""
        return self._subtrees[later].start in self._subtrees[earlier]

    def _common(self, a: Block, b: Block) -> Block:
        while a is not b:
            a, b = (self.immediate[a], b) if a.index > b.index else (a, self.immediate[b])
        return a


@cached_by(edges)
def find_dominators(graph: Graph) -> Dominators:
    """Needs ordered blocks."""
    return Dominators(graph)


@cached_by(edges)
def find_frontiers(graph: Graph) -> Mapping[Block, set[Block]]:
    """For each block, the joins at which its dominance ends."""
    immediate, frontiers = find_dominators(graph).immediate, {block: set[Block]() for block in graph.blocks}
    for join, ways in find_predecessors(graph).items():
        for way in ways:
            block = way
            while block is not immediate[join] and join not in frontiers[block]:
                frontiers[block].add(join)
                block = immediate[block]
    return frontiers
