"""Checks alignment, the bounds of a state space and the store guard, before an access is made.

What the shapes prove costs nothing. The rest is a quick test that may err on the safe side, by counting
lanes that are not running, say. When it fails, the executor judges each lane and returns only if all is well.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import islice
from typing import NamedTuple

from cuore.simt import abi
from cuore.simt.abi import AccessKind, Space
from cuore.simt.builder import Value
from cuore.simt.emit.warp import Warp
from cuore.simt.graph import writes
from cuore.simt.machine import context_field
from cuore.simt.memory.access import Access, Addresses, access_of
from cuore.simt.shapes.shape import lane_facts

_LOOKAHEAD = 1024


def is_proved_in_bounds(warp: Warp, access: Access, addresses: Addresses) -> bool:
    if not access.is_windowed:
        return False
    low, high = lane_facts(addresses.shape).bounds(signed=True)
    offset = access.address.offset
    return low + offset >= 0 and high + offset + access.size <= warp.space_bytes[access.space]


class Doubts(NamedTuple):
    """If any of `conditions` holds, `ask` must have the executor judge the lanes before they go on."""

    conditions: list[Value]
    ask: Callable[[], None]

    def settle(self) -> None:
        if self.conditions:
            with self.conditions[0].builder.when(reduce(Value.__or__, self.conditions), likely=False):
                self.ask()


def doubts_about(warp: Warp, access: Access, addresses: Addresses) -> Doubts:
    """A wraparound between the lanes is always one."""
    done = warp.registers.notes[access.register].checked if access.register else set()
    doubts: list[Value] = []
    suspects = list(access.members or [access])
    if (alignment := (access.alignment, access.address.offset % access.alignment)) not in done:
        done.add(alignment)
        doubts += _misaligned(warp, access, addresses)
    if access.is_windowed:
        if _extent(access) not in done and not is_proved_in_bounds(warp, access, addresses):
            family = _through_same_register(warp, access)
            done.update(map(_extent, family))
            lowest, highest = min(family, key=_start), max(family, key=_end)
            doubts += _outside(
                warp, addresses, _start(lowest), _end(highest), _window_size(warp, access.space)
            )
            suspects = list(
                dict.fromkeys([*suspects, *(end for end in (lowest, highest) if end is not access)])
            )
    elif access.kind is not AccessKind.LOAD:
        guard = warp.machine.context("guards").offset(abi.GUARD_BYTES * _site(warp, suspects[0]))
        begin, size = guard.load("i64", align=8), guard.offset(8).load("i64", align=8)
        doubts += _outside(warp, addresses, _start(access), _end(access), size, begin)

    def ask() -> None:
        for suspect in suspects if doubts else ():
            _ask_executor(warp, suspect, addresses.moved(_start(suspect) - _start(access)))

    return Doubts(doubts + addresses.wraps(), ask)


def _start(access: Access) -> int:
    return access.address.offset


def _end(access: Access) -> int:
    return access.address.offset + access.size


def _extent(access: Access) -> tuple[Space, int, int]:
    return access.space, _start(access), _end(access)


def _site(warp: Warp, access: Access) -> int:
    return warp.machine.tables.site(
        access.instruction, access.space, access.kind, access.element_bytes, access.count
    )


def _window_size(warp: Warp, space: Space) -> Value:
    if space in (Space.SHARED, Space.SHARED_CLUSTER) and warp.analysis.graph.dynamic_shared:
        return warp.machine.context("shared_bytes")
    return warp.builder.constant("i32", warp.space_bytes[space])


def _through_same_register(warp: Warp, access: Access) -> list[Access]:
    """This access and those that are sure to follow it from the same base. One test covers them all."""
    family = [access]
    for form in islice(
        warp.flow.block.forms, warp.position, warp.position + _LOOKAHEAD * bool(access.register)
    ):
        if form.opcode in ("ld", "st"):
            other = access_of(form)
            if (other.register, other.space) == (access.register, access.space):
                family.append(other)
        if access.register in writes(form):
            break
    return family


def _any_running(warp: Warp, lanes: Value) -> Value:
    return (lanes.bitcast("i32") & warp.mask).compare("ne", 0)


def _misaligned(warp: Warp, access: Access, addresses: Addresses) -> list[Value]:
    shape, low_bits, offset = addresses.shape, access.alignment - 1, access.address.offset
    facts = lane_facts(shape)
    if 1 << facts.known >= access.alignment and not (facts.residue + offset) & low_bits:
        return []
    root = None if access.is_windowed else warp.alignments.root_of(access.register or "", access.alignment)
    if root and not offset & low_bits:
        if root in warp.alignments.tested:
            return []
        warp.alignments.tested.add(root)
        return [
            (warp.machine.context("parameters").offset(root.parameter).load("i8") & low_bits).compare("ne", 0)
        ]
    pattern = addresses.pattern
    if pattern.scale and not pattern.scale & low_bits:
        return [(addresses.operands[0].convert("ptrtoint", "i64") & low_bits).compare("ne", 0)]
    if shape.is_varying:
        return [_any_running(warp, ((addresses.base[0] + offset) & low_bits).compare("ne", 0))]
    if any(distance & low_bits for distance in shape.offsets):  # fine only if those lanes are not running
        lanes = pattern.pointers(addresses.operands).convert("ptrtoint", "i32")
        return [_any_running(warp, (lanes & low_bits).compare("ne", 0))]
    starts = [base + (offset & low_bits) for base in addresses.base]
    return [(reduce(Value.__or__, starts) & low_bits).compare("ne", 0)]


def _outside(
    warp: Warp, addresses: Addresses, start: int, end: int, size: Value, begin: Value | None = None
) -> list[Value]:
    """Whether bytes `start` to `end` from some lane's base may lie outside the `size` bytes at `begin`."""
    shape, doubts = addresses.shape, []
    for group, base in zip(shape.groups or (0,), addresses.base, strict=True):
        offsets = [
            offset for offset, leader in zip(shape.offsets, shape.leaders, strict=False) if leader == group
        ]
        first, last = start + min(offsets, default=0), end - 1 + max(offsets, default=0)
        if max(abs(first), abs(last)) >> (base.bits - 2):
            return [warp.builder.constant("i1", 1)]
        shift = first - begin if begin else size.like(first)
        room = size.intrinsic("usub.sat", last - first)
        outside = (base + shift.splat(base.lanes)).compare("uge", room.splat(base.lanes))
        doubts.append(_any_running(warp, outside) if shape.is_varying else outside)
    return doubts


def _ask_executor(warp: Warp, access: Access, addresses: Addresses) -> None:
    def ask(context: Value, site: Value, number: Value, mask: Value, *operands: Value) -> None:
        context_field(context, "addresses").store(addresses.pattern.pointers(operands), align=64)
        context.builder.invoke(context_field(context, "access").name, "i32", 1, context, site, number, mask)

    builder, machine = warp.builder, warp.machine
    common = (
        machine.context_pointer,
        builder.constant("i32", _site(warp, access)),
        machine.warp_number,
        warp.mask,
    )
    builder.outline(("check", addresses.pattern), ask, *common, *addresses.operands, cold=True)
