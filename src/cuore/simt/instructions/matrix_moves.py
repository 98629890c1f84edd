"""`ldmatrix`, `stmatrix` and `movmatrix`.

A register holds an 8x8 matrix of 16-bit elements, four lanes to a row. So its 32 lanes, in order, are the
matrix's eight rows of 16 bytes.
"""

from __future__ import annotations

from collections.abc import Sequence

from cuore.ptx import ir
from cuore.simt import memory
from cuore.simt.abi import AccessKind
from cuore.simt.builder import WARP, Value
from cuore.simt.emit.warp import Warp
from cuore.simt.instructions.collectives import converge
from cuore.simt.memory.rows import Port, Rows, addresses_of, outline_with_ports
from cuore.simt.table import Form, Trait, declare

MANUAL = "warp-level-matrix-instructions-{}"
ROW_BYTES, MATRIX_BYTES = 16, 128
_MODIFIERS = "sync aligned m8n8 x1|x2|x4 [trans] [shared|shared::cta] b16"


def transposed(matrix: Value) -> Value:
    order = [8 * row + column for column in range(8) for row in range(8)]
    return matrix.bitcast("i16").shuffle(order).bitcast("i32")


def load_registers(start: Value, count: int, element: str = "i32") -> list[Value]:
    size = WARP * start.builder.constant(element, 0).bits // 8
    return [start.offset(index * size).load(element, WARP, align=64) for index in range(count)]


def store_registers(start: Value, registers: Sequence[Value]) -> None:
    offset = 0
    for register in registers:
        start.offset(offset).store(register, align=64)
        offset += register.lanes * register.bits // 8


def transpose_in_place(matrices: Value, count: int) -> None:
    store_registers(matrices, [transposed(matrix) for matrix in load_registers(matrices, count)])


def _count(instruction: ir.Instruction) -> int:
    return next(int(modifier[1]) for modifier in instruction.modifiers if modifier in ("x1", "x2", "x4"))


@declare("ldmatrix", _MODIFIERS, lambda i: f"b32*{_count(i)} = addr", manual=MANUAL, traits=Trait.CONVERGED)
@declare("stmatrix", _MODIFIERS, lambda i: f"= addr b32*{_count(i)}", manual=MANUAL, traits=Trait.CONVERGED)
def _transfer(warp: Warp, form: Form) -> None:
    converge(warp, form.instruction)
    count, space, loads = _count(form.instruction), memory.space_of(form), form.opcode == "ldmatrix"

    def transfer(port: Port, mask: Value, addresses: Value, matrices: Value) -> None:
        givers = mask & (1 << 8 * count) - 1
        if loads:
            port.read(addresses, givers, matrices)
        if "trans" in form:
            transpose_in_place(matrices, count)
        if not loads:
            port.write(addresses, givers, matrices)

    scratch = warp.builder.scratch(count * MATRIX_BYTES)
    store_registers(scratch, [warp.read(form, index) for index in range(1, len(form.sources))])
    rows = Rows(space, AccessKind.LOAD if loads else AccessKind.STORE, ROW_BYTES)
    outline_with_ports(warp, form, [rows], transfer, warp.mask, addresses_of(warp, form, 0, space), scratch)
    warp.write_all(form, load_registers(scratch, len(form.results)))


@declare("movmatrix", "sync aligned m8n8 trans b16", "b32 = b32", manual=MANUAL, traits=Trait.CONVERGED)
def _transpose(warp: Warp, form: Form) -> None:
    converge(warp, form.instruction)
    warp.write(form, 0, transposed(warp.read(form, 0)))
