"""Replaces phis by variables, and by copies into them.

Phis whose live ranges do not overlap are coalesced into one variable. Any other value keeps its own register,
and is copied to the variables of the phis that read it. A variable's shape must cover all that is written to
it, and a write may have to be blended with other lanes' values, whereas the value itself is often far
simpler: a counter's first value is a constant. LLVM removes the copies that turn out to be plain.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cuore.simt.analysis.def_use import DefUse, find_def_use
from cuore.simt.analysis.dominators import find_predecessors
from cuore.simt.analysis.induction import find_counters, find_variants
from cuore.simt.analysis.loops import find_innermost_loops, find_loops
from cuore.simt.ir.cfg import Block, Graph, Phi, Stage, rename_block, renamed


@dataclass(eq=False, slots=True)
class _Variable:
    """Holds each of its `members` in turn. `live` has the starts and ends of blocks at which it is in use."""

    members: list[str]
    live: set[int]


def _start(block: Block) -> int:
    return 2 * block.index


def _end(block: Block) -> int:
    return 2 * block.index + 1


def leave_ssa(graph: Graph) -> None:
    """It may add blocks on edges, so the blocks must be ordered again."""
    chains = find_def_use(graph)
    variables = _coalesce(graph, dict(_find_live_ranges(graph, chains)))
    phis = [(block, phi) for block in graph.blocks for phi in block.phis]
    names = {variables[phi.result]: phi.result for _, phi in reversed(phis)}
    merged = {phi.result: names[variables[phi.result]] for _, phi in phis}

    # Each maps a variable to the register that is copied to it.
    in_blocks: defaultdict[Block, dict[str, str]] = defaultdict(dict)
    on_edges: defaultdict[tuple[Block, Block], dict[str, str]] = defaultdict(dict)
    for block, phi in phis:
        variable, target = variables[phi.result], merged[phi.result]
        for way, source in phi.incoming.items():
            value = merged.get(source, source)
            if variables[source] is variable:
                if source not in merged:
                    in_blocks[chains.home(source)][target] = source
            elif _end(way) not in variable.live:
                variable.live.add(_end(way))
                in_blocks[way][target] = value
            elif in_blocks[way].get(target) != value:
                on_edges[way, block][target] = value

    for block in graph.blocks:
        block.phis = []
        rename_block(block, merged, {})
    for block, copies in in_blocks.items():
        _insert_copies(graph, chains, block, copies)
    graph.place([*graph.blocks, *(_split_edge(graph, *edge, copies) for edge, copies in on_edges.items())])
    graph.stage = Stage.WRITTEN


def _find_live_ranges(graph: Graph, chains: DefUse) -> Iterator[tuple[str, set[int]]]:
    """Those of the phis, and of a copy of each other value that a phi reads, made at the end of its block."""
    uses: defaultdict[str, list[int]] = defaultdict(list)
    for block in graph.blocks:
        for phi in block.phis:
            users = (node for node in chains.users[phi.result] if not isinstance(node, Phi))
            uses[phi.result] += [_start(block), *(_start(chains.block_of[node]) for node in users)]
            for way, source in phi.incoming.items():
                uses[source].append(_end(way))
    earlier: list[list[int]] = []
    for block, ways in find_predecessors(graph).items():
        earlier += [list(map(_end, ways)), [_start(block)]]
        if block.condition and isinstance(chains.definition(block.condition), Phi):
            uses[block.condition].append(_end(block))
    for name, work in uses.items():
        live = {(_start if isinstance(chains.definition(name), Phi) else _end)(chains.home(name))}
        while work:
            if (point := work.pop()) not in live:
                live.add(point)
                work.extend(earlier[point])
        yield name, live


def _coalesce(graph: Graph, ranges: Mapping[str, set[int]]) -> dict[str, _Variable]:
    """Joins each phi with its operands where it can, in the deepest loops first."""
    chains, loops = find_def_use(graph), find_innermost_loops(graph)
    variables = {name: _Variable([name], live) for name, live in ranges.items()}
    # Lanes that leave a loop early keep their value of a counter, which makes that varying. Those that are
    # still in the loop agree on it, so the counter is kept apart from the phis at the exits.
    for loop in find_loops(graph):
        for counter in find_counters(chains, loop, find_variants(chains, loop)):
            variables[counter].live.update(map(_start, loop.exits))
    affinities = [
        (loops[way].depth if way in loops else 0, phi.result, source)
        for block in graph.blocks
        for phi in block.phis
        for way, source in phi.incoming.items()
    ]
    for _, *pair in sorted(affinities, key=lambda affinity: -affinity[0]):
        small, large = sorted((variables[name] for name in pair), key=lambda variable: len(variable.live))
        if small.live.isdisjoint(large.live):
            large.live |= small.live
            large.members += small.members
            variables.update(dict.fromkeys(small.members, large))
    return variables


def _insert_copies(graph: Graph, chains: DefUse, block: Block, copies: Mapping[str, str]) -> None:
    """Each comes as soon as its source is written and its target has been read for the last time."""
    written = {name: position for position, op in enumerate(block.ops) for name in op.writes}
    read = {name: position for position, op in enumerate(block.ops) for name in op.reads}
    following = {position: [op] for position, op in enumerate(block.ops)} or {-1: []}
    for target, source in copies.items():
        position = max(written.get(source, len(block.ops) - 1), read.get(target, -1))
        ops = following[position]
        is_only_use = len(chains.users[source]) == 1 and source not in chains.conditions
        if is_only_use and written.get(source) == position and ops[0].opcode == "mov":
            ops[0] = renamed(ops[0], {}, {source: target})
        else:
            ops.append(graph.move(target, source))
    block.ops = [op for ops in following.values() for op in ops]


def _split_edge(graph: Graph, way: Block, target: Block, copies: Mapping[str, str]) -> Block:
    """Every source is read before any variable is written, as phis may exchange their values."""
    saved = {name: graph.version(name) for name in copies}
    block = Block([graph.move(saved[name], source) for name, source in copies.items()], [target])
    block.ops += (graph.move(name, saved[name]) for name in copies)
    way.redirect(target, block)
    return block
