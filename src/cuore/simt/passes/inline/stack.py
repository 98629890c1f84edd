"""Calls that are not inlined. Each thread has a stack, which grows down from the top of its local memory.

What `alloca` gives grows up to meet it, from the end of the kernel's own variables.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from cuore.ptx import ir
from cuore.simt.analysis.liveness import find_live_registers
from cuore.simt.ir.cfg import ALLOCA_POINTER, STACK_POINTER, Block, Writer
from cuore.simt.ir.layout import round_up
from cuore.simt.ir.table import bits_type
from cuore.simt.passes.inline.call_graph import instructions_of
from cuore.simt.passes.inline.parameters import Pieces, write_pieces


@dataclass(slots=True)
class Frame:
    """The local memory of the kernel (`base` is None) or of one routine, with what is inlined into it."""

    base: ir.Register | None
    used: int = 0
    size: int = 0
    align: int = 16

    def allocate(self, size: int, align: int) -> int:
        offset = round_up(self.used, align)
        self.used = offset + size
        self.size, self.align = max(self.size, self.used), max(self.align, align)
        return offset


@dataclass(eq=False, slots=True)
class Routine:
    """A function with one copy of its code. Its `prologue` and `epilogue` are written last."""

    function: ir.Function
    parameters: list[Pieces]
    results: list[Pieces]
    return_address: ir.Register
    frame: Frame = field(default_factory=lambda: Frame(STACK_POINTER))
    prologue: Block = field(default_factory=Block)
    epilogue: Block = field(default_factory=Block)
    blocks: list[Block] = field(default_factory=list)
    continuations: list[Block] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class StackCall:
    """Until it is linked, `block` just defines `results` and falls through."""

    block: Block
    caller: Routine | None  # None unless the callee can come back into it
    callee: Routine
    arguments: list[Pieces]
    results: list[Pieces]
    origin: ir.Instruction


def allocates(function: ir.Function) -> bool:
    return any(isinstance(each, ir.Instruction) and each.opcode == "alloca" for each in function.body or ())


def alloca_alignment(function: ir.Function) -> int:
    allocas = (each for each in instructions_of(function) if each.opcode == "alloca")
    return max(
        (o.value for each in allocas for o in each.operands[2:] if isinstance(o, ir.Integer)), default=1
    )


def link_calls(writer: Writer, calls: Sequence[StackCall]) -> None:
    """Writes each call's jump and its way back, saving what a recursive call would overwrite."""
    live = {
        caller: find_live_registers(caller.blocks) for caller in {call.caller for call in calls} if caller
    }
    for call in calls:
        after, back = call.block.successors[0], Block()
        saved: dict[ir.Register, ir.Address] = {}
        if call.caller:
            frame = call.caller.frame
            start = frame.used
            for name in sorted(live[call.caller][call.block] - {STACK_POINTER.name, ALLOCA_POINTER.name}):
                size = max(ir.TYPE_BITS[writer.graph.registers[name]] // 8, 2)
                saved[ir.Register(name)] = ir.Address(STACK_POINTER, frame.allocate(size, size))
            frame.used = start
        call.block.ops.clear()
        writer.block, writer.origin = call.block, call.origin
        for register, address in saved.items():
            _save(writer, register, address)
        for formal, actual in zip(call.callee.parameters, call.arguments, strict=True):
            write_pieces(writer, formal, actual)
        writer.emit("mov.b32", call.callee.return_address, len(call.callee.continuations))
        writer.block.successors = [call.callee.prologue]
        call.callee.continuations.append(back)
        writer.start(back)
        for actual, formal in zip(call.results, call.callee.results, strict=True):
            write_pieces(writer, actual, formal)
        for register, address in saved.items():
            _restore(writer, register, address)
        writer.block.successors = [after]


def finish_routine(writer: Writer, routine: Routine, align: int) -> None:
    """Writes the prologue and epilogue."""
    size = round_up(routine.frame.size, align)
    writer.origin = ir.Instruction("", (), (), line=routine.function.line)
    if size:
        writer.block, body = routine.prologue, routine.prologue.successors[0]
        writer.emit("sub.s64", STACK_POINTER, STACK_POINTER, size)
        writer.jump_if(writer.compute("pred", "setp.ge.s64", STACK_POINTER, ALLOCA_POINTER), body)
        writer.emit("cuore_builtin.stack_overflow")
    writer.block = routine.epilogue
    writer.emit("add.s64", STACK_POINTER, STACK_POINTER, size)
    jump_by_index(writer, routine.return_address, routine.continuations)


def jump_by_index(writer: Writer, index: ir.Operand, targets: Sequence[Block], first: int = 0) -> None:
    """Jumps to `targets[index - first]` through a tree of comparisons."""
    if len(set(targets)) <= 1:
        writer.jump(targets[0] if targets else None)
        return
    half, upper = len(targets) // 2, Block()
    writer.jump_if(writer.compute("pred", "setp.ge.u32", index, first + half), upper)
    jump_by_index(writer, index, targets[:half], first)
    writer.start(upper)
    jump_by_index(writer, index, targets[half:], first + half)


def _save(writer: Writer, register: ir.Register, address: ir.Address) -> None:
    ptx_type = bits_type(writer.graph.registers[register.name])
    if ptx_type == "pred":
        ptx_type, register = "b16", writer.compute("b16", "selp.b16", 1, 0, register)
    writer.emit(f"st.local.{ptx_type}", address, register)


def _restore(writer: Writer, register: ir.Register, address: ir.Address) -> None:
    ptx_type = bits_type(writer.graph.registers[register.name])
    if ptx_type == "pred":
        writer.emit("setp.ne.b16", register, writer.compute("b16", "ld.local.b16", address), 0)
    else:
        writer.emit(f"ld.local.{ptx_type}", register, address)
