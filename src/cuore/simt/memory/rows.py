"""The seam for instructions that move whole rows of bytes: matrix loads and stores, and asynchronous copies.

They work out their own addresses, in a function that is compiled once. A `Port` checks those there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt import abi
from cuore.simt.abi import AccessKind, Space
from cuore.simt.builder import WARP, Value
from cuore.simt.emit.warp import Warp, fit
from cuore.simt.machine import context_field
from cuore.simt.memory.access import within_blocks
from cuore.simt.memory.lane_loops import lanes_of
from cuore.simt.table import Form

_SHARED = (Space.SHARED, Space.SHARED_CLUSTER)


class Rows(NamedTuple):
    """Accesses of `size` bytes each, aligned to that, in shared, global or generic memory."""

    space: Space
    kind: AccessKind
    size: int


@dataclass(frozen=True, slots=True)
class Port:
    """Addresses are the PTX program's own: `i32` in shared memory, and `i64` elsewhere."""

    rows: Rows
    cluster_addresses: bool
    context: Value
    warp_number: Value
    site: Value

    def read(self, addresses: Value, mask: Value, buffer: Value) -> None:
        """Copies the row at each lane's address to that lane's place in `buffer`."""
        with lanes_of(mask, [self._admit(addresses, mask)]) as (lane, (pointer,)):
            buffer.offset(lane * self.rows.size).store(pointer.load("i8", self.rows.size))

    def write(self, addresses: Value, mask: Value, buffer: Value) -> None:
        with lanes_of(mask, [self._admit(addresses, mask)]) as (lane, (pointer,)):
            pointer.store(buffer.offset(lane * self.rows.size).load("i8", self.rows.size))

    def stretch(self, address: Value, length: Value, lane: Value) -> Value:
        """Checks one lane's access to `length` consecutive bytes, and returns where they are."""
        builder, pointer = address.builder, self._pointers(address)
        doubt = self._doubt(address, length) | (length & self.rows.size - 1).compare("ne", 0)
        size, wide = self.rows.size, length.resize(64)
        rows = (wide + (size - 1)).binary("udiv", size).resize(32)
        with builder.when(doubt, likely=False), builder.repeat(rows) as row:
            # The last row ends where the stretch does, so an odd length shows as a misaligned row.
            start = (row.resize(64) * size).intrinsic("smin", wide - size)
            self._ask_executor(pointer.offset(start).splat(), lane.like(1) << lane)
        return pointer

    def in_own_block(self, offsets: Value) -> Value:
        """The addresses of offsets into the block's own shared memory."""
        own, window = (start.convert("ptrtoint", "i32") for start in (self._field("shared"), self._window()))
        return offsets + (own - window).splat(offsets.lanes)

    def _admit(self, addresses: Value, mask: Value) -> Value:
        builder, pointers = mask.builder, self._pointers(addresses)
        doubts = self._doubt(addresses, builder.constant("i32", self.rows.size)).bitcast("i32") & mask
        with builder.when(doubts.compare("ne", 0), likely=False):
            self._ask_executor(pointers, mask)
        return pointers

    def _field(self, name: str) -> Value:
        return context_field(self.context, name)

    def _window(self) -> Value:
        return self._field("cluster_shared" if self.cluster_addresses else "shared")

    def _pointers(self, addresses: Value) -> Value:
        if self.rows.space in _SHARED:
            return self._window().offset(addresses)
        return addresses.convert("inttoptr", "ptr")

    def _doubt(self, addresses: Value, length: Value) -> Value:
        """Errs on the safe side, as `checks` does."""
        doubt = (addresses & self.rows.size - 1).compare("ne", 0)
        if self.rows.space in _SHARED:
            begin, size = length.like(0), self._field("shared_bytes")
            if self.cluster_addresses:
                (addresses,) = within_blocks(self._field, self.rows.space, [addresses])
        elif self.rows.kind is AccessKind.LOAD:
            return doubt
        else:
            guard = self._field("guards").offset(self.site * abi.GUARD_BYTES)
            begin, size = guard.load("i64", align=8), guard.offset(8).load("i64", align=8)
        room = size.intrinsic("usub.sat", length.resize(size.bits) - 1)
        lanes = addresses.lanes
        return doubt | (addresses - begin.splat(lanes)).compare("uge", room.splat(lanes))

    def _ask_executor(self, pointers: Value, mask: Value) -> None:
        self._field("addresses").store(pointers, align=64)
        operands = self.context, self.site, self.warp_number, mask
        mask.builder.invoke(self._field("access").name, "i32", 1, *operands)


def outline_with_ports(
    warp: Warp,
    form: Form,
    uses: Sequence[Rows],
    body: Callable[..., None],
    *operands: Value,
    variant: object = None,
) -> None:
    """Calls `body(*ports, *operands)`, which is compiled once for each mnemonic and `variant`."""
    key = form.instruction.mnemonic, tuple(uses), variant
    if warp.checker:
        from cuore.simt.checking.ports import outline_with_checked_ports

        outline_with_checked_ports(warp, form, uses, body, key, *operands)
        return
    machine, clustered = warp.machine, warp.analysis.graph.cluster_addresses
    sites = [machine.tables.site(form.instruction, use.space, use.kind, use.size, 1) for use in uses]

    def bound(context: Value, warp_number: Value, *inputs: Value) -> None:
        pairs = zip(uses, inputs, strict=False)
        body(*(Port(use, clustered, context, warp_number, site) for use, site in pairs), *inputs[len(uses) :])

    numbers = (warp.builder.constant("i32", site) for site in sites)
    warp.builder.outline(key, bound, machine.context_pointer, machine.warp_number, *numbers, *operands)


def addresses_of(warp: Warp, form: Form, index: int, space: Space) -> Value:
    """An operand in brackets as a vector that a `Port` takes."""
    address, element = form.sources[index], "i32" if space in _SHARED else "i64"
    assert isinstance(address, ir.Address)
    if not isinstance(address.base, ir.Register):
        return warp.builder.constant(element, address.offset, WARP)
    base = fit(warp.registers.vector(address.base.name), element)
    return base + address.offset if address.offset else base
