"""`wgmma`: each warp of a group of four multiplies its own 16 rows, at once.

Shared memory holds *core matrices* of eight 16-byte rows, each of which makes one register, as in `ldmatrix`.
"""

from __future__ import annotations

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.simt import abi
from cuore.simt.abi import AccessKind, Space
from cuore.simt.builder import WARP, Value
from cuore.simt.emit.warp import Warp
from cuore.simt.graph import Writer
from cuore.simt.instructions.collectives import converge
from cuore.simt.instructions.matrix_moves import (
    MATRIX_BYTES,
    ROW_BYTES,
    load_registers,
    store_registers,
    transpose_in_place,
)
from cuore.simt.instructions.mma import FP8, MODES, dimensions, register_count, register_type
from cuore.simt.instructions.tensor_core import COLUMNS, ROWS, Product
from cuore.simt.memory.rows import Port, Rows, outline_with_ports
from cuore.simt.table import Form, Trait, declare, type_modifiers

_MANUAL = "asynchronous-warpgroup-level-matrix-instructions-wgmma-{}"
_GROUP_WARPS = 4
_A_REGISTERS = 4
_SIGNS = {32: 0x80000000, 16: 0x80008000, 8: 0x80808080}


def _a_in_registers(instruction: ir.Instruction) -> bool:
    return any(isinstance(operand, ir.Group) for operand in instruction.operands[1:])


def _operands(instruction: ir.Instruction) -> str:
    accumulator, factor, _ = type_modifiers(instruction)
    count, held = register_count(ROWS * dimensions(instruction).n, accumulator), _a_in_registers(instruction)
    signs = " s32 s32" * (accumulator != "s32")
    transposes = " s32" * (2 - held) * (ir.TYPE_BITS[factor] == 16)
    a = f"b32*{_A_REGISTERS}" if held else "b64"
    return f"{register_type(accumulator)}*{count} = {a} b64 pred{signs}{transposes}"


def _read_core_matrices(port: Port, descriptor: Value, eighths: Value, turned: bool, into: Value) -> None:
    """Reads four of them. In `eighths`, each lane has twice its group of eight rows, plus its step along K."""
    builder = into.builder
    start, leading, stride = (((descriptor >> at).resize(32) & 0x3FFF).splat() << 4 for at in (0, 16, 32))
    mode, phase = (descriptor >> 62).resize(32), (descriptor >> 49).resize(32).splat()
    doublings = ((4 - mode) & 3).splat()  # of 16 bytes, to the width of the swizzle
    chunk_bits, is_plain = (doublings.like(1) << doublings) - 1, mode.compare("eq", 0)
    eighth, step, row = eighths >> 1, eighths & 1, builder.vector("i32", [lane % 8 for lane in range(WARP)])
    if turned:
        swizzled = ((eighth & chunk_bits) << 4) + (eighth >> doublings) * leading + step * stride
    else:
        swizzled = eighth * stride + (step << 4)
    addresses = start + (row << 4 << doublings) + is_plain.select(eighth * stride + step * leading, swizzled)
    addresses ^= ((addresses >> 7) - phase & chunk_bits) << 4
    port.read(port.in_own_block(addresses), builder.constant("i32", -1), into)
    if turned:
        transpose_in_place(into, 4)


