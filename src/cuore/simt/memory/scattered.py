"""Moves the data of lanes whose addresses follow no useful pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cuore.simt.builder import WARP, Value
from cuore.simt.memory.access import Access, Addresses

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
            whole = pointer.load(element, access.count, align=access.size, volatile=True)
            return [whole.lane(part) for part in range(access.count)]

        return map_lanes(lanes, [pattern.pointers(operands)], read, element, access.count)

    def outlined(lanes: Value, *operands: Value) -> Value:
        inner = lanes.builder
        if access.indivisible:
            return inner.concatenate(lane_by_lane(lanes, *operands))
        everyone = inner.constant("i1", 1, WARP)
        arms = lambda: gathered(operands, everyone), lambda: lane_by_lane(lanes, *operands)
        return inner.concatenate(inner.choose(lanes.compare("eq", -1), *arms))

    if access.size < _WORD and access.count == 1 and "avx512f" in builder.unit.features and not pattern.wrap:
        return [_gather_from_words(access, addresses, mask)]
    if _is_inline(access, addresses):
        return gathered(addresses.operands, mask.bitcast("i1"))
    key = "gather", pattern, element, access.count, access.indivisible
    return split(builder.outline(key, outlined, mask, *addresses.operands))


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


def scatter(
    access: Access, addresses: Addresses, values: Sequence[Value], mask: Value
) -> None:
    builder, pattern = mask.builder, addresses.pattern

    def outlined(lanes: Value, *operands: Value) -> None:
        vectors = [pattern.pointers(operands[access.count :]), *operands[: access.count]]
        with lanes_of(lanes, vectors) as (_, scalars):
            scalars[0].store(lanes.builder.concatenate(scalars[1:]), align=access.size, volatile=True)

    if not _is_inline(access, addresses):
        builder.outline(("scatter", pattern, access.count), outlined, mask, *values, *addresses.operands)
        return
    for part, value in enumerate(values):
        pointers = pattern.pointers(addresses.operands, part * access.element_bytes)
        builder.call("llvm.masked.scatter", "void", 1, value, pointers, mask.bitcast("i1"))


def split(joined: Value) -> list[Value]:
    """Undoes the concatenation of 32-lane vectors."""
    return [joined.shuffle(range(start, start + WARP)) for start in range(0, joined.lanes, WARP)]


@contextmanager
def lanes_of(mask: Value, vectors: Sequence[Value]) -> Iterator[tuple[Value, list[Value]]]:
    """A loop over the lanes of a mask, which gives the lane's number and its element of each vector."""
    buffers = [mask.builder.buffer(WARP * vector.bits // 8) for vector in vectors]
    for buffer, vector in zip(buffers, vectors, strict=True):
        buffer.store(vector, align=64)
    with mask.builder.each_lane(mask) as lane:
        yield (
            lane,
            [b.offset(lane * (v.bits // 8)).load(v.element) for b, v in zip(buffers, vectors, strict=True)],
        )


def map_lanes(
    mask: Value, vectors: Sequence[Value], function: Callable[..., Sequence[Value]], element: str, count: int
) -> list[Value]:
    """Calls `function` on each lane's elements in turn, and collects its `count` results as vectors."""
    zero = mask.builder.constant(element, 0, WARP)
    buffers = [mask.builder.buffer(WARP * zero.bits // 8) for _ in range(count)]
    for buffer in buffers:
        buffer.store(zero, align=64)
    with lanes_of(mask, vectors) as (lane, scalars):
        for buffer, result in zip(buffers, function(*scalars), strict=False):
            buffer.offset(lane * (zero.bits // 8)).store(result)
    return [buffer.load(element, WARP, align=64) for buffer in buffers]
