"""Moves the data of lanes whose addresses lie close together, as plain vectors and shuffles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cuore.simt.builder import WARP, Value
from cuore.simt.memory.access import Access, Pattern

# A span may be this many times larger than what its lanes need from it.
_MAX_SPARSENESS = 4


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
            if len(leaders) > 1 or not whole or length > _MAX_SPARSENESS * width * min(count, 2):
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
        if mask:
            zero = builder.constant(element, 0, span.length)
            wanted = _element_mask(span, access.count, mask)
            data = builder.call("llvm.masked.load", element, span.length, pointer, wanted, zero)
        else:
            data = pointer.load(element, span.length)
        for part, column in enumerate(columns):
            column.append(data.shuffle([position + part for position in span.positions]))
    return [builder.concatenate(column) for column in columns]


def store_spans(
    spans: Sequence[Span], pointers: Sequence[Value], values: Sequence[Value], mask: Value | None
) -> None:
    """Every span must have owners."""
    builder = pointers[0].builder
    for span in spans:
        pointer, owners = pointers[span.group].offset(span.start), span.owners(len(values))
        assert owners is not None
        data = builder.concatenate([value.shuffle(span.lanes) for value in values])
        data = data.shuffle([owner or 0 for owner in owners])
        if mask or None in owners:
            wanted = _element_mask(span, len(values), mask or builder.constant("i32", -1))
            builder.call("llvm.masked.store", "void", 1, data, pointer, wanted)
        else:
            pointer.store(data)


def _element_mask(span: Span, count: int, mask: Value) -> Value:
    owners = span.owners(count)
    assert owners is not None
    lanes = [WARP if owner is None else span.lanes[owner % len(span.lanes)] for owner in owners]
    return mask.bitcast("i1").shuffle(lanes, mask.builder.constant("i1", 0, WARP))
