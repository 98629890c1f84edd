"""The checked form of the seam for rows of bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cuore.simt.builder import WARP, Value
from cuore.simt.checking.calls import EVENTS, aim, call
from cuore.simt.checking.tables import Flag, Site
from cuore.simt.emit.warp import Warp
from cuore.simt.memory.rows import Port, Rows
from cuore.simt.table import Form


@dataclass(frozen=True, slots=True)
class CheckedPort(Port):
    """At `site` the checker moves the rows, and at `in_place` it only judges them."""

    in_place: Value
    origins: Value

    def read(self, addresses: Value, mask: Value, buffer: Value) -> None:
        self._judge(self.site, self._pointers(addresses), mask)
        with mask.builder.each_lane(mask) as lane:
            start = lane * self.rows.size
            buffer.offset(start).store(self._field("data").offset(start).load("i8", self.rows.size))

    def write(self, addresses: Value, mask: Value, buffer: Value) -> None:
        self._field("data").store(buffer.load("i8", WARP * self.rows.size))
        self._judge(self.site, self._pointers(addresses), mask)

    def stretch(self, address: Value, length: Value, lane: Value) -> Value:
        """Gives a null pointer if any of it is refused."""
        builder, pointer, size, wide = (
            address.builder,
            self._pointers(address),
            self.rows.size,
            length.resize(64),
        )
        admitted = builder.cell("i32")
        admitted.set(lane.like(1) << lane)
        with builder.repeat((wide + (size - 1)).binary("udiv", size).resize(32)) as row:
            start = (row.resize(64) * size).intrinsic("smin", wide - size)
            admitted.set(self._judge(self.in_place, pointer.offset(start).splat(), admitted.get()))
        return admitted.get().compare("ne", 0).select(pointer, Value(builder, "null", "ptr"))

    def _judge(self, site: Value, pointers: Value, mask: Value) -> Value:
        aim(self.context, pointers, self.origins)
        return call(self.context, site, self.warp_number, mask)


def outline_with_checked_ports(
    warp: Warp, form: Form, uses: Sequence[Rows], body: Callable[..., None], key: object, *operands: Value
) -> None:
    checker, machine, clustered = warp.checker, warp.machine, warp.analysis.graph.cluster_addresses
    assert checker
    parts = []
    for index, use in enumerate(uses):
        for flags in (Flag.ORIGIN_VARIES, Flag.ORIGIN_VARIES | Flag.IN_PLACE):
            site = Site(EVENTS[use.kind], use.space, use.size, use.size, flags=flags)
            parts.append(warp.builder.constant("i32", checker.tables.add(form.instruction, site)))
        parts.append(checker.origin(index).splat())

    def bound(context: Value, warp_number: Value, *inputs: Value) -> None:
        ports = (
            CheckedPort(use, clustered, context, warp_number, *inputs[3 * index : 3 * index + 3])
            for index, use in enumerate(uses)
        )
        body(*ports, *inputs[len(parts) :])

    warp.builder.outline(key, bound, machine.context_pointer, machine.warp_number, *parts, *operands)
