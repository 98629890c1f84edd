"""`wgmma`: each warp of a group of four multiplies its own 16 rows, at once.

Shared memory holds *core matrices* of eight 16-byte rows, each of which makes one register, as in `ldmatrix`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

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
from cuore.simt.instructions.mma import FP8, MODES, dimensions, is_sparse, register_count, register_type
from cuore.simt.instructions.sparsity import DIFFERS, densified
from cuore.simt.instructions.tensor_core import COLUMNS, ROWS, Product
from cuore.simt.memory.rows import Port, Rows, outline_with_ports
from cuore.simt.table import Form, Trait, declare, type_modifiers

_MANUAL = "asynchronous-warpgroup-level-matrix-instructions-wgmma-{}"
_EARLY = "It completes at once, so a kernel that forgets to wait for it still gets the result."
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
    metadata = " b32 u32" * is_sparse(instruction)
    return f"{register_type(accumulator)}*{count} = {a} b64{metadata} pred{signs}{transposes}"


def _read_core_matrices(
    port: Port, descriptor: Value, eighth: Value, step: Value, into: Value, *, turned: bool
) -> None:
    """Reads four of them. Each lane is given its group of eight rows or columns, and its step along K."""
    builder = into.builder
    start, leading, stride = (((descriptor >> at).resize(32) & 0x3FFF).splat() << 4 for at in (0, 16, 32))
    mode, phase = (descriptor >> 62).resize(32), (descriptor >> 49).resize(32).splat()
    doublings = ((4 - mode) & 3).splat()  # of 16 bytes, to the width of the swizzle
    chunk_bits, is_plain = (doublings.like(1) << doublings) - 1, mode.compare("eq", 0)
    along, across = (eighth, step) if turned else (step, eighth)
    swizzled = ((along & chunk_bits) << 4) + (along >> doublings) * leading + across * stride
    row = builder.vector("i32", [lane % 8 * ROW_BYTES for lane in range(WARP)]) << doublings
    addresses = start + row + is_plain.select(eighth * stride + step * leading, swizzled)
    addresses ^= ((addresses >> 7) - phase & chunk_bits) << 4
    port.read(port.in_own_block(addresses), builder.constant("i32", -1), into)
    if turned:
        transpose_in_place(into, 4)


def _options(form: Form) -> Sequence[ir.Operand]:
    """The scales of A and B, and whether each is transposed, as far as the form has them."""
    return form.sources[form.source_types.index("pred") + 1 :]


def _write_product(
    form: Form, port: Port, accumulates: Value, registers: Value, b_descriptor: Value, *a_descriptor: Value
) -> None:
    """`registers` holds the accumulators, and then A, the metadata and its selector where there are any."""
    builder, sparse, count = registers.builder, is_sparse(form.instruction), len(form.results)
    accumulator, a_type, b_type = form.types
    product = Product(a_type, b_type, accumulator, 8 << sparse, form.which(MODES))
    tiles, steps = dimensions(form.instruction).n // COLUMNS, product.words // 4
    options = [option.value for option in _options(form) if isinstance(option, ir.Integer)]
    matrix = builder.vector("i32", [lane // 8 for lane in range(WARP)])

    a = registers.offset(count * MATRIX_BYTES)
    for descriptor in a_descriptor:
        eighth = ((port.warp_number & _GROUP_WARPS - 1) << 1).splat() + (matrix & 1)
        _read_core_matrices(port, descriptor, eighth, matrix >> 1, a, turned=options[2:3] == [1])
    if options and options[0] != options[1]:
        signs = _SIGNS[ir.TYPE_BITS[a_type]]
        store_registers(a, [register ^ signs for register in load_registers(a, _A_REGISTERS)])
    if sparse:
        *stored, metadata, selector = load_registers(a, _A_REGISTERS + 2)
        store_registers(a, densified(a_type, stored, metadata, selector))

    b = builder.buffer((tiles + 1) * product.b_bytes)
    with builder.repeat(-(-tiles * steps // 4)) as turn:
        number = ((turn << 2).splat() + matrix).intrinsic("umin", tiles * steps - 1)
        eighth, step, into = number >> 1 + sparse, number & steps - 1, b.offset(turn * (4 * MATRIX_BYTES))
        _read_core_matrices(port, b_descriptor, eighth, step, into, turned=options[2:][-1:] == [1])
    with builder.when(~accumulates):
        builder.call("llvm.memset", "void", 1, registers, "i8 0", f"i64 {count * MATRIX_BYTES}", "i1 false")
    product.accumulate(a, b, registers, tiles)


def _multiply(warp: Warp, form: Form) -> None:
    """The sources are the accumulators, and then the instruction's own."""
    converge(warp, form.instruction)
    held, count = _a_in_registers(form.instruction), len(form.results)
    scratch = warp.builder.scratch((count + 2 * _A_REGISTERS) * MATRIX_BYTES)
    b_index, keeps = count + (_A_REGISTERS if held else 1), form.source_types.index("pred")
    places = [
        *enumerate(range(b_index if held else count)),
        *enumerate(range(b_index + 1, keeps), count + _A_REGISTERS),
    ]
    for place, index in places:
        scratch.offset(place * MATRIX_BYTES).store(warp.read(form, index), align=64)
    descriptors = [warp.read_first(form, index) for index in ((b_index,) if held else (b_index, count))]
    operands = warp.read_first(form, keeps), scratch, *descriptors
    rows = Rows(Space.SHARED, AccessKind.LOAD, ROW_BYTES)
    outline_with_ports(warp, form, [rows], partial(_write_product, form), *operands, variant=_options(form))
    for index in range(count):
        warp.write(form, index, scratch.offset(index * MATRIX_BYTES).load("i32", WARP, align=64))


def _start_multiplying(writer: Writer, form: Form) -> None:
    options, allowed = _options(form), [(1, -1), (1, -1), (0, 1), (0, 1)]
    if not all(isinstance(o, ir.Integer) and o.value in ok for o, ok in zip(options, allowed, strict=False)):
        raise PTXError(f"PTX line {form.instruction.line}: wgmma's scales are 1 or -1, and transposes 0 or 1")
    sources = zip((*form.results, *form.sources), (*form.result_types, *form.source_types), strict=True)
    writer.append(form.lowered_by(_multiply, list(sources), Trait.CONVERGED))


def _shapes(k: int, *, integers: bool = False) -> str:
    return "|".join(f"m64n{n}k{k}" for n in range(8, 257, 8) if not integers or n < 32 or n % 16 == 0)


def _forms(depth: int) -> list[str]:
    """`depth` is K for 32-bit elements."""
    return [
        f"{_shapes(depth)} f32 tf32 tf32",
        f"{_shapes(2 * depth)} f16|f32 f16 f16",
        f"{_shapes(2 * depth)} f32 bf16 bf16",
        f"{_shapes(4 * depth)} f16|f32 {FP8} {FP8}",
        f"{_shapes(4 * depth, integers=True)} [satfinite] s32 s8|u8 s8|u8",
    ]


for _density, _modifier_lists, _differs in (
    ("", [*_forms(8), f"{_shapes(256, integers=True)} s32 b1 b1 and popc"], _EARLY),
    ("sp", _forms(16), DIFFERS),
):
    for _modifiers in _modifier_lists:
        declare(
            "wgmma",
            f"mma_async {_density} sync aligned {_modifiers}",
            _operands,
            manual=_MANUAL.format("mma-sp" if _density else "mma"),
            traits=Trait.MACRO,
            differs=_differs,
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
