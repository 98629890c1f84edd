"""Checks that a graph is what its `Stage` promises. With `CUORE_VERIFY=1` it runs after every pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from cuore.simt.analysis.cache import cached_by, contents
from cuore.simt.analysis.def_use import find_def_use
from cuore.simt.analysis.dominators import find_dominators, find_predecessors
from cuore.simt.analysis.loops import find_innermost_loops, find_loops
from cuore.simt.ir.cfg import SUSPENDS, Block, Graph, Stage
from cuore.simt.ir.table import Trait


@cached_by(contents)
def find_flaws(graph: Graph) -> Sequence[str]:
    """Each check relies on those before it, so only the first that fails is reported."""
    checks = [_blocks, _ops]
    if graph.stage >= Stage.ORDERED:
        checks += [_order, _loops]
    if graph.stage is Stage.SSA:
        checks += [_single_definitions, _dominance]
    return next(filter(None, (list(check(graph)) for check in checks)), [])


def _blocks(graph: Graph) -> Iterator[str]:
    members = set(graph.blocks)
    for index, block in enumerate(graph.blocks):
        if block.index != index:
            yield f"{block} is at position {index}"
        if not members.issuperset(block.successors) or graph.blocks[0] in block.successors:
            yield f"{block} jumps to the entry, or out of the graph"
        if len(block.successors) not in ((2,) if block.condition else (0, 1)):
            yield f"{block} has {len(block.successors)} successors and the condition {block.condition}"
        if block.condition and graph.registers.get(block.condition) != "pred":
            yield f"the condition of {block} is not a predicate"
        if block.phis and graph.stage is not Stage.SSA:
            yield f"{block} has phis outside SSA form"


def _ops(graph: Graph) -> Iterator[str]:
    placed, late = Counter(graph.ops()), SUSPENDS | Trait.MACRO
    for block in graph.blocks:
        for position, op in enumerate(block.ops):
            if op.has(late if position else Trait.MACRO):
                yield f"{op.opcode} in {block} is a macro, or may suspend and does not start its block"
            if placed[op] > 1:
                yield f"{op.opcode} in {block} is one object in several places"
            for name in (*op.reads, *op.writes):
                if name not in graph.registers:
                    yield f"{name} in {block} is not declared"


def _order(graph: Graph) -> Iterator[str]:
    for block, ways in find_predecessors(graph).items():
        backward = [way for way in ways if way.index >= block.index]
        if block.index and len(backward) == len(ways):
            yield f"no earlier block jumps to {block}"
        if len(backward) > 1 or any(way.condition for way in backward):
            yield f"{backward} jump back to {block}, which only one latch may do, unconditionally"
        if len(set(ways)) < len(ways):
            yield f"both ways of a branch lead to {block}"


def _loops(graph: Graph) -> Iterator[str]:
    for loop in find_loops(graph):
        if loop.parent and loop.latch not in loop.parent:
            yield f"the loops at {loop.parent.head} and {loop.head} overlap"


def _single_definitions(graph: Graph) -> Iterator[str]:
    chains = find_def_use(graph)
    for name in {*chains.definitions, *chains.users, *chains.conditions}:
        if (count := len(chains.definitions[name])) != 1:
            yield f"{name} has {count} definitions"
    for block, ways in find_predecessors(graph).items():
        for phi in block.phis:
            if set(phi.incoming) != set(ways):
                yield f"the phi of {phi.result} names {list(phi.incoming)}, but {block} follows {ways}"
            if len({graph.registers[name] for name in (phi.result, *phi.reads)}) > 1:
                yield f"the phi of {phi.result} mixes types"


def _dominance(graph: Graph) -> Iterator[str]:
    """A phi reads its operand at the end of the block that it comes from."""
    chains, dominators, loops = find_def_use(graph), find_dominators(graph), find_innermost_loops(graph)

    def check(names: Sequence[str], block: Block, defined: set[str]) -> Iterator[str]:
        for name in names:
            if name in defined:
                continue
            home = chains.home(name)
            if home is block or not dominators.dominates(home, block):
                yield f"the definition of {name} does not dominate its use in {block}"
            elif home in loops and block not in loops[home]:
                yield f"{name} is used in {block}, outside its loop, without a phi"

    for block in graph.blocks:
        defined = {phi.result for phi in block.phis}
        for op in block.ops:
            yield from check(op.reads, block, defined)
            defined.update(op.writes)
        handed_on = [phi.incoming[block] for target in block.successors for phi in target.phis]
        yield from check([*handed_on, *filter(None, [block.condition])], block, defined)
