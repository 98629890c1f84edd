"""Linearized control flow: where a warp's other lanes may be while a block runs.

A warp runs forward over the ordered blocks. Lanes that are due at a later block wait in its *pending* mask.
Each such block has an any-lane *guard*, which runs it if any lanes are pending and otherwise passes on to the
next guard. Sets of blocks are the bits of an integer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from cuore.simt.ir.cfg import SPLITS, Block, Graph


def members(blocks: int) -> Iterator[int]:
    while blocks:
        yield first(blocks)
        blocks &= blocks - 1


def first(blocks: int) -> int:
    return (blocks & -blocks).bit_length() - 1


class Linearization:
    """`during[b]` is where other lanes may be while block `b` runs, and `at_guard[b]` likewise at its guard.

    Two more bits stand for lanes that have `exited` or never existed, and for lanes `elsewhere`, which the
    executor has split off into another strand.
    """

    def __init__(self, graph: Graph, *, partial_warps: bool) -> None:
        self.graph = graph
        self.exited = 1 << len(graph.blocks)
        self.elsewhere = self.exited << 1
        self.during = [0] * len(graph.blocks)
        self.at_guard = [0] * len(graph.blocks)
        self.during[0] = self.exited * partial_warps

    def pending(self, others: int) -> int:
        return others & (self.exited - 1)

    def may_part(self, block: Block) -> bool:
        """Whether some of the warp's live lanes may be missing when the block starts."""
        return bool(self.during[block.index] & ~self.exited)

    def is_full(self, block: Block) -> bool:
        return not self.during[block.index]

    def bit(self, target: Block) -> int:
        """Lanes that go to a block with nothing left to do have as good as exited."""
        return self.exited if target.is_exit else 1 << target.index

    def goes_directly(self, block: Block, target: Block) -> bool:
        """Whether all of a block's lanes can go straight on to `target`, as no others are due before then."""
        return not target.is_exit and not self.during[block.index] & ((2 << target.index) - 1)

    def advance(self, diverges: Callable[[Block], bool], splits: Callable[[Block], bool]) -> bool:
        """Takes one pass over the blocks, and says whether it learnt of anything at a loop's head."""
        changed = False
        for block in self.graph.blocks:
            index = block.index
            if self.at_guard[index]:
                passed = self.at_guard[index] & ~(1 << index)
                self.during[index] |= passed
                self._reach_guard(passed)
            if block.starts_with(SPLITS) and (self.pending(self.during[index]) or splits(block)):
                self.during[index] |= self.elsewhere
                self._reach_guard(self.during[index])
            others = self.during[index]
            if not block.successors:
                self._reach_guard(others | self.exited)
            elif diverges(block):
                self._reach_guard(others | sum(set(map(self.bit, block.successors))))
            else:
                for target in block.successors:
                    if self.goes_directly(block, target):
                        changed |= target.index <= index and bool(others & ~self.during[target.index])
                        self.during[target.index] |= others
                    else:
                        self._reach_guard(others | self.bit(target))
        return changed

    def _reach_guard(self, others: int) -> None:
        if self.pending(others):
            self.at_guard[first(others)] |= others
