"""Where the masks of pending lanes are kept, so that LLVM's time stays in step with the number of branches.

Its work for each variable grows with the blocks of the whole function, so masks that are never in use
together share one. Its work for each block grows with the values that are live there, so where branches nest
deeply, the further masks stay in memory.
"""

from __future__ import annotations

import heapq

from cuore.simt.analysis.shapes.linearization import Linearization, members
from cuore.simt.llvm.builder import Alloca, Builder

_MOST_IN_REGISTERS = 16


def place_masks(builder: Builder, linear: Linearization) -> dict[int, Alloca]:
    """For each block that has a guard, by its index."""
    homes: list[Alloca] = []
    masks: dict[int, Alloca] = {}
    free: list[int] = []
    taken: list[tuple[int, int]] = []
    for start, end, index in sorted(_find_spans(linear)):
        while taken and taken[0][0] < start:
            heapq.heappush(free, heapq.heappop(taken)[1])
        if not free:
            free.append(len(homes))
            homes.append(builder.alloca("i32", in_memory=len(homes) >= _MOST_IN_REGISTERS))
        number = heapq.heappop(free)
        masks[index] = homes[number]
        heapq.heappush(taken, (end, number))
    return masks


def _find_spans(linear: Linearization) -> list[tuple[int, int, int]]:
    """The first and the last block at which each mask may hold lanes, and the mask's own block."""
    touched = [
        linear.pending(
            linear.during[block.index]
            | linear.at_guard[block.index]
            | sum({1 << target.index for target in block.successors})
        )
        for block in linear.graph.blocks
    ]
    starts, ends, seen = dict[int, int](), dict[int, int](), 0
    for place, masks in enumerate(touched):
        starts |= dict.fromkeys(members(masks & ~seen), place)
        seen |= masks
    for place, masks in reversed(list(enumerate(touched))):
        ends |= dict.fromkeys(members(masks & seen), place)
        seen &= ~masks
    return [(starts[index], ends[index], index) for index, waiting in enumerate(linear.at_guard) if waiting]
