"""How values change from one iteration of a loop to the next, and from one thread to the next."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from cuore.ptx import ir
from cuore.simt.analysis.def_use import DefUse
from cuore.simt.analysis.loops import Loop
from cuore.simt.ir.table import Op, Trait

THREAD_INDICES = ("%tid.", "%laneid")
_STEPS = ("mov", "add", "sub", "shl", "shr")


def find_variants(chains: DefUse, loop: Loop) -> set[str]:
    """The registers that may differ between iterations. Needs SSA form."""
    phis = (phi.result for block in loop.blocks for phi in block.phis)
    impure = (
        op for op in loop.ops() if not (op.memory.is_read_only if op.memory else op.has(Trait.LANEWISE))
    )
    return chains.dependents([*phis, *(name for op in impure for name in op.writes)], loop)


def find_counters(chains: DefUse, loop: Loop, variants: set[str]) -> Mapping[str, Sequence[Op]]:
    """The induction variables, which take the same steps in every iteration, each with its steps."""
    counters = {}
    for phi in loop.head.phis:
        name, steps = phi.incoming[loop.latch], []
        while isinstance(op := chains.definition(name), Op) and op.opcode in _STEPS and op.type != "pred":
            changing = [each for each in op.reads if each in variants]
            if len(changing) != 1:
                break
            name = changing[0]
            steps.append(op)
        if name == phi.result:
            counters[name] = steps
    return counters


def derived_from(chains: DefUse, specials: Collection[str]) -> set[str]:
    """The registers that are computed from the special registers whose names start with one of these."""
    prefixes = tuple(specials)
    return chains.dependents(
        name
        for node in chains.block_of
        if isinstance(node, Op)
        for source in node.sources
        if isinstance(source, ir.Special) and source.name.startswith(prefixes)
        for name in node.writes
    )
