"""Moves the data of lanes whose addresses lie close together, as plain vectors and shuffles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cuore.simt.builder import WARP, Unit, Value
from cuore.simt.memory.access import Access, Pattern
from cuore.simt.memory.rearrange import rearrange

# A span may be this many times larger than what its lanes need from it.
_MAX_SPARSENESS = 4
_MAX_LENGTH = 512


class Span(NamedTuple):
    """A run of `lanes` of one `group`. Their `positions` count elements from `start`, which is in bytes."""

    lanes: range
    group: int
    start: int
    positions: tuple[int, ...]
    length: int

    @property
    def is_broadcast(self) -> bool:
        return not any(self.positions)

    def owners(self, count: int) -> list[int | None] | None:
        """For each element, `part * len(lanes) + lane` of what uses it; None if two use the same."""
        found: list[int | None] = [None] * self.length
        for lane, position in enumerate(self.positions):
            for part in range(count):
                if found[position + part] is not None:
                    return None
                found[position + part] = part * len(self.lanes) + lane
        return found


@lru_cache(maxsize=1024)
def find_spans(pattern: Pattern, element_bytes: int, count: int) -> tuple[Span, ...]:
    """Cuts the warp into equal runs that are each close together, if it can be."""
    groups = sorted(set(pattern.leaders))
    for width in ((WARP, 16, 8) if element_bytes < 4 else (16, 8)) if groups else ():
        spans = []
        for lanes in (range(first, first + width) for first in range(0, WARP, width)):
            offsets, leaders = (
                [pattern.offsets[lane] for lane in lanes],
                {pattern.leaders[lane] for lane in lanes},
            )
            start = min(offsets)
            positions = tuple((offset - start) // element_bytes for offset in offsets)
            length = max(positions) + count
            whole = all((offset - start) % element_bytes == 0 for offset in offsets)
            if len(leaders) > 1 or not whole or length > min(_MAX_SPARSENESS * width * count, _MAX_LENGTH):
                break
            spans.append(Span(lanes, groups.index(leaders.pop()), start, positions, length))
        else:
            return tuple(spans)
    return ()


def load_spans(
    access: Access, spans: Sequence[Span], pointers: Sequence[Value], mask: Value | None, spare: Value
) -> list[Value]:
    """With a `mask`, every span must be a broadcast or have owners. Idle broadcasts read `spare` instead."""
    builder, element = pointers[0].builder, access.element
    columns: list[list[Value]] = [[] for _ in range(access.count)]
    for span in spans:
        pointer, width = pointers[span.group].offset(span.start), len(span.lanes)
        if span.is_broadcast:
            if mask:
                running = mask & (((1 << width) - 1) << span.lanes.start)
                pointer = running.compare("ne", 0).select(pointer, spare)
            for part, column in enumerate(columns):
                column.append(pointer.offset(part * access.element_bytes).load(element).splat(width))
            continue
        pieces = _pieces(span, access, builder.unit)
        data = [_load_piece(access, span, piece, pointer, mask) for piece in pieces]
        size = len(pieces[0])
        places = {at: index * size + at - piece.start for index, piece in enumerate(pieces) for at in piece}
        wanted = [[places[position + part] for position in span.positions] for part in range(access.count)]
        for column, vector in zip(columns, _select(data, wanted), strict=True):
            column.append(vector)
    return [builder.concatenate(column) for column in columns]


def store_spans(
    access: Access,
    spans: Sequence[Span],
    pointers: Sequence[Value],
    values: Sequence[Value],
    mask: Value | None,
    *,
    rewrites: bool,
) -> None:
    """Every span must have owners. If `rewrites`, what is to stay as it is may be read and written back."""
    builder = pointers[0].builder
    for span in spans:
        owners, pieces = span.owners(access.count), _pieces(span, access, builder.unit)
        assert owners is not None
        if len(pieces) == 1:
            sources = [builder.concatenate([value.shuffle(span.lanes) for value in values])]
        else:
            sources = [value.shuffle(lanes) for value in values for lanes in _cut(span.lanes, len(pieces[0]))]
        # A hole takes what its piece has anyway.
        fillers = [next(owners[at] for at in piece if owners[at] is not None) or 0 for piece in pieces]
        wanted = [
            [filler if (owner := owners[at]) is None else owner for at in piece]
            for piece, filler in zip(pieces, fillers, strict=True)
        ]
        for piece, data in zip(pieces, _select(sources, wanted), strict=True):
            pointer = pointers[span.group].offset(span.start + piece.start * access.element_bytes)
            if mask or None in owners[piece.start : piece.stop]:
                written = _element_mask(span, access.count, piece, mask or builder.constant("i32", -1))
                if rewrites:  # volatile, or LLVM would make a masked store of it again
                    pointer.store(written.select(data, pointer.load(data.element, data.lanes)), volatile=True)
                else:
                    builder.call("llvm.masked.store", "void", 1, data, pointer, written)
            else:
                pointer.store(data)


def _pieces(span: Span, access: Access, unit: Unit) -> list[range]:
    """A long span is moved in whole registers, of which the last may overlap the one before."""
    size = unit.registers.bits // 8 // access.element_bytes
    if "avx2" not in unit.features or span.length <= 2 * size or size > len(span.lanes):
        return [range(span.length)]
    used = {position + part for position in span.positions for part in range(access.count)}
    starts = (min(start, span.length - size) for start in range(0, span.length, size))
    return [range(start, start + size) for start in starts if not used.isdisjoint(range(start, start + size))]


def _cut(items: Sequence[int], size: int) -> list[Sequence[int]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _select(sources: Sequence[Value], wanted: Sequence[Sequence[int]]) -> list[Value]:
    """Vectors of the elements named, which count through the sources."""
    if len(sources) == 1:
        return [sources[0].shuffle(elements) for elements in wanted]
    size = sources[0].lanes
    parts = iter(rearrange(sources, [part for elements in wanted for part in _cut(elements, size)]))
    return [
        sources[0].builder.concatenate([next(parts) for _ in _cut(elements, size)]) for elements in wanted
    ]


def _load_piece(access: Access, span: Span, piece: range, start: Value, mask: Value | None) -> Value:
    builder, pointer = start.builder, start.offset(piece.start * access.element_bytes)
    if not mask:
        return pointer.load(access.element, len(piece))
    wanted, zero = (
        _element_mask(span, access.count, piece, mask),
        builder.constant(access.element, 0, len(piece)),
    )
    return builder.call("llvm.masked.load", access.element, len(piece), pointer, wanted, zero)


def _element_mask(span: Span, count: int, piece: range, mask: Value) -> Value:
    owners = span.owners(count)
    assert owners is not None
    lanes = [WARP if (owner := owners[at]) is None else span.lanes[owner % len(span.lanes)] for at in piece]
    is_slice = (
        WARP not in lanes
        and lanes == list(range(lanes[0], lanes[0] + len(lanes)))
        and len(lanes) in (8, 16, 32)
    )
    if is_slice and "avx512bw" in mask.builder.unit.features:
        return mask.bitcast("i1").shuffle(lanes)
    # No other shuffle of bits: LLVM 22 turns one that ends in zeros into a shift that leaves other
    # lanes' bits there. Without mask registers, it would move the bits into a vector one by one.
    return (mask.splat(len(lanes)) & mask.builder.vector("i32", [1 << lane for lane in lanes])).compare(
        "ne", 0
    )
