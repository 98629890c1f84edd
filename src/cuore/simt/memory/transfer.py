"""Reads and writes addresses that have been checked, in the cheapest way that their pattern allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cuore.simt.builder import Value
from cuore.simt.emit.warp import Warp
from cuore.simt.memory.access import Access, Addresses
from cuore.simt.memory.checks import is_proved_in_bounds
from cuore.simt.memory.scattered import gather, scatter
from cuore.simt.memory.spans import Span, find_spans, load_spans, store_spans

_CACHE_LINE, _PREFETCH_DISTANCE = 64, 256
_Arm = Callable[[], Sequence[Value]]


def read(warp: Warp, access: Access, addresses: Addresses) -> Sequence[Value]:
    """Returns each element: as a scalar if the address is uniform, and else as a vector."""
    mask = warp.mask
    if addresses.is_uniform:
        pointer = addresses.operands[0]
        if access.indivisible:
            whole = pointer.load(access.element, access.count, align=access.size, volatile=True)
            return [whole.lane(part) for part in range(access.count)]
        return [
            pointer.offset(part * access.element_bytes).load(access.element) for part in range(access.count)
        ]

    def gathered() -> Sequence[Value]:
        return gather(access, addresses, mask)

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
    return in_pattern() if spans else gathered()


def write(warp: Warp, access: Access, addresses: Addresses, values: Sequence[Value]) -> None:
    """Each value is a vector, or a scalar that holds for all lanes."""
    builder, mask = warp.builder, warp.mask
    if addresses.is_uniform:
        lane = mask.intrinsic("cttz", flags="i1 true")
        whole = builder.concatenate([value.lane(0 if mask.known else lane) for value in values])
        addresses.operands[0].store(whole, align=access.alignment, volatile=access.indivisible)
        return
    vectors = [value.splat() for value in values]

    def scattered() -> Sequence[Value]:
        scatter(access, addresses, vectors, mask)
        return ()

    def spanned(lanes: Value | None) -> Sequence[Value]:
        store_spans(access, spans, addresses.operands, vectors, lanes, rewrites=rewrites)
        return ()

    def in_pattern() -> Sequence[Value]:
        if mask.known or rewrites:
            return spanned(None if mask.known else mask)
        return _under_mask(warp, access, spanned, scattered, maskable=True)

    spans = _spans(access, addresses)
    _prefetch(warp, access, addresses, spans)
    owners = [span.owners(access.count) for span in spans]
    has_masks = "avx512bw" in builder.unit.features
    # Masked stores are slow or missing without AVX-512, but only this thread touches the block's own memory.
    rewrites = not has_masks and access.is_windowed and is_proved_in_bounds(warp, access, addresses)
    if not spans or any(each is None or (None in each and not (has_masks or rewrites)) for each in owners):
        scattered()
    else:
        in_pattern()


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


def _spans(access: Access, addresses: Addresses) -> Sequence[Span]:
    if access.indivisible or addresses.pattern.wrap:
        return ()
    return find_spans(addresses.pattern, access.element_bytes, access.count)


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
