"""Memory that a thread allocates on its own stack."""

from __future__ import annotations

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.simt.ir.cfg import ALLOCA_POINTER, STACK_POINTER, Block, Writer
from cuore.simt.ir.table import Op, Trait, declare

_MANUAL = "stack-manipulation-instructions-{}"
_LEAST_ALIGNMENT = 16


@declare(
    "alloca",
    "[local] u32|u64",
    "T = T u32?",
    manual=_MANUAL,
    traits=Trait.MACRO,
    differs="A thread has more stack than the device's limit says.",
)
def _allocate(writer: Writer, op: Op) -> None:
    asked = op.sources[1] if op.sources[1:] else ir.Integer(_LEAST_ALIGNMENT)
    if not isinstance(asked, ir.Integer) or asked.value.bit_count() != 1:
        raise PTXError(f"PTX line {op.instruction.line}: alloca's alignment must be a constant power of 2")
    alignment, fits = max(asked.value, _LEAST_ALIGNMENT), Block()
    above = writer.compute("b64", "add.u64", ALLOCA_POINTER, alignment - 1)
    start = writer.compute("b64", "and.b64", above, -alignment)
    size = writer.compute("b64", f"cvt.u64.{op.type}", op.sources[0])
    writer.emit("add.u64", ALLOCA_POINTER, start, writer.compute("b64", "min.u64", size, 1 << 32))
    writer.jump_if(writer.compute("pred", "setp.le.u64", ALLOCA_POINTER, STACK_POINTER), fits)
    writer.emit("cuore_builtin.stack_overflow")
    writer.jump(None)
    writer.fall_into(fits)
    writer.emit(f"mov.{op.type}", op.results[0], start)


@declare("stacksave", "u32|u64", "T =", manual=_MANUAL, traits=Trait.MACRO)
def _save(writer: Writer, op: Op) -> None:
    writer.emit(f"mov.{op.type}", op.results[0], ALLOCA_POINTER)


@declare("stackrestore", "u32|u64", "= T", manual=_MANUAL, traits=Trait.MACRO)
def _restore(writer: Writer, op: Op) -> None:
    writer.emit(f"cvt.u64.{op.type}", ALLOCA_POINTER, op.sources[0])
