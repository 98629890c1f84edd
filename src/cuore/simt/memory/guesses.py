"""Tests varying addresses against the pattern that they probably have, which is far cheaper than a gather."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from cuore.simt.abi import Space
from cuore.simt.builder import Value
from cuore.simt.emit.registers import expand
from cuore.simt.emit.warp import Warp
from cuore.simt.memory.access import Access, Addresses, Pattern, in_window
from cuore.simt.memory.spans import find_spans
from cuore.simt.shapes.facts import Facts
from cuore.simt.shapes.shape import Shape

_MAX_OFFSET = 1 << 20


class Guess(NamedTuple):
    """If `holds`, `addresses` are right for every running lane."""

    holds: Value
    addresses: Addresses


def guess_pattern(warp: Warp, access: Access, addresses: Addresses) -> Guess | None:
    if not addresses.shape.is_varying or access.indivisible or not access.register:
        return None
    likely = warp.likely_shapes.get(access.register)
    if likely is None or max(map(abs, likely.offsets)) >= _MAX_OFFSET:
        return None
    pattern, scale = Pattern(likely.leaders, likely.offsets), addresses.pattern.scale
    if not find_spans(pattern, access.element_bytes, access.count) or (
        scale and any(o % scale for o in likely.offsets)
    ):
        return None
    if access.space is Space.LOCAL and not likely.is_uniform:
        return None
    actual = addresses.operands[1] if scale else addresses.base[0]
    leaders = [actual.lane(leader) for leader in likely.groups]
    expected = expand(likely.leaders, [offset // (scale or 1) for offset in likely.offsets], None, leaders)
    holds = (actual.compare("ne", expected).bitcast("i32") & warp.mask).compare("eq", 0)
    if scale:  # 32-bit indices match only modulo 2**32, so they must also be clear of the wraparound
        for leader in leaders:
            holds &= (leader + ((1 << 31) - _MAX_OFFSET)).compare("ult", (1 << 32) - 2 * _MAX_OFFSET)
    shape = Shape(Facts.anything(32 if access.is_windowed else 64), likely.leaders, likely.offsets)
    if access.is_windowed:
        return Guess(holds, in_window(warp, access.space, shape, leaders).moved(access.address.offset))
    if scale:
        start = addresses.operands[0].convert("ptrtoint", "i64") - access.address.offset
        leaders = [start + leader.resize(64, signed=True) * scale for leader in leaders]
    pointers = tuple(leader.convert("inttoptr", "ptr") for leader in leaders)
    found = replace(addresses, pattern=pattern, operands=pointers, shape=shape, base=tuple(leaders))
    return Guess(holds, found.moved(access.address.offset))
