"""Has warps take a grid-stride loop a few turns at a time.

A warp that ran such a loop to its end would touch two cache lines in every stride of a large array, and the
next warp would come for their neighbours long after. So it *pauses* now and then, for the block's other warps
and for the next blocks: one block's part of a stride is too short for the processor to see a stream in it.
A pause orders nothing, and so changes no result. The executor sets how many places are touched between two.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from cuore.ptx import ir
from cuore.simt.graph import Graph, Writer, reads
from cuore.simt.spin_loops import reached_from
from cuore.simt.table import Form, Trait

_INDICES = {f"%{name}.{axis}" for name in ("tid", "ctaid") for axis in "xyz"}


def insert_pauses(graph: Graph) -> None:
    """Needs ordered blocks, with the yields of spin loops in place."""
    forms, writer = list(graph.forms()), Writer(Graph())
    if not (steps := _derived_from({"%nctaid.x"}, forms)):
        return
    steps -= _derived_from(_INDICES, forms)
    # The count of a spin loop's turns does not outlast a pause, so such a loop would never yield.
    spins = [loop for loop in graph.loops if graph.blocks[loop.latch].starts_with(Trait.YIELDS)]
    for loop in graph.loops:
        inside = [form for block in graph.blocks[loop.head : loop.latch] for form in block.forms]
        if (
            any(loop.head < other.head < loop.latch for other in graph.loops)
            or any(spin.head <= loop.head <= spin.latch for spin in spins)
            or any(form.has(Trait.BLOCKS) for form in inside)
        ):
            continue
        if accesses := _stepped_accesses(inside, steps):
            writer.origin, places = accesses[0].instruction, {reads(form)[0] for form in accesses}
            graph.blocks[loop.latch].forms = [writer.form("cuore_pause", len(places))]


def _derived_from(specials: Collection[str], forms: Sequence[Form]) -> set[str]:
    readers = [f for f in forms if any(isinstance(s, ir.Special) and s.name in specials for s in f.sources)]
    return reached_from(readers, forms)


def _stepped_accesses(loop: Sequence[Form], steps: set[str]) -> list[Form]:
    """The accesses to global memory whose addresses the loop moves by one of `steps`."""
    stepped = reached_from([form for form in loop if steps.intersection(reads(form))], loop)
    accesses = (form for form in loop if form.opcode in ("ld", "st") and "global" in form)
    return [form for form in accesses if stepped.intersection(reads(form)[:1])]
