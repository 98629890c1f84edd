"""Contracts multiplies and the adds that use them into `fma`s, as `ptxas` does, so that both round alike.

PTX allows it where neither instruction names a rounding mode. NVRTC leaves `c - a * b`, and all arithmetic on
halves, to this step. The rules are those seen in the machine code of `ptxas` 13.0: nothing is fused across
a branch, nor is a product that is also needed rounded. Of two products in one sum, that with fewer uses is
fused, or else the first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.analysis.dominators import find_predecessors
from cuore.simt.analysis.liveness import find_liveness
from cuore.simt.ir.cfg import Block, Graph, Writer
from cuore.simt.ir.table import Op, bits_type

_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f64"}


class _Use(NamedTuple):
    """The product is source `slot` of the add or subtract at `position`, perhaps by way of a `neg`."""

    position: int
    slot: int
    negated: bool


@dataclass(eq=False, slots=True)
class _Product:
    position: int
    op: Op
    uses: list[_Use] = field(default_factory=list)
    is_rounded: bool = False  # something needs it as a value of its own


def contract_fma(graph: Graph) -> None:
    """Needs a simplified graph that is not in SSA form. The multiplies stay, for the removal of dead code."""
    runs = [run for run in _straight_runs(graph) if any(map(_is_product, _ops(run)))]
    live = find_liveness(graph) if runs else {}
    for run in runs:
        outliving = set[str]().union(*(live[target] for target in run[-1].successors))
        products = _find_products(_ops(run), outliving)
        _choose(products)
        _rewrite(graph, run, [product for product in products if product.uses])


def _straight_runs(graph: Graph) -> Iterator[list[Block]]:
    """A barrier or a shuffle starts a block here, but not for `ptxas`."""
    predecessors = find_predecessors(graph)
    following = {
        block: block.successors[0]
        for block in graph.blocks
        if len(block.successors) == 1 and len(predecessors[block.successors[0]]) == 1
    }
    continuing = set(following.values())
    for run in ([block] for block in graph.blocks if block not in continuing):
        while run[-1] in following:
            run.append(following[run[-1]])
        yield run


def _ops(run: list[Block]) -> list[Op]:
    return [op for block in run for op in block.ops]


def _may_fuse(op: Op) -> bool:
    return op.type in _FLOATS and not op.which("rn|rz|rm|rp")


def _is_product(op: Op) -> bool:
    return op.opcode == "mul" and _may_fuse(op) and "sat" not in op and bool(op.reads)


def _find_products(ops: list[Op], outliving: set[str]) -> list[_Product]:
    products: list[_Product] = []
    holding: dict[str, tuple[_Product, bool]] = {}  # the registers that hold a product, or its negative
    for position, op in enumerate(ops):
        result = None
        operands = [
            (slot, *holding[source.name])
            for slot, source in enumerate(op.sources)
            if isinstance(source, ir.Register) and source.name in holding
        ]
        for slot, product, negated in operands:
            is_alike = op.types == product.op.types and ("ftz" in op) == ("ftz" in product.op)
            if op.opcode in ("add", "sub") and is_alike and _may_fuse(op):
                product.uses.append(_Use(position, slot, negated))
            elif op.opcode == "neg" and is_alike:
                result = product, not negated
            elif op.opcode == "mov" and len(op.results) == len(op.sources) == 1:
                result = product, negated
            else:
                product.is_rounded = True
        if _is_product(op):
            products.append(_Product(position, op))
            result = products[-1], False
        for name in op.writes:
            holding.pop(name, None)
            if result:
                holding[name] = result
    for name in outliving.intersection(holding):
        holding[name][0].is_rounded = True
    return products


def _choose(products: list[_Product]) -> None:
    """Leaves each product only the uses that take it."""
    offers: defaultdict[int, list[tuple[_Product, _Use]]] = defaultdict(list)
    for product in products:
        for use in product.uses:
            offers[use.position].append((product, use))
    counts = {product: len(product.uses) for product in products}
    for product in products:
        product.uses = []
    for wants_single in (True, False):
        for position in sorted(offers):
            ranked = sorted(offers[position], key=lambda offer: (counts[offer[0]], offer[1].slot))
            product, use = next((offer for offer in ranked if not offer[0].is_rounded), ranked[0])
            if wants_single and (product.is_rounded or counts[product] > 1):
                continue
            for rival, other_use in offers.pop(position):
                rival.is_rounded |= other_use is not use
            if not product.is_rounded:
                product.uses.append(use)


def _rewrite(graph: Graph, run: list[Block], products: list[_Product]) -> None:
    ops = _ops(run)
    last_write = {name: position for position, op in enumerate(ops) for name in op.writes}
    replacements: dict[int, list[Op]] = {}
    for product in products:
        writer = Writer(graph, Block(), product.op.instruction)
        factors = [
            writer.compute(graph.registers[factor.name], f"mov.{bits_type(product.op.type)}", factor)
            if isinstance(factor, ir.Register) and last_write.get(factor.name, -1) >= product.position
            else factor
            for factor in product.op.sources
        ]
        replacements[product.position] = [*writer.block.ops, product.op]
        for use in product.uses:
            replacements[use.position] = _fused(graph, ops[use.position], use, *factors)
    positions = iter(range(len(ops)))
    for block in run:
        block.ops = [new for op in block.ops for new in replacements.get(next(positions), (op,))]


def _fused(graph: Graph, total: Op, use: _Use, a: ir.Operand, b: ir.Operand) -> list[Op]:
    writer = Writer(graph, Block(), total.instruction)
    addend, subtracts = total.sources[1 - use.slot], total.opcode == "sub"
    if use.negated != (subtracts and use.slot == 1):
        a = writer.compute(total.type, f"neg.{total.type}", a)
    if subtracts and use.slot == 0:
        addend = writer.compute(total.type, f"neg.{total.type}", addend)
    writer.emit(".".join(("fma.rn", *total.instruction.modifiers)), total.results[0], a, b, addend)
    return writer.block.ops
