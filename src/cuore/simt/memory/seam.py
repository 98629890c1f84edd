"""Loads, stores and atomic updates: each is located, checked, and then made in the cheapest way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from cuore.simt.abi import Space
from cuore.simt.builder import WARP, Value
from cuore.simt.emit.warp import Warp
from cuore.simt.memory.access import Access, Addresses, locate
from cuore.simt.memory.checks import check, is_proved_in_bounds
from cuore.simt.memory.scattered import gather, has_gathers, lanes_of, map_lanes, scatter, split
from cuore.simt.memory.spans import Span, find_spans, load_spans, store_spans

_CACHE_LINE, _PREFETCH_DISTANCE = 64, 256
_Arm = Callable[[], Sequence[Value]]


def load(warp: Warp, access: Access) -> Sequence[Value]:
    """Returns each element: as a scalar if the address is uniform, and else as a vector."""
    addresses, wrapped = _admit(warp, access)
    builder, mask = warp.builder, warp.mask
    if _is_uniform(access, addresses):
        pointer = addresses.operands[0]
        if access.indivisible:
            whole = pointer.load(access.element, access.count, align=access.size, volatile=True)
            return [whole.lane(part) for part in range(access.count)]
        return [
            pointer.offset(part * access.element_bytes).load(access.element) for part in range(access.count)
        ]

    def gathered(*, rare: bool = False) -> Sequence[Value]:
        return gather(access, addresses, mask, inline=not rare and has_gathers(access, builder.unit.features))

    def spanned(lanes: Value | None) -> Sequence[Value]:
        return load_spans(access, spans, addresses.operands, lanes, warp.machine.context_pointer)

    def in_pattern() -> Sequence[Value]:
        if mask.known is not None or is_proved_in_bounds(warp, access, addresses):
            return spanned(None)
        if all(span.is_broadcast for span in spans):
            return spanned(mask)
        maskable = all(span.is_broadcast or span.owners(access.count) for span in spans)
        return _under_mask(warp, access, spanned, gathered, maskable=maskable)

    spans = _spans(access, addresses)
    _prefetch(warp, access, addresses, spans)
    if not spans:
        return gathered()
    return (
        builder.choose(wrapped, lambda: gathered(rare=True), in_pattern, likely=False)
        if wrapped
        else in_pattern()
    )


def store(warp: Warp, access: Access, values: Sequence[Value]) -> None:
    """Each value is a vector, or a scalar that holds for all lanes."""
    addresses, wrapped = _admit(warp, access)
    builder, mask = warp.builder, warp.mask
    if _is_uniform(access, addresses):
        lane = mask.intrinsic("cttz", flags="i1 true")
        whole = builder.concatenate([value.lane(0 if mask.known else lane) for value in values])
        addresses.operands[0].store(whole, align=access.size, volatile=access.indivisible)
        return
    vectors = [value.splat() for value in values]

    def scattered(*, rare: bool = False) -> Sequence[Value]:
        scatter(
            access, addresses, vectors, mask, inline=not rare and has_gathers(access, builder.unit.features)
        )
        return ()

    def spanned(lanes: Value | None) -> Sequence[Value]:
        store_spans(spans, addresses.operands, vectors, lanes)
        return ()

    def in_pattern() -> Sequence[Value]:
        return spanned(None) if mask.known else _under_mask(warp, access, spanned, scattered, maskable=True)

    spans = _spans(access, addresses)
    _prefetch(warp, access, addresses, spans)
    owners = [span.owners(access.count) for span in spans]
    holes_are_cheap = "avx512bw" in builder.unit.features
    if not spans or any(each is None or (None in each and not holes_are_cheap) for each in owners):
        scattered()
    elif wrapped:
        builder.choose(wrapped, lambda: scattered(rare=True), in_pattern, likely=False)
    else:
        in_pattern()


def update(
    warp: Warp,
    access: Access,
    combine: Callable[..., Value],
    operands: Sequence[Value],
    *,
    native: str | None = None,
    returns: bool = True,
) -> Sequence[Value]:
    """Atomically replaces each element by `combine(old, *operands)`, lane after lane, and returns the old ones.

    `operands` holds the vectors for the first element, then those for the second, and so on. `native` is the
    `atomicrmw` operation that does the same, if there is one. `combine` must depend only on the mnemonic.
    """
    addresses, _ = _admit(warp, access)
    pattern, arity = addresses.pattern, len(operands) // access.count
    # A cluster's blocks run on one thread, so nothing else can touch its shared memory.
    private = access.space in (Space.SHARED, Space.SHARED_CLUSTER)
    together = _is_uniform(access, addresses)

    def apply_at(pointer: Value, change: Callable[[Value], Value]) -> Value:
        return _replace(pointer, access.element, change, private=private)

    def one_lane(pointer: Value, *values: Value) -> list[Value]:
        if native and not private:
            return [
                pointer.builder.assign(f"atomicrmw {native} {pointer}, {values[0]} seq_cst", access.element)
            ]
        return [apply_at(pointer, lambda old: combine(old, *values))]

    def all_lanes(pointer: Value, mask: Value, values: Sequence[Value]) -> Value:
        """Lanes with one address are combined first, and cost one locked instruction in all."""
        current, seen = mask.builder.cell(access.element), mask.builder.cell(access.element, WARP)

        def step(*scalars: Value) -> list[Value]:
            old = current.get()
            current.set(combine(old, *scalars))
            return [old]

        def change(old: Value) -> Value:
            current.set(old)
            seen.set(map_lanes(mask, values, step, access.element, 1)[0])
            return current.get()

        apply_at(pointer, change)
        return seen.get()

    def outlined(mask: Value, *inputs: Value) -> Value | None:
        values, places, results = inputs[: len(operands)], inputs[len(operands) :], []
        for part in range(access.count):
            distance, own = part * access.element_bytes, values[part * arity : (part + 1) * arity]
            if together:
                results.append(all_lanes(places[0].offset(distance), mask, own))
            elif returns:
                results += map_lanes(
                    mask, [pattern.pointers(places, distance), *own], one_lane, access.element, 1
                )
            else:
                with lanes_of(mask, [pattern.pointers(places, distance), *own]) as (_, scalars):
                    one_lane(*scalars)
        return mask.builder.concatenate(results) if returns else None

    key = access.instruction.mnemonic, pattern, together, returns
    joined = warp.builder.outline(key, outlined, warp.mask, *operands, *addresses.operands)
    return split(joined) if returns else ()


def _replace(pointer: Value, element: str, change: Callable[[Value], Value], *, private: bool) -> Value:
    builder = pointer.builder
    if private:
        old = pointer.load(element)
        pointer.store(change(old))
        return old
    retry, done = builder.label(), builder.label()
    builder.jump(retry)
    builder.place(retry)
    old = pointer.load(element, volatile=True)
    exchange = f"cmpxchg {pointer}, {old.as_integer()}, {change(old).as_integer()} seq_cst seq_cst"
    outcome = builder.assign(exchange, f"{{i{old.bits}, i1}}")
    builder.branch(builder.assign(f"extractvalue {outcome}, 1", "i1"), done, retry, likely=True)
    builder.place(done)
    return old


def _admit(warp: Warp, access: Access) -> tuple[Addresses, Value | None]:
    """The checked addresses, and whether a widened index wrapped around between their lanes, if it can."""
    addresses = locate(warp, access)
    wrapped = None
    if wrap := addresses.pattern.wrap:
        headrooms = addresses.operands[len(addresses.base) :]
        wrapped = reduce(Value.__or__, (room.compare("ult", max(wrap.distances)) for room in headrooms))
    check(warp, access, addresses, wrapped)
    return addresses, wrapped


def _prefetch(warp: Warp, access: Access, addresses: Addresses, spans: Sequence[Span]) -> None:
    """Fetches what the next warps or the next block will most likely want: the memory just beyond.

    A tile's rows and a strided loop's turns are too many streams for the hardware's own prefetcher.
    """
    if access.is_windowed or not access.register:
        return
    done = warp.registers.notes[access.register].checked
    for span in spans:
        for at in range(span.start, span.start + span.length * access.element_bytes, _CACHE_LINE):
            line = "prefetch", span.group, round((at + access.address.offset) / _CACHE_LINE)
            if line not in done:
                done.add(line)
                ahead = addresses.operands[span.group].offset(at + _PREFETCH_DISTANCE)
                warp.builder.call("llvm.prefetch", "void", 1, ahead, "i32 0", "i32 3", "i32 1")


def _is_uniform(access: Access, addresses: Addresses) -> bool:
    return addresses.shape.is_uniform and access.space is not Space.LOCAL


def _spans(access: Access, addresses: Addresses) -> Sequence[Span]:
    return () if access.indivisible else find_spans(addresses.pattern, access.element_bytes, access.count)


def _under_mask(
    warp: Warp,
    access: Access,
    spanned: Callable[[Value | None], Sequence[Value]],
    scattered: _Arm,
    *,
    maskable: bool,
) -> Sequence[Value]:
    """Masks are free with AVX-512. Without it they are slow or missing, so a full warp goes round them."""
    features, mask = warp.builder.unit.features, warp.mask
    if maskable and "avx512bw" in features:
        return spanned(mask)
    maskable = maskable and "avx2" in features and access.element_bytes >= 4
    partial: _Arm = (lambda: spanned(mask)) if maskable else scattered
    return warp.builder.choose(mask.compare("eq", -1), lambda: spanned(None), partial, likely=True)
