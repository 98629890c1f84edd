"""SSA form and the analyses under it, on random control flow, much of it irreducible."""

import random

import pytest

from cuore.ptx.ir import Integer, Register
from cuore.simt import instructions  # noqa: F401 (importing the instructions declares them)
from cuore.simt.analysis.def_use import find_def_use
from cuore.simt.analysis.dominators import find_dominators, find_frontiers, find_predecessors
from cuore.simt.analysis.loops import find_loops
from cuore.simt.analysis.verify import find_flaws
from cuore.simt.ir.cfg import Block, Graph, Phi, Stage, make_op
from cuore.simt.passes.build_ssa import build_ssa
from cuore.simt.passes.leave_ssa import leave_ssa
from cuore.simt.passes.order_blocks import order_blocks
from cuore.simt.passes.propagate_copies import propagate_copies
from cuore.simt.passes.remove_dead_code import remove_dead_code
from cuore.simt.passes.simplify_cfg import simplify_cfg

NAMES = "abcde"


def random_graph(seed):
    """`nanosleep` stands for output. Registers are often read before they are written."""
    rng, graph = random.Random(seed), Graph()
    graph.registers |= dict.fromkeys(NAMES, "b32") | {"p": "pred"}
    graph.place(Block() for _ in range(rng.randint(3, 12)))
    for block in graph.blocks:
        for _ in range(rng.randrange(5)):
            a, b, c = (Register(rng.choice(NAMES)) for _ in range(3))
            choices = [("mov.b32", a, b), ("mov.b32", a, b), ("add.s32", a, b, c), ("add.s32", a, a, 7)]
            mnemonic, *operands = rng.choice([*choices, ("setp.lt.u32", Register("p"), b, c)])
            block.ops.append(make_op(mnemonic, *operands))
        block.ops.append(make_op("nanosleep.u32", Register(rng.choice(NAMES))))
        block.successors = rng.sample(graph.blocks[1:], rng.choice([1, 2, 2]))
        block.condition = "p" if len(block.successors) == 2 else None
    simplify_cfg(graph)
    order_blocks(graph)
    return graph


def output_of(graph, length=60):
    """What one thread passes to `nanosleep`."""
    values, output, previous, block = {}, [], None, graph.blocks[0]
    while len(output) < length:
        values |= {phi.result: values[phi.incoming[previous]] for phi in block.phis}
        for op in block.ops:
            given = [
                each.value if isinstance(each, Integer) else values.get(each.name, 0) for each in op.sources
            ]
            if op.opcode == "nanosleep":
                output += given
            else:
                values[op.writes[0]] = given[0] < given[1] if op.opcode == "setp" else sum(given) % 101
        previous, block = block, block.successors[bool(block.condition) and not values.get(block.condition)]
    return output[:length]


def fold_copies_into_phis(graph):
    """No pass goes this far. It makes phis overlap, and exchange their values."""
    moves = {op.writes[0]: op.reads[0] for op in graph.ops() if op.opcode == "mov" and op.reads}
    for block in graph.blocks:
        block.phis = [
            Phi(phi.result, {way: moves.get(name, name) for way, name in phi.incoming.items()})
            for phi in block.phis
        ]


@pytest.mark.parametrize("folds", [False, True])
def test_a_thread_computes_the_same_in_and_out_of_ssa_form(folds):
    split_edges = 0
    for seed in range(300):
        graph = random_graph(seed)
        expected = output_of(graph)
        for rewrite in (build_ssa, propagate_copies, remove_dead_code):
            rewrite(graph)
            assert (find_flaws(graph), output_of(graph)) == ([], expected), (seed, rewrite)
        if folds:
            fold_copies_into_phis(graph)
        blocks = len(graph.blocks)
        leave_ssa(graph)
        assert (find_flaws(graph), output_of(graph)) == ([], expected), seed
        split_edges += len(graph.blocks) - blocks
    assert split_edges or not folds


def reachable_without(graph, removed):
    reached, work = set(), [graph.blocks[0]]
    while work:
        if (block := work.pop()) not in reached and block is not removed:
            reached.add(block)
            work += block.successors
    return reached


def test_dominators_and_frontiers_match_their_definitions():
    for graph in map(random_graph, range(100)):
        dominators, predecessors = find_dominators(graph), find_predecessors(graph)
        for block in graph.blocks:
            dominated = set(graph.blocks) - reachable_without(graph, block)
            assert {other for other in graph.blocks if dominators.dominates(block, other)} == dominated
            joins = {join for join in graph.blocks if dominated.intersection(predecessors[join])}
            assert find_frontiers(graph)[block] == joins - (dominated - {block})


def counting_loop():
    graph, count, more = Graph(), Register("i"), Register("p")
    graph.registers |= {"i": "b32", "p": "pred"}
    entry, body, end = (
        Block([make_op("mov.b32", count, 0)]),
        Block(),
        Block([make_op("nanosleep.u32", count)]),
    )
    body.ops = [make_op("add.s32", count, count, 1), make_op("setp.lt.u32", more, count, 9)]
    entry.successors, body.successors, body.condition = [body], [body, end], "p"
    graph.place([entry, body, end])
    order_blocks(graph)
    build_ssa(graph)
    return graph


def test_an_analysis_is_kept_until_what_it_depends_on_changes():
    graph = counting_loop()
    chains, loops = find_def_use(graph), find_loops(graph)
    assert find_def_use(graph) is chains
    graph.blocks[3].ops.pop()
    assert find_def_use(graph) is not chains
    assert find_loops(graph) is loops
    graph.blocks[2].successors[0] = graph.blocks[3]
    assert find_loops(graph) == []


def _use_inner_value(graph, entry, body, latch, end):
    end.ops.append(make_op("nanosleep.u32", Register(body.ops[0].writes[0])))


def _overlap_loops(graph, entry, body, latch, end):
    graph.stage, body.phis, end.phis, end.successors = Stage.ORDERED, [], [], [latch]


DAMAGE = {
    "is at position": lambda graph, *_: graph.blocks.reverse(),
    "out of the graph": lambda graph, *_: graph.blocks.pop(),
    "successors and the condition": lambda graph, entry, body, *_: body.successors.pop(),
    "phis outside SSA form": lambda graph, *_: setattr(graph, "stage", Stage.ORDERED),
    "does not start its block": lambda graph, entry, *_: entry.ops.append(make_op("bar.sync", 0)),
    "in several places": lambda graph, entry, body, latch, end: end.ops.extend(end.ops),
    "is not declared": lambda graph, entry, *_: entry.ops.append(make_op("nanosleep.u32", Register("x"))),
    "no earlier block jumps": lambda graph, entry, body, latch, end: graph.place([entry, latch, body, end]),
    "only one latch": lambda graph, entry, body, latch, end: end.successors.append(body),
    "overlap": _overlap_loops,
    "2 definitions": lambda graph, entry, *_: entry.ops.append(graph.move(entry.ops[0].writes[0], 1)),
    "0 definitions": lambda graph, entry, *_: entry.ops.clear(),
    "follows": lambda graph, entry, body, latch, end: body.phis[0].incoming.pop(latch),
    "does not dominate": lambda graph, entry, body, *_: body.ops.reverse(),
    "outside its loop": _use_inner_value,
}


@pytest.mark.parametrize("flaw", DAMAGE)
def test_the_verifier_finds_each_kind_of_flaw(flaw):
    assert find_flaws(counting_loop()) == []
    graph = counting_loop()
    DAMAGE[flaw](graph, *graph.blocks)
    assert flaw in "\n".join(find_flaws(graph))