def _multiply(warp: Warp, form: Form) -> None:
    """The sources are the instruction's, and then the accumulators."""
    converge(warp, form.instruction)
    builder, held, count = warp.builder, _a_in_registers(form.instruction), len(form.results)
    accumulator, a_type, b_type = form.types
    product = Product(a_type, b_type, accumulator, 8, form.which(MODES))
    tiles, b_index = dimensions(form.instruction).n // COLUMNS, _A_REGISTERS if held else 1
    options = [o.value for o in form.sources[b_index + 2 : -count] if isinstance(o, ir.Integer)]
    negates = bool(options) and options[0] != options[1]
    turns_a, turns_b = bool(options[3:] and options[2]), bool(options[2:] and options[-1])

    def multiply(port: Port, accumulates: Value, a: Value, b_descriptor: Value, *a_descriptor: Value) -> None:
        inner, sums = a.builder, a.offset(_A_REGISTERS * MATRIX_BYTES)
        matrix, b = [lane // 8 for lane in range(WARP)], inner.buffer((tiles + 1) * product.b_bytes)
        for descriptor in a_descriptor:
            own = (port.warp_number & _GROUP_WARPS - 1).splat() << 2
            eighths = own + inner.vector("i32", [index % 2 * 2 + index // 2 for index in matrix])
            _read_core_matrices(port, descriptor, eighths, turns_a, a)
        if negates:
            store_registers(
                a, [part ^ _SIGNS[ir.TYPE_BITS[a_type]] for part in load_registers(a, _A_REGISTERS)]
            )
        with inner.repeat((tiles + 1) // 2) as pair:
            eighths = ((pair << 2).splat() + inner.vector("i32", matrix)).intrinsic("umin", 2 * tiles - 1)
            _read_core_matrices(port, b_descriptor, eighths, turns_b, b.offset(pair * (2 * product.b_bytes)))
        with inner.when(~accumulates):
            inner.call("llvm.memset", "void", 1, sums, "i8 0", f"i64 {count * MATRIX_BYTES}", "i1 false")
        product.accumulate(a, b, sums, tiles)

    scratch = builder.scratch((_A_REGISTERS + count) * MATRIX_BYTES)
    sums, first = scratch.offset(_A_REGISTERS * MATRIX_BYTES), len(form.sources) - count
    store_registers(scratch, [warp.read(form, index) for index in range(_A_REGISTERS * held)])
    for index in range(count):
        sums.offset(index * MATRIX_BYTES).store(warp.read(form, first + index), align=64)
    descriptors = [warp.read_first(form, index) for index in ((b_index,) if held else (b_index, 0))]
    rows, operands = (
        Rows(Space.SHARED, AccessKind.LOAD, ROW_BYTES),
        (warp.read_first(form, b_index + 1), scratch),
    )
    outline_with_ports(warp, form, [rows], multiply, *operands, *descriptors, variant=tuple(options))
    for index in range(count):
        warp.write(form, index, sums.offset(index * MATRIX_BYTES).load("i32", WARP, align=64))


def _start_multiplying(writer: Writer, form: Form) -> None:
    options = form.sources[form.source_types.index("pred") + 1 :]
    allowed = [(1, -1), (1, -1), (0, 1), (0, 1)]
    if not all(isinstance(o, ir.Integer) and o.value in ok for o, ok in zip(options, allowed, strict=False)):
        raise PTXError(f"PTX line {form.instruction.line}: wgmma's scales are 1 or -1, and transposes 0 or 1")
    sources = zip((*form.sources, *form.results), (*form.source_types, *form.result_types), strict=True)
    writer.append(form.lowered_by(_multiply, list(sources), Trait.CONVERGED))


def _shapes(k: int, *, integers: bool = False) -> str:
    return "|".join(f"m64n{n}k{k}" for n in range(8, 257, 8) if not integers or n < 32 or n % 16 == 0)


for _modifiers in (
    f"{_shapes(16)} f16|f32 f16 f16",
    f"{_shapes(16)} f32 bf16 bf16",
    f"{_shapes(8)} f32 tf32 tf32",
    f"{_shapes(32)} f16|f32 {FP8} {FP8}",
    f"{_shapes(32, integers=True)} [satfinite] s32 s8|u8 s8|u8",
    f"{_shapes(256, integers=True)} s32 b1 b1 and popc",
):
    declare(
        "wgmma",
        f"mma_async sync aligned {_modifiers}",
        _operands,
        manual=_MANUAL.format("mma"),
        traits=Trait.MACRO,
        differs="It completes at once, so a kernel that forgets to wait for it still gets the result.",
    )(_start_multiplying)


@declare("wgmma", "fence|commit_group sync aligned", "=", manual=_MANUAL.format("fence"), traits=Trait.MACRO)
def _nothing(_writer: Writer, _form: Form) -> None:
    """No product is ever outstanding."""


@declare(
    "wgmma", "wait_group sync aligned", "= u32", manual=_MANUAL.format("wait-group"), traits=Trait.BLOCKS
)
def _wait(warp: Warp, form: Form) -> None:
    """Waits for the group's other warps too: pipelines let one thread release a buffer for all four."""
    group = warp.machine.warp_number.binary("udiv", _GROUP_WARPS)
    warp.machine.set_strand(id=group + abi.NAMED_BARRIERS, count=_GROUP_WARPS * WARP)
    warp.flow.suspend(abi.Wait.BARRIER, form.instruction)
