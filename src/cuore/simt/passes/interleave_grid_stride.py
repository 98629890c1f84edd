"""Has warps take a loop that strides over a whole grid's data a few iterations at a time.

A warp that ran such a loop to its end would touch two cache lines in every stride of a large array, and the
next warp would come for their neighbours long after. So it yields at the end of each *time slice*, to the
block's other warps and to the next blocks: one block's part of a stride is too short for the processor to see
a stream in it. This orders nothing, and so changes no result. The executor sets the length of a slice.

The stride may be any long one that a warp agrees on. A loop down a matrix's column, as in a product or a
filter, is left alone: neighbouring warps read the same data, and find it in the cache without yielding.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from cuore.ptx import ir
from cuore.simt.abi import AccessKind, Space
from cuore.simt.analysis.def_use import DefUse, find_def_use
from cuore.simt.analysis.dominators import find_dominators
from cuore.simt.analysis.induction import THREAD_INDICES, derived_from, find_counters, find_variants
from cuore.simt.analysis.loops import Loop, find_loops
from cuore.simt.ir.cfg import Graph, Writer, make_op
from cuore.simt.ir.table import Op, Trait

# In bytes. With a shorter stride a warp uses much of the memory that it passes over.
_LONG_STRIDE = 1024
# A constant stride up to this is taken for that of a block over its own data, which stays in the cache.
_BLOCK_STRIDE = 8192

_Stride = tuple[ir.Register | ir.Integer, ...]  # the factors of an estimate


def interleave_grid_stride(graph: Graph) -> None:
    """Needs SSA form, with the yield points of spin loops in place."""
    if not (loops := [loop for loop in find_loops(graph) if _may_be_sliced(loop)]):
        return
    chains, dominators = find_def_use(graph), find_dominators(graph)
    per_thread, per_block = derived_from(chains, THREAD_INDICES), derived_from(chains, ["%ctaid."])
    per_grid = derived_from(chains, ["%nctaid."])
    unbounded = per_grid | chains.dependents(name for op in graph.ops() if op.memory for name in op.writes)

    def may_be_long(stride: _Stride, loop: Loop) -> bool:
        if not (names := _registers(stride)):
            return abs(_constant(stride)) > _BLOCK_STRIDE
        is_available = all(dominators.dominates(chains.home(name), loop.latch) for name in names)
        return is_available and per_thread.isdisjoint(names) and not unbounded.isdisjoint(names)

    for loop in loops:
        strides = _find_strides(chains, loop)
        long = {name: stride for name, stride in strides.items() if may_be_long(stride, loop)}
        # The blocks share out one range if each starts the loop's own index at a different place in it.
        tested = chains.dependencies(loop.exit_conditions, loop)
        if per_block.isdisjoint(tested.intersection(long)):
            long = {
                name: stride for name, stride in long.items() if per_grid.intersection(_registers(stride))
            }
        if places := {op.reads[0]: op for op in loop.ops() if _is_global(op) and op.reads[0] in long}:
            address, first = next(iter(places.items()))
            # The executor knows the grid, and gives a small one longer slices.
            is_known = per_grid.intersection(_registers(long[address]))
            cost = len(places) if is_known else _cost(graph, chains, long[address], len(places))
            loop.latch.ops.insert(0, make_op("cuore_slice", cost, origin=first.instruction))


def _may_be_sliced(loop: Loop) -> bool:
    """A spin loop's count of iterations does not outlast a time slice, so it would never yield."""
    outer: Loop | None = loop
    while outer and not outer.latch.starts_with(Trait.YIELDS):
        outer = outer.parent
    return loop.is_innermost and not outer and not any(b.starts_with(Trait.BLOCKS) for b in loop.blocks)


def _is_global(op: Op) -> bool:
    access, address = op.accesses(AccessKind.LOAD, AccessKind.STORE), op.sources[0] if op.sources else None
    return bool(access and access.space is Space.GLOBAL and isinstance(address, ir.Address) and address.base)


def _find_strides(chains: DefUse, loop: Loop) -> Mapping[str, _Stride]:
    """Roughly how far each register moves in an iteration. Only products and shifts scale that."""
    variants, strides = find_variants(chains, loop), dict[str, _Stride]()

    def invariants(operands: Sequence[ir.Operand]) -> _Stride:
        numbers = (_folded(chains, o) for o in operands if isinstance(o, ir.Register | ir.Integer))
        return tuple(each for each in numbers if isinstance(each, ir.Integer) or each.name not in variants)

    for counter, steps in find_counters(chains, loop, variants).items():
        sums = (invariants(op.sources) for op in steps if op.opcode in ("add", "sub") and op.type[0] in "su")
        if stride := next(sums, None):
            strides[counter] = stride
    for block in loop.blocks:
        for phi in block.phis if block is not loop.head else ():
            if moving := [name for name in phi.reads if name in strides]:
                strides[phi.result] = strides[moving[0]]
        for op in block.ops:
            if not (moving := [name for name in op.reads if name in strides]):
                continue
            stride = strides[moving[0]]
            if (
                op.opcode in ("mul", "mad")
                and op.type[0] in "su"
                and ir.Register(moving[0]) in op.sources[:2]
            ):
                stride += invariants(op.sources[:2])
            elif op.opcode == "shl" and isinstance(count := op.sources[1], ir.Integer):
                stride += (ir.Integer(1 << count.value % 64),)
            strides.update(dict.fromkeys(op.writes, stride))
    return strides


def _folded(chains: DefUse, operand: ir.Register | ir.Integer) -> ir.Register | ir.Integer:
    match chains.definition(operand.name) if isinstance(operand, ir.Register) else None:
        case Op(opcode="mov", results=[_], sources=[ir.Integer() as constant]):
            return constant
    return operand


def _registers(stride: _Stride) -> list[str]:
    return [factor.name for factor in stride if isinstance(factor, ir.Register)]


def _constant(stride: _Stride) -> int:
    return prod(factor.value for factor in stride if isinstance(factor, ir.Integer))


def _cost(graph: Graph, chains: DefUse, stride: _Stride, places: int) -> ir.Register | int:
    """What an iteration takes of a time slice. Whether a stride is long may be known only when running."""
    if not (names := _registers(stride)):
        return places
    writer = Writer(graph, max(map(chains.home, names), key=lambda block: block.index))
    size = writer.compute("b64", "mov.b64", _constant(stride) % (1 << 64))
    for name in names:
        bits = min(ir.TYPE_BITS[graph.registers[name]], 64)
        factor = writer.compute("b64", f"cvt.s64.s{bits}", ir.Register(name))
        size = writer.compute("b64", "mul.lo.s64", size, factor)
    is_long = writer.compute("pred", "setp.ge.u64", writer.compute("b64", "abs.s64", size), _LONG_STRIDE)
    return writer.compute("b32", "selp.b32", places, 0, is_long)
