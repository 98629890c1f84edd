"""Makes every loop that may be waiting for another thread yield now and then."""

from __future__ import annotations

from cuore.simt.analysis.spin_loops import SPIN_BUDGET, find_spin_loops, find_unchanging_loops
from cuore.simt.ir.cfg import Graph, make_op
from cuore.simt.ir.table import Trait


def insert_yields(graph: Graph, in_plain_spins: bool = False) -> None:
    """Needs SSA form. The yield point starts the loop's latch.

    `in_plain_spins` is for a tool, which can then report a loop that waits in vain on a plain load.
    """
    loops = {**(find_unchanging_loops(graph) if in_plain_spins else {}), **find_spin_loops(graph)}
    for loop, poll in loops.items():
        only_waits = any(op.has(Trait.WAITS) for op in loop.ops())
        cost = SPIN_BUDGET // 4 if only_waits else 1
        loop.latch.ops.insert(0, make_op("cuore_yield", cost, origin=poll.instruction))
