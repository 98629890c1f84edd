"""Finds loops that gather the same data in every iteration, as one over clusters does a thread's point."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from cuore.simt.abi import AccessKind, Space
from cuore.simt.analysis.dominators import find_dominators
from cuore.simt.analysis.induction import derived_from
from cuore.simt.analysis.loops import Loop, find_loops
from cuore.simt.analysis.shapes.analysis import ShapeAnalysis
from cuore.simt.ir.cfg import Block
from cuore.simt.ir.table import Op, Trait

FAR_SPACES = (Space.GLOBAL, Space.GENERIC)


class Rereads(NamedTuple):
    """The loop has only arithmetic and plain accesses, so it need see no other thread's stores.

    `registers` are those of the addresses that seem to repeat, each with the parameter that it derives from.
    Nothing may rely on either without a test.
    """

    blocks: Sequence[Block]
    loop: Loop | None  # None for that over the rows of a tile, whose body is the whole kernel
    registers: dict[str, int | None]
    has_stores: bool


def find_rereads(
    analysis: ShapeAnalysis,
    is_gathered: Callable[[Op], bool],
    parameter_of: Callable[[str], int | None],
    row_indices: Collection[str] = (),
) -> Iterator[Rereads]:
    """No two overlap. With `row_indices`, the kernel is itself in a loop over those special registers."""
    graph, chains = analysis.graph, analysis.chains

    def examine(blocks: Sequence[Block], loop: Loop | None) -> Rereads | None:
        ops = [op for block in blocks for op in block.ops]
        if not all(map(_is_plain, ops)):
            return None
        accesses = [op for op in ops if op.memory and op.memory.space in FAR_SPACES]
        loads = [op for op in accesses if op.writes and op.reads and "global" in op and is_gathered(op)]
        if not loads:
            return None
        dominators = find_dominators(graph)
        if not all(dominators.dominates(blocks[0], block) for block in blocks):
            return None
        carried = analysis.live[blocks[0]].intersection(name for op in ops for name in op.writes)
        changing = chains.dependents(carried, loop) if loop else derived_from(chains, row_indices)
        stores = [op for op in accesses if op.accesses(AccessKind.STORE)]
        overwritten = {parameter_of(op.reads[0]) for op in stores if op.reads} - {None}
        sources = {op.reads[0]: parameter_of(op.reads[0]) for op in loads if op.reads[0] not in changing}
        registers = {name: source for name, source in sources.items() if source not in overwritten}
        return Rereads(blocks, loop, registers, bool(stores)) if registers else None

    if row_indices and (found := examine(graph.blocks, None)):
        yield found
        return
    end = -1
    for loop in find_loops(graph):
        if loop.head.index > end and (found := examine(loop.blocks, loop)):
            end = loop.latch.index
            yield found


def _is_plain(op: Op) -> bool:
    memory = op.accesses(AccessKind.LOAD, AccessKind.STORE)
    return not memory.is_ordered if memory else op.has(Trait.LANEWISE)
