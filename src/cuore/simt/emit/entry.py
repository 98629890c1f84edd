"""The entry function, which runs one strand or takes whole blocks in lockstep, and the `KernelImage`."""

from __future__ import annotations

from math import prod

from cuore.simt import abi
from cuore.simt.builder import WARP, Builder, Value
from cuore.simt.emit.conditions import find_deciders, lower_decider
from cuore.simt.emit.flow import AT_BARRIER, FINISHED, PAUSED, SUSPENDED
from cuore.simt.emit.lanewise import lower_lanewise
from cuore.simt.emit.warp import Warp
from cuore.simt.layout import round_up
from cuore.simt.memory.runs import find_runs, lower_run
from cuore.simt.special_registers import Dimensions
from cuore.simt.spin_loops import ALLOWANCE
from cuore.simt.table import Trait

# LLVM's code generation is superlinear in the length of a basic block, so long ones are cut.
_MAX_STRAIGHT_RUN = 96
_ENDLESS_STINT = 1 << 30


def write_kernel(warp: Warp, block: Dimensions, data_bytes: int) -> None:
    """See `KernelImage::run` in native/cpu/abi.h for the contract."""
    builder = warp.builder
    builder.jump("entry")
    _write_body(warp)
    frame_bytes = round_up(warp.frame.size, 64)
    _Scheduler(warp, prod(block), frame_bytes).write()
    builder.define("internal i32 @run(ptr %context, ptr %strand) noinline")
    door = Builder(builder.unit)
    door.emit(f"ret {door.invoke('@run', 'i32', 1, 'ptr %context', 'ptr %strand')}")
    door.define("internal i32 @enter(ptr %context, ptr %strand)", called_from_outside=True)

    unit, tables, sizes = builder.unit, warp.machine.tables, warp.space_bytes
    data = (b"".join(tables.sites), b"".join(tables.points), b"".join(tables.slots), bytes(tables.text))
    stack_bytes = (256 << 10) + 1024 * len(warp.analysis.shapes)
    spaces = sizes[abi.Space.LOCAL], sizes[abi.Space.SHARED], sizes[abi.Space.PARAM], data_bytes
    numbers = abi.VERSION, len(tables.sites), *block, frame_bytes, *spaces, stack_bytes
    fields = ["ptr @enter", *(f"ptr {unit.data(table)}" for table in data), *(f"i32 {n}" for n in numbers)]
    fields.append(f"ptr {warp.checker.finish() if warp.checker else 'null'}")
    layout = ", ".join(field.split()[0] for field in fields)
    unit.definitions.append(f"@{abi.IMAGE_SYMBOL} = constant {{{layout}}} {{{', '.join(fields)}}}")


def _write_body(warp: Warp) -> None:
    builder = warp.builder
    for block in warp.analysis.graph.blocks:
        warp.flow.enter(block)
        warp.alignments.enter(block)
        runs, deciders = find_runs(warp, block), find_deciders(warp, block)
        for warp.position, form in enumerate(block.forms):
            if warp.position % _MAX_STRAIGHT_RUN == _MAX_STRAIGHT_RUN - 1:
                never = warp.machine.context_pointer.load("i64", align=8, volatile=True).compare("eq", 0)
                with builder.when(never, likely=False):
                    builder.emit("call void @llvm.trap()")
            if warp.position in runs:
                lower_run(warp, runs[warp.position])
            elif warp.position in deciders:
                lower_decider(warp, form)
            elif form.has(Trait.LANEWISE):
                lower_lanewise(warp, form)
            else:
                form.declaration.lower(warp, form)
        warp.alignments.leave(block)
        warp.flow.leave()


