"""Memory that a thread allocates on its own stack."""

from __future__ import annotations

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.simt.flatten.stack import ALLOCA_POINTER, STACK_POINTER
from cuore.simt.graph import Block, Writer
from cuore.simt.table import Form, Trait, declare

_MANUAL = "stack-manipulation-instructions-{}"
_LEAST_ALIGNMENT = 16


@declare(
    "alloca",
    "[local] u32|u64",
    "T = T u32?",
    manual=_MANUAL,
    traits=Trait.MACRO,
    differs="A thread has 32 KiB of stack, whatever the device's limit says.",
)
def _allocate(writer: Writer, form: Form) -> None:
    asked = form.sources[1] if form.sources[1:] else ir.Integer(_LEAST_ALIGNMENT)
    if not isinstance(asked, ir.Integer) or asked.value.bit_count() != 1:
        raise PTXError(f"PTX line {form.instruction.line}: alloca's alignment must be a constant power of 2")
    alignment, fits = max(asked.value, _LEAST_ALIGNMENT), Block()
    above = writer.compute("b64", "add.u64", ALLOCA_POINTER, alignment - 1)
    start = writer.compute("b64", "and.b64", above, -alignment)
    size = writer.compute("b64", f"cvt.u64.{form.type}", form.sources[0])
    writer.emit("add.u64", ALLOCA_POINTER, start, writer.compute("b64", "min.u64", size, 1 << 32))
    writer.jump_if(writer.compute("pred", "setp.le.u64", ALLOCA_POINTER, STACK_POINTER), fits)
    writer.emit("cuore_builtin.stack_overflow")
    writer.jump(None)
    writer.fall_into(fits)
    writer.emit(f"mov.{form.type}", form.results[0], start)


@declare("stacksave", "u32|u64", "T =", manual=_MANUAL, traits=Trait.MACRO)
def _save(writer: Writer, form: Form) -> None:
    writer.emit(f"mov.{form.type}", form.results[0], ALLOCA_POINTER)


@declare("stackrestore", "u32|u64", "= T", manual=_MANUAL, traits=Trait.MACRO)
def _restore(writer: Writer, form: Form) -> None:
    writer.emit(f"cvt.u64.{form.type}", ALLOCA_POINTER, form.sources[0])
