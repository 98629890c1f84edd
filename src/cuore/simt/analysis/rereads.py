"""Finds loops that gather the same data in every iteration, as one over clusters does a thread's point."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cuore.simt.abi import AccessKind, Space
from cuore.simt.analysis.dominators import find_dominators
from cuore.simt.analysis.loops import Loop, find_loops
from cuore.simt.analysis.shapes.analysis import ShapeAnalysis
from cuore.simt.ir.table import Op, Trait

FAR_SPACES = (Space.GLOBAL, Space.GENERIC)


class Rereads(NamedTuple):
    """The loop has only arithmetic and plain accesses, so it need see no other thread's stores.

    `registers` are those of the addresses that seem to repeat, each with the parameter that it derives from.
    Nothing may rely on either without a test.
    """

    loop: Loop
    registers: dict[str, int | None]
    has_stores: bool


def find_rereads(
    analysis: ShapeAnalysis, is_gathered: Callable[[Op], bool], parameter_of: Callable[[str], int | None]
) -> Iterator[Rereads]:
    """No two of the loops overlap."""
    end = -1
    for loop in find_loops(analysis.graph):
        if loop.head.index <= end or not all(map(_is_plain, loop.ops())):
            continue
        accesses = [op for op in loop.ops() if op.memory and op.memory.space in FAR_SPACES]
        loads = [op for op in accesses if op.writes and op.reads and "global" in op and is_gathered(op)]
        dominators = find_dominators(analysis.graph) if loads else None
        if not dominators or not all(dominators.dominates(loop.head, block) for block in loop.blocks):
            continue
        carried = analysis.live[loop.head].intersection(name for op in loop.ops() for name in op.writes)
        changing = analysis.chains.dependents(carried, loop)
        stores = [op for op in accesses if op.accesses(AccessKind.STORE)]
        overwritten = {parameter_of(op.reads[0]) for op in stores if op.reads} - {None}
        sources = {op.reads[0]: parameter_of(op.reads[0]) for op in loads if op.reads[0] not in changing}
        if registers := {name: source for name, source in sources.items() if source not in overwritten}:
            end = loop.latch.index
            yield Rereads(loop, registers, bool(stores))


def _is_plain(op: Op) -> bool:
    memory = op.accesses(AccessKind.LOAD, AccessKind.STORE)
    return not memory.is_ordered if memory else op.has(Trait.LANEWISE)