class _Scheduler:
    def __init__(self, warp: Warp, threads: int, frame_bytes: int) -> None:
        self.warp, self.builder, self.machine = warp, warp.builder, warp.machine
        self.threads, self.warps, self.frame_bytes = threads, -(-threads // WARP), frame_bytes
        self.suspends = bool(warp.flow.resume_labels)
        self.spins = any(block.starts_with(Trait.YIELDS) for block in warp.analysis.graph.blocks)
        self.pauses = any(block.starts_with(Trait.PAUSES) for block in warp.analysis.graph.blocks)
        self.first_round, self.another_round, self.any_paused = (self.builder.cell("i1") for _ in range(3))

    def write(self) -> None:
        builder, machine = self.builder, self.machine
        builder.place("entry")
        self.warp.turns_left.set(ALLOWANCE)  # not renewed at a barrier, which a spin loop may contain
        alone = builder.assign("icmp ne ptr %strand, null", "i1")
        builder.branch(alone, "one_strand", "lockstep", likely=False)
        builder.place("one_strand")
        machine.frame_cell.set(Value(builder, "%strand", "ptr"))
        machine.warp_cell.set(machine.strand("warp"))
        self.first_round.set(0)
        self.another_round.set(0)
        self.warp.stint_left.set(_ENDLESS_STINT)  # The executor's turns would cost more than pausing gains.
        # Nor at any other wait. A warp that stopped in lockstep left nothing here, so any value may be read.
        self.warp.turns_left.set(machine.strand("turns_left").intrinsic("umin", ALLOWANCE))
        builder.branch(machine.strand("wait").compare("eq", abi.Wait.START), "start", "resume")
        self._write_lockstep()
        self._write_ways_in()
        self._write_ways_out(alone)

    def _write_lockstep(self) -> None:
        builder, machine = self.builder, self.machine
        builder.place("lockstep")
        if self.pauses:
            self.first_round.set(0)
            builder.branch(machine.context("paused").compare("ne", 0), "next_round", "next_block")
        else:
            builder.jump("next_block")
        builder.place("next_block")
        self.first_round.set(1)
        builder.jump("next_round")
        builder.place("next_round")
        self.another_round.set(0)
        self.any_paused.set(0)
        machine.warp_cell.set(0)
        machine.frame_cell.set(machine.context("frames"))
        builder.jump("take_warp")
        builder.place("take_warp")
        self.warp.stint_left.set(machine.context("stint"))
        if self.suspends:
            builder.branch(self.first_round.get(), "start", "revisit")
            builder.place("revisit")
            if self.pauses:
                self._take_only_paused()
            builder.branch(machine.strand("wait").compare("eq", abi.Wait.FINISHED), "next_warp", "resume")
        else:
            builder.jump("start")
        builder.place("next_warp")
        builder.branch(self._step_warp(), "take_warp", "round_done")
        builder.place("round_done")
        self.first_round.set(0)
        if self.pauses:
            self._give_way_if_paused()
        builder.branch(self.another_round.get(), "next_round", "block_done")
        builder.place("block_done")
        self._step_block("xyz")
        left = machine.context("blocks_left") - 1
        machine.set_context("blocks_left", left)
        builder.branch(left.compare("ne", 0), "next_block", "all_done", likely=True)
        builder.place("all_done")
        builder.emit(f"ret i32 {abi.BLOCKS_DONE}")

    def _take_only_paused(self) -> None:
        """While some warps are paused, those at the barrier stay there."""
        builder, wait = self.builder, self.machine.strand("wait")
        builder.branch(wait.compare("eq", abi.Wait.PAUSE), "resume", "not_paused")
        builder.place("not_paused")
        must_stay = wait.compare("eq", abi.Wait.BARRIER) & self.machine.context("paused").compare("ne", 0)
        builder.branch(must_stay, AT_BARRIER, "may_leave")
        builder.place("may_leave")

    def _give_way_if_paused(self) -> None:
        builder = self.builder
        self.machine.set_context("paused", self.any_paused.get().resize(32))
        builder.branch(self.any_paused.get(), "some_paused", "none_paused")
        builder.place("some_paused")
        builder.emit(f"ret i32 {abi.BLOCK_PAUSED}")
        builder.place("none_paused")

    def _step_warp(self) -> Value:
        """Moves on to the next warp, and says whether there is one."""
        machine = self.machine
        machine.warp_cell.set(machine.warp_number + 1)
        machine.frame_cell.set(machine.frame.offset(self.frame_bytes))
        return machine.warp_number.compare("ult", self.warps)

    def _step_block(self, axes: str) -> None:
        machine, name = self.machine, f"block.{axes[0]}"
        index = machine.context(name) + 1
        machine.set_context(name, index)
        if axes[1:]:
            with self.builder.when(index.compare("eq", machine.context(f"grid.{axes[0]}")), likely=False):
                machine.set_context(name, index.like(0))
                self._step_block(axes[1:])

    def _write_ways_in(self) -> None:
        builder, machine, labels = self.builder, self.machine, self.warp.flow.resume_labels
        builder.place("start")
        self.warp.turns_left.set(ALLOWANCE)
        if self.suspends:
            machine.set_strand(warp=machine.warp_number, others=0)
        lanes = builder.constant("i32", -1)
        if spare := self.threads % WARP:
            lanes = machine.warp_number.compare("eq", self.warps - 1).select((1 << spare) - 1, lanes)
        self.warp.flow.start(lanes)
        builder.place("resume")
        builder.switch(machine.strand("point"), "impossible", dict(enumerate(labels)))
        builder.place("impossible")
        builder.emit("unreachable")

    def _write_ways_out(self, alone: Value) -> None:
        builder, machine = self.builder, self.machine
        builder.place(FINISHED)
        if self.suspends:
            machine.set_strand(wait=abi.Wait.FINISHED)
        builder.branch(alone, "strand_finished", "next_warp", likely=False)
        builder.place("strand_finished")
        machine.set_strand(wait=abi.Wait.FINISHED)
        builder.emit("ret i32 0")

        builder.place(AT_BARRIER)
        self.another_round.set(1)
        builder.branch(alone, SUSPENDED, "next_warp", likely=False)

        builder.place(PAUSED)
        self.any_paused.set(1)
        builder.branch(alone, SUSPENDED, "next_warp", likely=False)

        builder.place(SUSPENDED)
        number = machine.warp_number
        if self.spins:
            machine.set_strand(turns_left=self.warp.turns_left.get())
        builder.branch(self.first_round.get(), "skip_warp", "hand_over")
        builder.place("skip_warp")
        builder.branch(self._step_warp(), "mark_unstarted", "hand_over")
        builder.place("mark_unstarted")
        machine.set_strand(wait=abi.Wait.START, warp=machine.warp_number)
        builder.jump("skip_warp")
        builder.place("hand_over")
        builder.emit(f"ret {number}")
