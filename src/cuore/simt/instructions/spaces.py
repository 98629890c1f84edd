"""Conversions between generic addresses, which are the host's own, and offsets in a state space.

In a kernel that addresses other blocks' shared memory, a shared address has its block's rank in the top byte,
as on a GPU, and means the same in every block. Elsewhere it counts from the block's own, as constants can.
"""

from __future__ import annotations

from cuore.ptx import ir
from cuore.simt.abi import RANK_SHIFT
from cuore.simt.instructions.memory import SHARED
from cuore.simt.ir.cfg import Writer
from cuore.simt.ir.table import Op, Trait, declare

_MOVEMENT = "data-movement-and-conversion-instructions-{}"
_SPACES = f"global|local|const|param|param::entry|{SHARED}"
_STARTS = {"shared": "shared", "local": "local", "const": "module_data", "param": "parameters"}
_STRIDE, _CLUSTER = ir.Special("%cuore.shared_stride"), ir.Special("%cuore.cluster_shared")


def _start(space: str, *, clustered: bool = False) -> ir.Special:
    if clustered and space.startswith("shared"):
        return _CLUSTER
    return ir.Special(f"%cuore.{_STARTS[space.partition('::')[0]]}")


@declare("cvta", f"[to] {_SPACES} u32|u64", "T = T", manual=_MOVEMENT, traits=Trait.MACRO)
def _convert_address(writer: Writer, op: Op) -> None:
    space, result, address = op.which(_SPACES), op.results[0], op.sources[0]
    if space == "global":
        writer.emit(f"mov.{op.type}", result, address)
        return
    start = _start(space, clustered=writer.graph.cluster_addresses)
    if "to" in op:
        writer.emit(f"sub.{op.type}", result, address, start)
    else:
        offset = writer.compute("b64", "cvt.s64.s32", address) if space.startswith("shared") else address
        writer.emit(f"add.{op.type}", result, offset, start)


@declare("isspacep", _SPACES, "pred = u64", manual=_MOVEMENT, traits=Trait.MACRO)
def _is_in_space(writer: Writer, op: Op) -> None:
    def within(space: str) -> ir.Register:
        start = _CLUSTER if space == "shared::cluster" else _start(space)
        size: ir.Operand = ir.Special(f"%cuore.{space.partition('::')[0]}_bytes")
        if space == "shared::cluster":
            size = writer.compute("b64", "mul.wide.u32", _STRIDE, ir.Special("%cluster_nctarank"))
        return writer.compute(
            "pred", "setp.lt.u64", writer.compute("b64", "sub.u64", op.sources[0], start), size
        )

    if "global" not in op:
        writer.emit("mov.pred", op.results[0], within(op.which(_SPACES)))
        return
    elsewhere = writer.compute("pred", "or.pred", within("shared::cluster"), within("local"))
    writer.emit("not.pred", op.results[0], writer.compute("pred", "or.pred", elsewhere, within("const")))


def _rank_of(writer: Writer, op: Op) -> ir.Register:
    """The block whose shared memory holds the instruction's first source."""
    address = op.sources[0]
    if "shared::cluster" not in op:
        address = writer.compute("b32", "sub.u32", address, _CLUSTER)
    return writer.compute("b32", "shr.u32", address, RANK_SHIFT)


@declare("getctarank", "[shared::cluster] u32|u64", "u32 = T", manual=_MOVEMENT, traits=Trait.MACRO)
def _get_rank(writer: Writer, op: Op) -> None:
    writer.emit("mov.u32", op.results[0], _rank_of(writer, op))


@declare("mapa", "[shared::cluster] u32|u64", "T = T u32", manual=_MOVEMENT, traits=Trait.MACRO)
def _map_address(writer: Writer, op: Op) -> None:
    blocks = writer.compute("b32", "sub.s32", op.sources[1], _rank_of(writer, op))
    writer.emit(
        f"add.{op.type}",
        op.results[0],
        op.sources[0],
        writer.compute("b64", "mul.wide.s32", blocks, 1 << RANK_SHIFT),
    )
