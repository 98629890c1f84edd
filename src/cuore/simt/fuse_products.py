"""Fuses multiplies into the adds that use them, as `ptxas` does, so that both round alike.

PTX allows it where neither instruction names a rounding mode. NVRTC leaves `c - a * b`, and all arithmetic on
halves, to this step. The rules are those seen in the machine code of `ptxas` 13.0: nothing is fused across
a branch, nor is a product that is also needed rounded. Of two products in one sum, that with fewer uses is
fused, or else the first.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.graph import Block, Graph, Writer, reads, writes
from cuore.simt.liveness import find_live_registers
from cuore.simt.table import Form, bits_type

_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f64"}


class _Use(NamedTuple):
    """The product is source `slot` of the add or subtract at `position`, perhaps by way of a `neg`."""

    position: int
    slot: int
    negated: bool


@dataclass(eq=False, slots=True)
class _Product:
    position: int
    form: Form
    uses: list[_Use] = field(default_factory=list)
    is_rounded: bool = False  # something needs it as a value of its own


def fuse_products(graph: Graph) -> None:
    """Needs a simplified graph. The multiplies stay, for the removal of dead code."""
    runs = [run for run in _straight_runs(graph) if any(map(_is_product, _forms(run)))]
    live = find_live_registers(graph.blocks) if runs else {}
    for run in runs:
        outliving = set[str]().union(*(live[target] for target in run[-1].successors))
        products = _find_products(_forms(run), outliving)
        _choose(products)
        _rewrite(graph, run, [product for product in products if product.uses])


def _straight_runs(graph: Graph) -> Iterator[list[Block]]:
    """A barrier or a shuffle starts a block here, but not for `ptxas`."""
    ways_in = Counter(target for block in graph.blocks for target in block.successors)
    following = {
        block: block.successors[0]
        for block in graph.blocks
        if len(block.successors) == 1 and ways_in[block.successors[0]] == 1
    }
    continuing = set(following.values())
    for run in ([block] for block in graph.blocks if block not in continuing):
        while run[-1] in following:
            run.append(following[run[-1]])
        yield run


def _forms(run: list[Block]) -> list[Form]:
    return [form for block in run for form in block.forms]


def _may_fuse(form: Form) -> bool:
    return form.type in _FLOATS and not form.which("rn|rz|rm|rp")


def _is_product(form: Form) -> bool:
    return form.opcode == "mul" and _may_fuse(form) and "sat" not in form and bool(reads(form))


def _find_products(forms: list[Form], outliving: set[str]) -> list[_Product]:
    products: list[_Product] = []
    holding: dict[str, tuple[_Product, bool]] = {}  # the registers that hold a product, or its negative
    for position, form in enumerate(forms):
        result = None
        held = [
            (slot, *holding[source.name])
            for slot, source in enumerate(form.sources)
            if isinstance(source, ir.Register) and source.name in holding
        ]
        for slot, product, negated in held:
            is_alike = form.types == product.form.types and ("ftz" in form) == ("ftz" in product.form)
            if form.opcode in ("add", "sub") and is_alike and _may_fuse(form):
                product.uses.append(_Use(position, slot, negated))
            elif form.opcode == "neg" and is_alike:
                result = product, not negated
            elif form.opcode == "mov" and len(form.results) == len(form.sources) == 1:
                result = product, negated
            else:
                product.is_rounded = True
        if _is_product(form):
            products.append(_Product(position, form))
            result = products[-1], False
        for name in writes(form):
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
    forms, writer = _forms(run), Writer(Graph(registers=graph.registers))
    last_write = {name: position for position, form in enumerate(forms) for name in writes(form)}
    replacements: dict[int, list[Form]] = {}
    for product in products:
        writer.origin, writer.block = product.form.instruction, Block()
        factors = [
            writer.compute(graph.registers[factor.name], f"mov.{bits_type(product.form.type)}", factor)
            if isinstance(factor, ir.Register) and last_write.get(factor.name, -1) >= product.position
            else factor
            for factor in product.form.sources
        ]
        replacements[product.position] = [*writer.block.forms, product.form]
        for use in product.uses:
            replacements[use.position] = _fused(writer, forms[use.position], use, *factors)
    positions = iter(range(len(forms)))
    for block in run:
        block.forms = [new for form in block.forms for new in replacements.get(next(positions), (form,))]


def _fused(writer: Writer, total: Form, use: _Use, a: ir.Operand, b: ir.Operand) -> list[Form]:
    writer.origin, writer.block = total.instruction, Block()
    addend, subtracts = total.sources[1 - use.slot], total.opcode == "sub"
    if use.negated != (subtracts and use.slot == 1):
        a = writer.compute(total.type, f"neg.{total.type}", a)
    if subtracts and use.slot == 0:
        addend = writer.compute(total.type, f"neg.{total.type}", addend)
    writer.emit(".".join(("fma.rn", *total.instruction.modifiers)), total.results[0], a, b, addend)
    return writer.block.forms
