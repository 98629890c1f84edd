"""Unrolls a counted loop over the steps of a register tile, so that `outer_products` has some to chain.

A tile's step is long, so GPU compilers leave only one or two in each turn.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable

from cuore.ptx import ir
from cuore.simt.graph import Block, Graph, writes
from cuore.simt.table import Form, Trait

_WANTED_STEPS = 4
_FEWEST_SUMS = 16
_MOST_FORMS = 400
_MOST_TURNS = 1024
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def unroll_tiles(graph: Graph) -> None:
    """Needs a simplified graph whose registers are not yet split: the copies write the same ones."""
    ways_in: defaultdict[Block, list[Block]] = defaultdict(list)
    for block in graph.blocks:
        for target in block.successors:
            ways_in[target].append(block)
    for loop in graph.blocks:
        if not loop.condition or loop not in loop.successors or len(ways_in[loop]) != 2:
            continue
        if not (steps := _tile_steps(loop.forms)) or not all(
            form.has(Trait.REMOVABLE) for form in loop.forms
        ):
            continue
        (before,) = (block for block in ways_in[loop] if block is not loop)
        if turns := _count_turns(graph, before, loop):
            most = min(_WANTED_STEPS // steps, _MOST_FORMS // len(loop.forms))
            loop.forms *= next((copies for copies in range(most, 1, -1) if turns % copies == 0), 1)


def _tile_steps(forms: list[Form]) -> int:
    """How many terms each sum gets, or 0 unless there are many sums, and more of them than factors."""
    products = [form for form in forms if form.opcode == "fma"]
    terms: Counter[ir.Operand] = Counter()
    for form in products:
        terms[form.results[0]] = terms.pop(form.sources[2], 0) + 1
    factors = {factor for form in products for factor in form.sources[:2]}
    return max(terms.values()) if len(terms) >= _FEWEST_SUMS and len(products) > len(factors) else 0


def _count_turns(graph: Graph, before: Block, loop: Block) -> int:
    """0 unless a counter goes from one constant to another, by constant steps and without wrapping."""
    writers = _writers(loop.forms)
    match writers[loop.condition or ""]:
        case [Form(opcode="setp", results=[_], sources=[ir.Register(counter), ir.Integer(end)]) as test]:
            compare = _COMPARISONS.get(test.instruction.modifiers[0])
        case _:
            return 0
    match writers[counter]:
        case [Form(opcode="add", sources=[ir.Register(source), ir.Integer(step)]) as add] if (
            source == counter
        ):
            value = _last_constant(graph, before, counter)
        case _:
            return 0
    if not compare or value is None or not {test.type, add.type} <= {"s32", "u32", "s64", "u64"}:
        return 0
    if loop.forms.index(test) < loop.forms.index(add):
        value -= step
    for turns in range(1, _MOST_TURNS):
        value += step
        if not all(0 <= number < 2**31 for number in (value, end)):
            break
        if compare(value, end) != (loop.successors[0] is loop):
            return turns
    return 0


def _writers(forms: Iterable[Form]) -> defaultdict[str, list[Form]]:
    writers: defaultdict[str, list[Form]] = defaultdict(list)
    for form in forms:
        for name in writes(form):
            writers[name].append(form)
    return writers


def _last_constant(graph: Graph, block: Block, name: str) -> int | None:
    """What a register holds at the block's end, if that is a constant moved there or set only once."""
    for form in reversed(block.forms):
        if name in writes(form):
            match form:
                case Form(opcode="mov", results=[_], sources=[ir.Integer(value)]):
                    return value
                case Form(opcode="mov", results=[_], sources=[ir.Register(source)]):
                    name = source
                case _:
                    return None
    match _writers(graph.forms())[name]:
        case [Form(opcode="mov", results=[_], sources=[ir.Integer(value)])]:
            return value
    return None
