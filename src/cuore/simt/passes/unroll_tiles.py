"""Unrolls the loop over the steps of a register tile, so that `chain_outer_products` has some to chain.

The trip count need not be known. Each iteration first runs the loop's test ahead, and takes the unrolled body
if enough iterations are left, or else the original one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from cuore.ptx import ir
from cuore.simt.analysis.def_use import DefUse, Node, find_def_use
from cuore.simt.analysis.induction import THREAD_INDICES, derived_from
from cuore.simt.ir.cfg import Block, Graph, Writer, renamed
from cuore.simt.ir.table import Op, Trait
from cuore.simt.passes.chain_outer_products import is_large_tile
from cuore.simt.passes.sink_loads import can_sink
from cuore.simt.target import Target

_WANTED_STEPS = 4
_MOST_OPS = 400


def unroll_tiles(graph: Graph, target: Target) -> None:
    """Needs a simplified graph that is not in SSA form, so that the body's copies can share its registers."""
    loops = [block for block in graph.blocks if block.condition and block in block.successors]
    for body in loops if target.costly_spills else ():
        copies = min(_WANTED_STEPS // _count_steps(body.ops, target), _MOST_OPS // max(len(body.ops), 1))
        # Factors whose loads cannot follow the products would be spilt instead of the sums.
        if copies < 2 or not all(op.has(Trait.LANEWISE) or can_sink(op) for op in body.ops):
            continue
        chains = find_def_use(graph)
        tested = chains.dependencies([body.condition or ""], [body])
        test = find_test(chains, body)
        if any(_is_small(node, copies) for name in tested for node in chains.definitions[name]):
            continue
        if all(op.has(Trait.LANEWISE) for op in test) and not tested & derived_from(chains, THREAD_INDICES):
            unroll(graph, body, test, copies)


def _count_steps(ops: list[Op], target: Target) -> int:
    """How many terms each sum gets in an iteration. A loop that has no large tile counts as having enough."""
    products = [op for op in ops if op.opcode == "fma"]
    terms: Counter[ir.Operand] = Counter()
    for op in products:
        terms[op.results[0]] = terms.pop(op.sources[2], 0) + 1
    first_step = products[: len(terms)]
    return max(terms.values()) if is_large_tile(first_step, target) else _WANTED_STEPS


def _is_small(node: Node, limit: int) -> bool:
    """Whether it gives a remainder within `limit`. A loop that counts to one is too short to unroll."""
    match node:
        case Op(opcode="and" | "rem", sources=[_, ir.Integer(bound)]):
            return 0 <= bound <= limit
    return False


def find_test(chains: DefUse, body: Block) -> list[Op]:
    """The ops of a loop of one block that decide whether it goes on."""
    tested = chains.dependencies([body.condition or ""], [body])
    return [op for op in body.ops if not tested.isdisjoint(op.writes)]


def unroll(graph: Graph, body: Block, test: list[Op], copies: int, private: Collection[str] = ()) -> None:
    """`body` jumps to itself, and its `test` has no effects. Each copy gets its own `private` registers."""
    writer, goes_on = Writer(graph), body.successors[0] is body
    head = writer.block
    for block in graph.blocks:
        block.redirect(body, head)
    ahead: dict[str, str] = {}
    enough = writer.compute("pred", "mov.pred", 1)
    for _ in range(copies - 1):
        for op in test:
            results = {name: graph.version(name) for name in op.writes}
            head.ops.append(replace(renamed(op, ahead, results)))
            ahead |= results
        condition = ahead.get(body.condition or "", body.condition or "")
        enough = writer.compute("pred", "and.pred", enough, ir.Register(condition, negated=not goes_on))
    writer.start(Block([], [*body.successors], body.condition))
    for _ in range(copies):
        own = {name: graph.version(name) for name in sorted(private)}
        writer.block.ops += (replace(renamed(op, own, own)) for op in body.ops)
    head.condition, head.successors = enough.name, [writer.block, body]
