"""Puts a graph into pruned, loop-closed SSA form.

Phis go on the iterated dominance frontier of each register's definitions (Cytron et al.), wherever the
register is live. A loop's exits count as part of the frontier of every block in it, so a value leaves a loop
only through a phi. That tells the value which lanes take away, each at its own time, from the one that they
share inside.
"""

from __future__ import annotations

from collections.abc import Mapping

from cuore.simt.analysis.def_use import find_def_use
from cuore.simt.analysis.dominators import find_dominators, find_frontiers, find_predecessors
from cuore.simt.analysis.liveness import Liveness, find_liveness
from cuore.simt.analysis.loops import find_innermost_loops
from cuore.simt.ir.cfg import Block, Graph, Phi, Stage, renamed


def build_ssa(graph: Graph) -> None:
    """Needs ordered blocks. A register that may be read before it is written starts as zero."""
    live, entry, definitions = find_liveness(graph), graph.blocks[0], find_def_use(graph).definitions
    variables = {name for name, nodes in definitions.items() if len(nodes) > 1} | live[entry]
    entry.ops[:0] = [graph.move(name, 0) for name in sorted(live[entry])]
    joined = _place_phis(graph, live)
    variables.update(*joined.values())

    # Each block's versions start as those that its dominator ends with, and that block comes earlier.
    immediate, results = find_dominators(graph).immediate, dict[Block, dict[str, str]]()
    versions: dict[Block, dict[str, str]] = {}
    for block in graph.blocks:
        results[block] = {name: graph.version(name) for name in sorted(joined[block])}
        inherited = () if block is entry else (live[block] & variables) - joined[block]
        current = versions[block] = {name: versions[immediate[block]][name] for name in inherited}
        current.update(results[block])
        for position, op in enumerate(block.ops):
            written = {name: graph.version(name) for name in op.writes if name in variables}
            block.ops[position] = renamed(op, current, written)
            current.update(written)
        block.condition = current.get(block.condition or "", block.condition)
    for block, ways in find_predecessors(graph).items():
        block.phis = [
            Phi(result, {way: versions[way][name] for way in ways}) for name, result in results[block].items()
        ]
    graph.stage = Stage.SSA


def _place_phis(graph: Graph, live: Liveness) -> Mapping[Block, set[str]]:
    """The registers that need a phi in each block."""
    frontiers, loops = find_frontiers(graph), find_innermost_loops(graph)
    joined = {block: set[str]() for block in graph.blocks}
    news = {block: {name for op in block.ops for name in op.writes} for block in reversed(graph.blocks)}
    while news:
        block, names = news.popitem()
        for join in frontiers[block] | loops[block].exits if block in loops else frontiers[block]:
            if added := (names & live[join]) - joined[join]:
                joined[join] |= added
                news.setdefault(join, set()).update(added)
    return joined
