"""Block and cluster barriers, and the other ways in which a warp lets others run."""

from __future__ import annotations

from cuore.simt import abi
from cuore.simt.builder import Cell, Value
from cuore.simt.emit.warp import Warp
from cuore.simt.graph import Writer
from cuore.simt.spin_loops import ALLOWANCE
from cuore.simt.table import Form, Trait, declare

_MANUAL = "parallel-synchronization-and-communication-instructions-bar"
_CLUSTER = "parallel-synchronization-and-communication-instructions-barrier-cluster"
_MISCELLANEOUS = "miscellaneous-instructions-{}"


@declare("bar|barrier", "[cta] sync [aligned]", "= u32 u32?", manual=_MANUAL, traits=Trait.BLOCKS)
@declare("bar|barrier", "[cta] arrive [aligned]", "= u32 u32", manual=_MANUAL, traits=Trait.BLOCKS)
@declare(
    "bar|barrier", "[cta] red popc [aligned] u32", "u32 = u32 u32? pred", manual=_MANUAL, traits=Trait.BLOCKS
)
@declare(
    "bar|barrier",
    "[cta] red and|or [aligned] pred",
    "pred = u32 u32? pred",
    manual=_MANUAL,
    traits=Trait.BLOCKS,
)
def _barrier(warp: Warp, form: Form) -> None:
    machine, reduces = warp.machine, "red" in form
    counted = len(form.sources) - reduces == 2
    name = warp.read_first(form, 0) & abi.NAMED_BARRIERS - 1
    machine.set_strand(id=name, count=warp.read_first(form, 1) if counted else 0)
    if reduces:
        machine.set_strand(votes=warp.read(form, len(form.sources) - 1).bitcast("i32") & warp.mask)
    plain = len(form.sources) == 1 and warp.shape(form, 0).constant == 0
    wait = abi.Wait.BARRIER_ARRIVE if "arrive" in form else abi.Wait.BARRIER
    warp.flow.suspend(wait, form.instruction, plain_barrier=plain)
    if reduces:
        votes = machine.strand("votes")
        everyone = votes.compare("eq", machine.strand("count"))
        warp.write(
            form, 0, votes if "popc" in form else everyone if "and" in form else votes.compare("ne", 0)
        )


@declare("barrier", "cluster arrive [release|relaxed] [aligned]", "=", manual=_CLUSTER, traits=Trait.BLOCKS)
@declare("barrier", "cluster wait [acquire] [aligned]", "=", manual=_CLUSTER, traits=Trait.BLOCKS)
def _cluster_barrier(warp: Warp, form: Form) -> None:
    warp.flow.suspend(
        abi.Wait.CLUSTER_ARRIVE if "arrive" in form else abi.Wait.CLUSTER_WAIT, form.instruction
    )


@declare("cuore_yield", "", "= u32", manual="", traits=Trait.YIELDS)
def _yield(warp: Warp, form: Form) -> None:
    """One turn of a spin loop, at the cost given."""
    with warp.builder.when(_is_spent(warp.turns_left, warp.read(form, 0, 0)), likely=False):
        warp.flow.suspend(abi.Wait.POLL, form.instruction)
        warp.turns_left.set(ALLOWANCE)


@declare("cuore_pause", "", "= u32", manual="", traits=Trait.PAUSES)
def _pause(warp: Warp, form: Form) -> None:
    """One turn of a grid-stride loop, at the cost given."""
    with warp.builder.when(_is_spent(warp.stint_left, warp.read(form, 0, 0))):
        warp.flow.suspend(abi.Wait.PAUSE, form.instruction)


def _is_spent(allowance: Cell, cost: Value) -> Value:
    left = allowance.get() - cost
    allowance.set(left)
    return left.compare("sle", 0)


@declare(
    "nanosleep",
    "u32",
    "= u32",
    manual=_MISCELLANEOUS,
    traits=Trait.WAITS,
    differs="It takes no time, which the manual allows.",
)
def _sleep(_warp: Warp, _form: Form) -> None:
    """Its loop yields instead."""


@declare("pmevent", "[mask]", "= u32", manual=_MISCELLANEOUS, traits=Trait.MACRO)
@declare("setmaxnreg", "inc|dec sync aligned u32", "= u32", manual=_MISCELLANEOUS, traits=Trait.MACRO)
@declare(
    "griddepcontrol",
    "launch_dependents|wait",
    "=",
    manual="parallel-synchronization-and-communication-instructions-{}",
    traits=Trait.MACRO,
)
def _nothing(_writer: Writer, _form: Form) -> None:
    """The CPU device has no event counters or register file, and a grid starts when the last has ended."""
