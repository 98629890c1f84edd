"""Moves the data of lanes whose addresses follow no useful pattern."""

from __future__ import annotations

from collections.abc import Sequence

from cuore.simt.builder import WARP, Value
from cuore.simt.memory.access import Access, Addresses, Pattern
from cuore.simt.memory.lane_loops import at_each_address

_WORD = 4


def _is_inline(access: Access, addresses: Addresses) -> bool:
    """Without AVX-512, LLVM would expand each masked gather into 32 branches. A wraparound is rare."""
    has_gathers = "avx512f" in addresses.operands[0].builder.unit.features and access.element_bytes in (4, 8)
    return has_gathers and not access.indivisible and not addresses.pattern.wrap


def gather(access: Access, addresses: Addresses, mask: Value) -> list[Value]:
    builder, element, pattern = mask.builder, access.element, addresses.pattern

    def gathered(operands: Sequence[Value], lanes: Value) -> list[Value]:
        zero = lanes.builder.constant(element, 0, WARP)
        pointers = (pattern.pointers(operands, part * access.element_bytes) for part in range(access.count))
        return [lanes.builder.call("llvm.masked.gather", element, WARP, at, lanes, zero) for at in pointers]

    def lane_by_lane(lanes: Value, *operands: Value) -> list[Value]:
        def read(pointer: Value) -> list[Value]:
            whole = pointer.load(element, access.count, align=access.alignment, volatile=True)
            return [whole.lane(part) for part in range(access.count)]

        return at_each_address(lanes, pattern, operands, (), read, [element] * access.count)

    def outlined(lanes: Value, *operands: Value) -> Value:
        inner = lanes.builder
        if access.indivisible:
            return inner.concatenate(lane_by_lane(lanes, *operands))
        everyone = inner.constant("i1", 1, WARP)
        arms = (
            lambda: _pick(access, pattern, operands) if is_fixed else gathered(operands, everyone),
            lambda: lane_by_lane(lanes, *operands),
        )
        return inner.concatenate(inner.choose(lanes.compare("eq", -1), *arms))

    is_fixed = bool(pattern.leaders) and not pattern.wrap and not access.indivisible
    # AMD's gathers take over twice as long as loads from constant offsets do.
    if is_fixed and mask.known and access.count == 1 and {"avx512f", "sse4a"} <= builder.unit.features:
        return _pick(access, pattern, addresses.operands)
    if access.size < _WORD and access.count == 1 and "avx512f" in builder.unit.features and not pattern.wrap:
        return [_gather_from_words(access, addresses, mask)]
    if _is_inline(access, addresses):
        return gathered(addresses.operands, mask.bitcast("i1"))
    key = "gather", pattern, element, access.count, access.alignment, access.indivisible
    return split(builder.outline(key, outlined, mask, *addresses.operands))


def _pick(access: Access, pattern: Pattern, pointers: Sequence[Value]) -> list[Value]:
    """Loads for every lane, each at a known distance from its group's pointer."""
    groups = dict(zip(sorted(set(pattern.leaders)), pointers, strict=True))
    places = list(zip(map(groups.__getitem__, pattern.leaders), pattern.offsets, strict=True))
    return [
        pointers[0].builder.concatenate(
            [start.offset(at + distance).load(access.element) for start, at in places]
        )
        for distance in range(0, access.size, access.element_bytes)
    ]


def _gather_from_words(access: Access, addresses: Addresses, mask: Value) -> Value:
    """There is no narrow gather, but the aligned word around an element lies in the same page."""
    builder, pattern = mask.builder, addresses.pattern
    if pattern.scale == 1 and access.is_windowed:  # keeps to 32-bit indices, and so to half the gathers
        start, indices = addresses.operands
        skew = start.convert("ptrtoint", "i32") & _WORD - 1
        places = indices + builder.vector("i32", pattern.offsets) + skew.splat()
        aligned = start.offset(-skew).offset(places & -_WORD)
    else:
        places = pattern.pointers(addresses.operands).convert("ptrtoint", "i64")
        aligned = (places & -_WORD).convert("inttoptr", "ptr")
    words = builder.call(
        "llvm.masked.gather", "i32", WARP, aligned, mask.bitcast("i1"), builder.constant("i32", 0, WARP)
    )
    return (words >> ((places.resize(32) & _WORD - 1) << 3)).resize(8 * access.size)


def scatter(access: Access, addresses: Addresses, values: Sequence[Value], mask: Value) -> None:
    builder, pattern = mask.builder, addresses.pattern

    def outlined(lanes: Value, *operands: Value) -> None:
        def write(pointer: Value, *scalars: Value) -> list[Value]:
            pointer.store(lanes.builder.concatenate(scalars), align=access.alignment, volatile=True)
            return []

        at_each_address(lanes, pattern, operands[access.count :], operands[: access.count], write)

    if not _is_inline(access, addresses):
        builder.outline(
            ("scatter", pattern, access.count, access.alignment), outlined, mask, *values, *addresses.operands
        )
        return
    for part, value in enumerate(values):
        pointers = pattern.pointers(addresses.operands, part * access.element_bytes)
        builder.call("llvm.masked.scatter", "void", 1, value, pointers, mask.bitcast("i1"))


def split(joined: Value) -> list[Value]:
    """Undoes the concatenation of 32-lane vectors."""
    return [joined.shuffle(range(start, start + WARP)) for start in range(0, joined.lanes, WARP)]
