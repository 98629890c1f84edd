"""Finds the loops in which a thread may be waiting for another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain

from cuore.simt.abi import AccessKind, Space
from cuore.simt.analysis.def_use import DefUse, find_def_use
from cuore.simt.analysis.loops import Loop, find_loops
from cuore.simt.ir.cfg import Graph, make_op
from cuore.simt.ir.table import Op, Trait

# A warp yields once the iterations of its spin loops have cost this much. A compare-and-swap loop that all
# 32 lanes contend in makes progress in each iteration, and ends within the budget.
SPIN_BUDGET = 64
_SHARED = {Space.SHARED, Space.SHARED_CLUSTER}


def find_spin_loops(graph: Graph) -> Mapping[Loop, Op]:
    """Those whose course may depend on what they poll, each with its first poll."""
    found = {}
    for loop in find_loops(graph):
        ops = list(loop.ops())
        fenced = any(op.opcode in ("membar", "fence", "nanosleep") or "warp" in op for op in ops)
        polls = [op for op in ops if op.writes and _polls(op, fenced=fenced)]
        if polls and _steers(find_def_use(graph), loop, polls):
            found[loop] = polls[0]
    return found


def find_unchanging_loops(graph: Graph) -> Mapping[Loop, Op]:
    """Those that take the same course in each iteration unless another thread writes, each with an op of it.

    The compiler hoists a plain load out of such a loop, which may leave it with no op and no exit. The op is
    then one from just before. Needs SSA form.
    """
    found, chains = {}, find_def_use(graph)
    for loop in find_loops(graph):
        steering = chains.dependencies((block.condition for block in loop.blocks if block.condition), loop)
        if any(phi.result in steering for phi in loop.head.phis):
            continue
        ops = list(loop.ops())
        if not loop.exits or not any(op.accesses(AccessKind.STORE) for op in ops):
            earlier = (
                op for block in reversed(graph.blocks[: loop.head.index]) for op in reversed(block.ops)
            )
            loads = (op for op in chain(ops, earlier) if op.accesses(AccessKind.LOAD))
            found[loop] = next(loads, None) or next(graph.ops(), make_op("cuore_yield", 1))
    return found


def waits_on_memory(graph: Graph) -> bool:
    """Whether the kernel may have a lock or a flag, other than an mbarrier."""
    spins = any(block.starts_with(Trait.YIELDS) for block in graph.blocks)
    return spins and any(op.memory and op.results and _polls(op) for op in graph.ops())


def _polls(op: Op, *, fenced: bool = False) -> bool:
    """Whether it may read what another thread has just written. After a fence, even a plain load does."""
    if load := op.accesses(AccessKind.LOAD):
        return load.is_ordered or (fenced and load.space is not Space.LOCAL and not load.is_read_only)
    return op.has(Trait.POLLS)


def _steers(chains: DefUse, loop: Loop, polls: Sequence[Op]) -> bool:
    """Whether what was polled can reach a branch of the loop, through registers, memory or other threads."""
    impure = [op for op in loop.ops() if not op.has(Trait.LANEWISE)]
    polled = chains.dependents((name for op in polls for name in op.writes), loop)
    if any(block.condition in polled for block in loop.blocks):
        return True
    leaks = [op for op in impure if not op.has(Trait.REMOVABLE) and not polled.isdisjoint(op.reads)]
    # Across a barrier, another warp can pass the value on in any way, so whatever is read may follow from it.
    has_barrier = any(op.has(Trait.BLOCKS) for op in impure)
    readers = (op for op in impure if any(has_barrier or _may_see(op, leak) for leak in leaks))
    seen = chains.dependents((name for op in readers if not _is_constant(op) for name in op.writes), loop)
    # Appending to a list in global memory, by an atomic counter, is common in loops that never wait.
    appends = not has_barrier and all(op.memory and op.memory.space is Space.GLOBAL for op in leaks)
    return not seen.isdisjoint(loop.exit_conditions if appends else (b.condition for b in loop.blocks))


def _is_constant(op: Op) -> bool:
    return bool(op.memory and op.memory.is_read_only)


def _may_see(reader: Op, writer: Op) -> bool:
    if not reader.memory or not writer.memory:
        return not writer.has(Trait.COLLECTIVE)  # which hands values on only through its results
    spaces = {reader.memory.space, writer.memory.space}
    return len(spaces) == 1 or Space.GENERIC in spaces or spaces == _SHARED
