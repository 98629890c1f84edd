"""Has the last few lanes of a ragged loop finish it one at a time, as scalar code.

A loop over a graph's edges or a sparse matrix's row runs until its longest lane is done, and a gather costs
the same for one lane as for 32. So once few are left, a *waterfall loop* takes each through a copy of the
loop. That works on the one lane's values, which makes all of its registers uniform.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from cuore.ptx import ir
from cuore.simt.abi import AccessKind, Space
from cuore.simt.analysis.dominators import find_dominators
from cuore.simt.analysis.loops import Loop, find_loops
from cuore.simt.analysis.shapes.analysis import ShapeAnalysis
from cuore.simt.ir.cfg import Block, Graph, Writer, rename_block
from cuore.simt.ir.table import Op, Trait, bits_type

# In cycles: a gather, a further one through the same register, a scalar op, and an iteration's share of a
# lane's way into the copy and out.
_GATHER, _JOINED, _SCALAR, _SWITCH = 32, 6, 0.33, 16
_FEWEST, _MOST = 2, 12
_MOST_OPS, _MOST_LOOPS = 200, 4
_LONGEST_REMAINDER = 7


def serialize_stragglers(graph: Graph, analysis: ShapeAnalysis) -> None:
    """Needs ordered blocks that are not in SSA form, and their shapes."""
    ragged = [(loop, lanes) for loop in find_loops(graph) if (lanes := _count_stragglers(analysis, loop))]
    for loop, lanes in sorted(ragged, key=lambda pair: (-pair[0].depth, -pair[1]))[:_MOST_LOOPS]:
        _add_scalar_copy(graph, analysis, loop, lanes)


def _count_stragglers(analysis: ShapeAnalysis, loop: Loop) -> int:
    """How many lanes, if any, are quicker one by one."""
    shapes, chains = analysis.shapes, analysis.chains
    conditions = [name for name in loop.exit_conditions if not shapes[name].is_uniform]
    if not loop.is_innermost or not conditions:
        return 0
    ops = list(loop.ops())
    if len(ops) > _MOST_OPS or not all(map(_can_be_scalar, ops)):
        return 0
    accesses = (op for op in ops if op.accesses(AccessKind.LOAD, AccessKind.STORE) and op.reads)
    gathers = Counter(op.reads[0] for op in accesses if shapes[op.reads[0]].is_varying)
    cost = len(ops) + sum(_GATHER + _JOINED * (count - 1) for count in gathers.values())
    lanes = min(int(cost / (_SCALAR * len(ops) + _SWITCH)), _MOST)
    if not gathers or lanes < _FEWEST:
        return 0
    # Lanes leave far apart only if what each has loaded decides when, and not as an unrolled loop's
    # remainder.
    causes = [
        op
        for name in chains.dependencies(conditions)
        for op in chains.definitions[name]
        if isinstance(op, Op)
    ]
    starts = chains.dependencies(conditions, loop).intersection(analysis.live[loop.head])
    is_ragged = any(op.memory and shapes[op.writes[0]].is_varying for op in causes)
    if not is_ragged or any(_is_remainder(analysis, name, loop) for name in starts):
        return 0
    dominators = find_dominators(analysis.graph)
    widths = {shapes[name].interval.bits for op in ops for name in (*op.reads, *op.writes)}
    is_simple = widths <= {1, 16, 32, 64} and all(dominators.dominates(loop.head, b) for b in loop.blocks)
    return lanes * is_simple


def _can_be_scalar(op: Op) -> bool:
    if memory := op.memory:
        return memory.space is not Space.LOCAL and (memory.kind is AccessKind.ATOMIC or not memory.is_ordered)
    return op.has(Trait.LANEWISE)


def _is_remainder(analysis: ShapeAnalysis, name: str, loop: Loop) -> bool:
    """Whether the loop starts a counter at a small number that differs between the lanes."""
    chains = analysis.chains
    outside = [
        op for op in chains.definitions[name] if isinstance(op, Op) and chains.block_of[op] not in loop
    ]
    shapes = [analysis.written[op][0] for op in outside]
    return 0 < len(outside) < len(chains.definitions[name]) and all(
        shape.is_varying
        and max(map(abs, shape.interval.bounds(signed=True))) <= _LONGEST_REMAINDER
        and shape.interval.bits > 1
        for shape in shapes
    )


def _add_scalar_copy(graph: Graph, analysis: ShapeAnalysis, loop: Loop, lanes: int) -> None:
    head, live = loop.head, analysis.live
    written = {name for op in loop.ops() for name in op.writes}
    used = written.union(
        (name for op in loop.ops() for name in op.reads), (b.condition or "" for b in loop.blocks)
    )
    inputs = sorted(
        name for name in live[head] & used if name in written or not analysis.shapes[name].is_uniform
    )
    own = {name: graph.version(name) for name in sorted(written.union(inputs))}
    origin = next(loop.ops()).instruction

    copies = {block: Block([replace(op) for op in block.ops], [], block.condition) for block in loop.blocks}
    ways_out = {
        target: Block([graph.move(name, own[name]) for name in sorted(live[target] & written)], [target])
        for target in sorted(loop.exits, key=lambda block: block.index)
    }
    for block, copy in copies.items():
        rename_block(copy, own, own)
        copy.successors = [(copies | ways_out)[target] for target in block.successors]

    choice, way_in, others = Block(), Block(successors=[copies[head]]), Block()
    choice.condition = Writer(graph, choice, origin).compute("pred", "cuore_leader").name
    choice.successors, others.successors = [way_in, others], [choice]
    writer = Writer(graph, way_in, origin)
    for name in inputs:
        source, target = ir.Register(name), ir.Register(own[name])
        if graph.registers[name] == "pred":
            number = writer.compute("b32", "cuore_first.b32", writer.compute("b32", "selp.b32", 1, 0, source))
            writer.emit("setp.ne.u32", target, number, 0)
        else:
            writer.emit(f"cuore_first.{bits_type(graph.registers[name])}", target, source)

    body = Block(head.ops, head.successors, head.condition)
    head.ops, head.successors = [], [choice, body]
    head.condition = Writer(graph, head, origin).compute("pred", "cuore_few", lanes).name
    before, rest = graph.blocks[: head.index + 1], graph.blocks[head.index + 1 :]
    inside, after = rest[: len(loop.blocks) - 1], rest[len(loop.blocks) - 1 :]
    graph.place(
        [*before, body, *inside, choice, way_in, *copies.values(), *ways_out.values(), others, *after]
    )
