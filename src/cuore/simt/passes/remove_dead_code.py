"""Removes instructions and phis whose results nothing needs, and turns unused results into sinks."""

from __future__ import annotations

from dataclasses import replace

from cuore.ptx import ir
from cuore.simt.analysis.def_use import find_def_use
from cuore.simt.ir.cfg import Graph
from cuore.simt.ir.table import Op, Trait


def remove_dead_code(graph: Graph) -> None:
    effects = {op for op in graph.ops() if not op.has(Trait.REMOVABLE)}
    chains = find_def_use(graph)
    needed = chains.dependencies([*chains.conditions, *(name for op in effects for name in op.reads)])
    for block in graph.blocks:
        block.phis = [phi for phi in block.phis if phi.result in needed]
        kept = (op for op in block.ops if op in effects or not needed.isdisjoint(op.writes))
        block.ops = [_without_unused_results(op, needed) for op in kept]


def _without_unused_results(op: Op, needed: set[str]) -> Op:
    if needed.issuperset(op.writes):
        return op
    results = (r if isinstance(r, ir.Register) and r.name in needed else ir.Sink() for r in op.results)
    return replace(op, results=tuple(results))
