"""Tells the volatile loads that wait for a flag from those that read data."""

from __future__ import annotations

from cuore.simt.abi import AccessKind, Space
from cuore.simt.analysis.def_use import find_def_use
from cuore.simt.analysis.loops import find_innermost_loops
from cuore.simt.ir.cfg import Graph
from cuore.simt.ir.table import Op, Trait


def find_awaited_loads(graph: Graph) -> set[Op]:
    """The ordered loads on which the end of a spin loop may depend."""
    awaited, chains = set[Op](), find_def_use(graph)
    for loop in {
        loop for block, loop in find_innermost_loops(graph).items() if block.starts_with(Trait.YIELDS)
    }:
        steering = chains.dependencies(loop.exit_conditions, loop)
        deciding = [op for op in loop.ops() if not steering.isdisjoint(op.writes)]
        # A value can also get there through memory, or by a branch that sets a variable to a constant.
        is_indirect = any(
            _reads_plainly(op) or (not op.reads and len(chains.definitions[op.writes[0]]) > 1)
            for op in deciding
        )
        for op in loop.ops() if is_indirect else deciding:
            if (load := op.accesses(AccessKind.LOAD)) and load.is_ordered:
                awaited.add(op)
    return awaited


def _reads_plainly(op: Op) -> bool:
    load = op.accesses(AccessKind.LOAD)
    return load is not None and not load.is_ordered and load.space not in (Space.PARAM, Space.CONST)
