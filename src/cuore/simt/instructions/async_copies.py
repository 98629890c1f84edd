"""Asynchronous copies, stores and reductions.

Each is complete when its instruction is, so waiting for a group of them is never needed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.simt.abi import AccessKind, Space
from cuore.simt.builder import WARP, Value
from cuore.simt.emit.warp import Warp
from cuore.simt.graph import Block, Writer
from cuore.simt.instructions.atomics import OPERATIONS
from cuore.simt.instructions.mbarrier import OWN_SHARED
from cuore.simt.instructions.memory import elements
from cuore.simt.memory.lane_loops import lanes_of
from cuore.simt.memory.rows import Port, Rows, addresses_of, outline_with_ports
from cuore.simt.table import Form, Trait, declare, unsupported

_MANUAL = "data-movement-and-conversion-instructions-"
_COMPLETES = "mbarrier::complete_tx::bytes"
_EARLY = "It completes at once, so a kernel that forgets to wait for it still gets the data."
_BULK_BYTES = 16


def _hint(instruction: ir.Instruction) -> str:
    return " b64" * ("L2::cache_hint" in instruction.modifiers)


def _copy_bytes(target: Value, source: Value, length: Value) -> None:
    """The checker gives a null pointer for a stretch that it refuses."""
    builder, null = length.builder, Value(length.builder, "null", "ptr")
    with builder.when(target.compare("ne", null) & source.compare("ne", null), likely=True):
        builder.call("llvm.memmove", "void", 1, target, source, length.resize(64), "i1 false")


@declare(
    "cp",
    f"async ca|cg {OWN_SHARED} global [L2::cache_hint] [L2::64B|L2::128B|L2::256B]",
    lambda instruction: f"= addr addr u32 u32?{_hint(instruction)}",
    manual=f"{_MANUAL}cp-async",
    traits=Trait.MACRO,
    differs=_EARLY,
)
def _copy(writer: Writer, form: Form) -> None:
    """Its fourth operand is either how many bytes to read or whether to read none."""
    target, source, size, *limit = form.sources[: len(form.sources) - ("L2::cache_hint" in form)]
    if not isinstance(size, ir.Integer) or size.value not in ((16,) if "cg" in form else (4, 8, 16)):
        raise PTXError(f"PTX line {form.instruction.line}: {form.instruction.mnemonic} cannot copy that size")
    if limit and isinstance(limit[0], ir.Register) and writer.graph.registers[limit[0].name] == "pred":
        limit = [writer.compute("b32", "selp.b32", 0, size, limit[0])]
    operands = zip((target, source, size, *limit), form.source_types, strict=False)
    writer.append(form.lowered_by(_copy_rows, list(operands)))


def _copy_rows(warp: Warp, form: Form) -> None:
    size = warp.shape(form, 2).constant
    assert size is not None

    def copy(
        shared: Port, whole: Port, part: Port, mask: Value, targets: Value, sources: Value, *limits: Value
    ) -> None:
        buffer, full = mask.builder.buffer(WARP * size), mask
        for lengths in limits:
            buffer.store(mask.builder.constant("i32", 0, WARP * size // 4), align=64)
            full = lengths.compare("uge", size).bitcast("i32") & mask
            partial = lengths.compare("ne", 0).bitcast("i32") & (mask ^ full)
            with (
                mask.builder.when(partial.compare("ne", 0), likely=False),
                lanes_of(partial, [sources, lengths]) as (lane, (source, length)),
            ):
                _copy_bytes(buffer.offset(lane * size), part.stretch(source, length, lane), length)
        whole.read(sources, full, buffer)
        shared.write(targets, mask, buffer)

    uses = (
        Rows(Space.SHARED, AccessKind.STORE, size),
        Rows(Space.GLOBAL, AccessKind.LOAD, size),
        Rows(Space.GLOBAL, AccessKind.LOAD, 1),
    )
    addresses = addresses_of(warp, form, 0, Space.SHARED), addresses_of(warp, form, 1, Space.GLOBAL)
    limits = [warp.read(form, 3)] if form.sources[3:] else []
    outline_with_ports(warp, form, uses, copy, warp.mask, *addresses, *limits)


@declare("cp", "async commit_group|wait_all", "=", manual=f"{_MANUAL}cp-async-wait-group", traits=Trait.MACRO)
@declare("cp", "async wait_group", "= u32", manual=f"{_MANUAL}cp-async-wait-group", traits=Trait.MACRO)
@declare(
    "cp", "async bulk commit_group", "=", manual=f"{_MANUAL}cp-async-bulk-commit-group", traits=Trait.MACRO
)
@declare(
    "cp",
    "async bulk wait_group [read]",
    "= u32",
    manual=f"{_MANUAL}cp-async-bulk-wait-group",
    traits=Trait.MACRO,
)
@declare(
    "cp",
    "async bulk prefetch L2 global [L2::cache_hint]",
    "= addr u32 b64?",
    manual=f"{_MANUAL}cp-async-bulk-prefetch",
    traits=Trait.MACRO,
)
def _nothing(_writer: Writer, _form: Form) -> None:
    """No copy is ever outstanding, and a prefetch changes no result."""


def _spaces(instruction: ir.Instruction) -> list[Space]:
    """The target's and the source's."""
    names = {"global": Space.GLOBAL, "shared::cta": Space.SHARED, "shared::cluster": Space.SHARED_CLUSTER}
    return [names[modifier] for modifier in instruction.modifiers if modifier in names]


def _bulk_operands(instruction: ir.Instruction) -> str:
    if (_COMPLETES in instruction.modifiers) == (_spaces(instruction)[0] is Space.GLOBAL):
        raise unsupported(instruction, f"the instruction {instruction.mnemonic}")
    barrier = " addr" * (_COMPLETES in instruction.modifiers)
    blocks = " b16" * ("multicast::cluster" in instruction.modifiers)
    return f"= addr addr u32{barrier}{blocks}{_hint(instruction)}"


def _as_number(writer: Writer, address: ir.Operand) -> ir.Register:
    assert isinstance(address, ir.Address)
    assert not isinstance(address.base, ir.Symbol)
    return writer.compute("b64", "add.s64", address.base or 0, address.offset)


@contextmanager
def _counting(writer: Writer, limit: ir.Operand, step: int) -> Iterator[ir.Register]:
    """A loop whose 32-bit counter goes from 0 to below `limit`."""
    counter, head, after = writer.compute("b32", "mov.b32", 0), Block(), Block()
    writer.fall_into(head)
    writer.jump_if(writer.compute("pred", "setp.ge.u32", counter, limit), after)
    yield counter
    writer.emit("add.u32", counter, counter, step)
    writer.block.successors = [head]
    writer.start(after)


def _complete(writer: Writer, space: str, barrier: ir.Operand, size: ir.Operand | int) -> None:
    writer.emit(f"mbarrier.complete_tx.relaxed.cluster{space and '.'}{space}.b64", barrier, size)


@declare(
    "cp",
    f"async bulk shared::cta global {_COMPLETES} [L2::cache_hint]",
    _bulk_operands,
    manual=f"{_MANUAL}cp-async-bulk",
    traits=Trait.MACRO,
    differs=_EARLY,
)
@declare(
    "cp",
    f"async bulk shared::cluster global {_COMPLETES} [multicast::cluster] [L2::cache_hint]",
    _bulk_operands,
    manual=f"{_MANUAL}cp-async-bulk",
    traits=Trait.MACRO,
)
@declare(
    "cp",
    f"async bulk shared::cluster shared::cta {_COMPLETES}",
    _bulk_operands,
    manual=f"{_MANUAL}cp-async-bulk",
    traits=Trait.MACRO,
)
@declare(
    "cp",
    "async bulk global shared::cta bulk_group [L2::cache_hint]",
    _bulk_operands,
    manual=f"{_MANUAL}cp-async-bulk",
    traits=Trait.MACRO,
)
def _bulk_copy(writer: Writer, form: Form) -> None:
    target, source, size, *rest = form.sources

    def copy(target: ir.Operand, barrier: ir.Operand | None) -> None:
        writer.append(form.lowered_by(_copy_stretches, [(target, "addr"), (source, "addr"), (size, "u32")]))
        if barrier:
            _complete(writer, form.which("shared::cta|shared::cluster"), barrier, size)

    if "multicast::cluster" not in form:
        copy(target, rest[0] if _COMPLETES in form else None)
        return
    places = [_as_number(writer, address) for address in (target, rest[0])]
    blocks = writer.compute("b32", "cvt.u32.u16", rest[1])
    with _counting(writer, ir.Special("%cluster_nctarank"), 1) as rank:
        chosen, skip = writer.compute("b32", "bfe.u32", blocks, rank, 1), Block()
        writer.jump_if(writer.compute("pred", "setp.eq.u32", chosen, 0), skip)
        copy(*(ir.Address(writer.compute("b32", "mapa.shared::cluster.u32", at, rank)) for at in places))
        writer.fall_into(skip)


def _copy_stretches(warp: Warp, form: Form) -> None:
    def copy(into: Port, out_of: Port, mask: Value, *vectors: Value) -> None:
        with lanes_of(mask, vectors) as (lane, (target, source, size)):
            _copy_bytes(into.stretch(target, size, lane), out_of.stretch(source, size, lane), size)

    into, out_of = _spaces(form.instruction)
    uses = Rows(into, AccessKind.STORE, _BULK_BYTES), Rows(out_of, AccessKind.LOAD, _BULK_BYTES)
    addresses = addresses_of(warp, form, 0, into), addresses_of(warp, form, 1, out_of)
    outline_with_ports(warp, form, uses, copy, warp.mask, *addresses, warp.read(form, 2))


def _bulk_reduce(writer: Writer, form: Form) -> None:
    """A loop of `red`, as each element is reduced atomically and on its own."""
    space, operation, size = form.which("global|shared::cluster"), form.which(OPERATIONS), form.sources[2]
    starts = [_as_number(writer, address) for address in form.sources[:2]]
    bits = max(ir.TYPE_BITS[form.type], 32)
    words = tuple(writer.graph.temporary(f"b{bits}") for _ in range(8 * _BULK_BYTES // bits))
    with _counting(writer, size, _BULK_BYTES) as done:
        target, source = (writer.compute("b64", "mad.wide.u32", done, 1, start) for start in starts)
        writer.emit(f"ld.shared.v{len(words)}.b{bits}", ir.Group("{", words), ir.Address(source))
        if form.type in ("f16", "bf16"):
            mnemonic = f"red.global.{operation}.noftz.v4.{form.type}x2"
            writer.emit(mnemonic, ir.Address(target), ir.Group("{", words))
        else:
            for index, word in enumerate(words):
                writer.emit(
                    f"red.{space}.{operation}.{form.type}", ir.Address(target, index * bits // 8), word
                )
    if _COMPLETES in form:
        _complete(writer, space, form.sources[3], size)


_CLUSTER_REDUCTIONS = ("and|or|xor b32", "add|min|max u32|s32", "inc|dec u32", "add u64")
_GLOBAL_REDUCTIONS = (
    "and|or|xor b32|b64",
    "add|min|max u32|s32|u64",
    "inc|dec u32",
    "min|max s64|f16|bf16",
    "add f32|f64",
    "add noftz f16|bf16",
)
for _route, _reductions in (
    (f"shared::cluster shared::cta {_COMPLETES}", _CLUSTER_REDUCTIONS),
    ("global shared::cta bulk_group [L2::cache_hint]", _GLOBAL_REDUCTIONS),
):
    for _reduction in _reductions:
        declare(
            "cp",
            f"reduce async bulk {_route} {_reduction}",
            _bulk_operands,
            manual=f"{_MANUAL}cp-reduce-async-bulk",
            traits=Trait.MACRO,
        )(_bulk_reduce)


@declare(
    "st",
    f"async [weak] [cluster] [shared::cluster] {_COMPLETES} [v2|v4] b32|b64|u32|u64|s32|s64|f32|f64",
    lambda instruction: f"= addr T*{elements(instruction)} addr",
    manual=f"{_MANUAL}st-async",
    traits=Trait.MACRO,
    differs=_EARLY,
)
def _store_and_complete(writer: Writer, form: Form) -> None:
    target, *values, barrier = form.sources
    space = form.which("shared::cluster")
    modifiers = space, form.which("v2|v4"), form.which(OPERATIONS), form.type
    writer.emit(".".join(filter(None, (form.opcode, *modifiers))), target, *values)
    _complete(writer, space, barrier, len(values) * ir.TYPE_BITS[form.type] // 8)


for _reduction in (*_CLUSTER_REDUCTIONS, "add s64"):
    declare(
        "red",
        f"async relaxed cluster [shared::cluster] {_COMPLETES} {_reduction}",
        "= addr T addr",
        manual="parallel-synchronization-and-communication-instructions-red-async",
        traits=Trait.MACRO,
    )(_store_and_complete)
