"""Reorders the steps of a register-tiled product so that each sum takes several of them at once.

A tile has more sums than factors, and often more than the vector registers hold. Taken step by step, each
sum would then be loaded and stored for every `fma`. Taken sum by sum, the few factors are read again instead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from cuore.ptx import ir
from cuore.ptx.ir import TYPE_BITS
from cuore.simt.builder import WARP, VectorRegisters
from cuore.simt.graph import Graph, reads, writes
from cuore.simt.sink_loads import sink_loads
from cuore.simt.table import Form, Trait

# A sum's vectors are all that its chain has to overlap, so a longer one would wait on its own latency.
_STEPS_A_VECTOR = 4
# Keeps the factors that wait to be read again within the first-level cache.
_MOST_STEPS = 16


def chain_outer_products(graph: Graph, registers: VectorRegisters) -> Graph:
    """Returns a new graph if there is anything to do. No sum's terms change their order."""
    readers = Counter(name for form in graph.forms() for name in reads(form))
    movable = {
        id(form): min(_STEPS_A_VECTOR * _vectors(form, registers), _MOST_STEPS)
        for block in graph.blocks
        for step in _steps(block.forms, readers)
        if len(step) > len({factor for form in step for factor in form.sources[:2]})
        and sum(_vectors(form, registers) for form in step) >= registers.count
        for form in step
    }
    if not movable:
        return graph
    graph = graph.copy()
    for block in graph.blocks:
        block.forms = _reordered(block.forms, movable)
    sink_loads(graph)
    return graph


def _vectors(form: Form, registers: VectorRegisters) -> int:
    return max(WARP * TYPE_BITS[form.type] // registers.bits, 1)


def _addend(form: Form) -> str | None:
    addend = form.sources[2] if form.opcode == "fma" else None
    return addend.name if isinstance(addend, ir.Register) else None


def _steps(forms: list[Form], readers: Counter[str]) -> Iterator[list[Form]]:
    """Groups of `fma`s that do not depend on each other, and whose results only another `fma` adds to."""
    added_to, step = set(map(_addend, forms)), dict[str, Form]()
    for form in forms:
        if _addend(form) in step:
            yield list(step.values())
            step = {}
        if form.opcode == "fma":
            step |= {name: form for name in writes(form) if name in added_to and readers[name] == 1}
    yield list(step.values())


def _reordered(forms: list[Form], movable: dict[int, int]) -> list[Form]:
    """Holds each of the `movable` back until its result is read, or one of its registers is written.

    Each maps to the most steps that its chain may have.
    """
    result: list[Form] = []
    held: dict[str, list[Form]] = {}  # by the sum's latest name
    needed = Counter[str]()
    for form in forms:
        if not form.has(Trait.REMOVABLE) or any(needed[name] or name in held for name in writes(form)):
            result += (each for chain in held.values() for each in chain)
            held.clear()
            needed.clear()
        chain = [*(each for name in reads(form) for each in held.pop(name, ())), form]
        if len(chain) < movable.get(id(form), 0):
            held[writes(form)[0]] = chain
            needed.update(reads(form))
        else:
            needed.subtract(name for each in chain[:-1] for name in reads(each))
            result += chain
    return result + [each for chain in held.values() for each in chain]
