"""Has a block's warps take a grid-stride loop a few turns at a time.

A warp that ran such a loop to its end would touch two cache lines in every stride of a large array, and the
next warp would come for their neighbours long after. In a kernel that never waits, a block barrier changes
no result, since warps that have exited do not count; so one is put in now and then.
"""

from __future__ import annotations

from cuore.ptx import ir
from cuore.simt.graph import SUSPENDS, Graph, Writer, reads, writes
from cuore.simt.spin_loops import ALLOWANCE, reached_from

PAUSE = "cuore_pause"
_GRID_SIZE = ir.Special("%nctaid.x")
# About this many global accesses come between pauses: few enough to stay in the cache's ways at any stride.
_ACCESSES = 24


def insert_pauses(graph: Graph) -> None:
    """Needs ordered blocks, with the yields of spin loops in place."""
    if any(block.starts_with(SUSPENDS) for block in graph.blocks):
        return
    forms, writer = list(graph.forms()), Writer(Graph())
    strides = reached_from([form for form in forms if _GRID_SIZE in form.sources], forms)
    for loop in graph.loops:
        inside = [form for block in graph.blocks[loop.head : loop.latch] for form in block.forms]
        changing = strides.intersection(name for form in inside for name in writes(form))
        accesses = [
            f
            for f in inside
            if f.opcode in ("ld", "st") and "global" in f and changing.intersection(reads(f)[:1])
        ]
        is_innermost = not any(loop.head < other.head < loop.latch for other in graph.loops)
        if accesses and is_innermost:
            writer.origin = accesses[0].instruction
            graph.blocks[loop.latch].forms = [writer.form(PAUSE, ALLOWANCE * len(accesses) // _ACCESSES)]
