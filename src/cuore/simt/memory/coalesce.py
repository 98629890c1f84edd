"""Joins the accesses by which each thread takes a few consecutive elements, such as a struct's fields.

One by one they are strided, and need a gather or scatter each. Together they cover contiguous memory, which
plain vectors move.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from cuore.simt.abi import AccessKind, Space
from cuore.simt.codegen.warp import Warp
from cuore.simt.ir.cfg import Block
from cuore.simt.ir.memory_op import Access
from cuore.simt.ir.table import Op, Trait
from cuore.simt.memory import lowering
from cuore.simt.memory.access import Pattern, access_of
from cuore.simt.memory.segments import find_segments

_MAX_ELEMENTS = 16
_LOOKAHEAD = 512
_SPACES = (Space.GENERIC, Space.GLOBAL, Space.SHARED)


def find_coalesced(warp: Warp, block: Block) -> dict[int, list[Op]]:
    """What to lower instead, by position: a group at its first load or last store, and nothing elsewhere."""
    groups: dict[int, list[Op]] = {}
    if warp.tool:  # A tool sees each access at its own instruction.
        return groups
    ops, seen = block.ops, set[int]()
    written = Counter(name for op in ops for name in op.writes)
    reused = {name for name, count in written.items() if count > 1} | warp.analysis.live[block]
    for position, op in enumerate(ops):
        if position in seen or not _is_plain(op) or not (pattern := _strided(warp, access_of(op))):
            continue
        family = [at for at in _movable_with(ops, position) if reused.isdisjoint(ops[at].writes)]
        seen.update(family)
        for group in _consecutive(ops, family):
            access = _joined([ops[at] for at in group])
            segments = find_segments(pattern, access.element_bytes, access.count)
            if len(group) > 1 and segments and all(segment.owners(access.count) for segment in segments):
                groups |= {at: [] for at in group}
                groups[min(group) if access.kind is AccessKind.LOAD else max(group)] = [
                    ops[at] for at in group
                ]
    return groups


def lower_coalesced(warp: Warp, ops: Sequence[Op]) -> None:
    if not ops:
        return
    access = _joined(ops)
    if access.kind is AccessKind.LOAD:
        loaded = iter(lowering.load(warp, access))
        for op in ops:
            warp.write_all(op, list(islice(loaded, len(op.results))))
        return
    values = [
        warp.read_narrowly(op, 1 + part).bitcast(access.element)
        for op, member in zip(ops, access.members, strict=True)
        for part in range(member.count)
    ]
    lowering.store(warp, access, values)


def _is_plain(op: Op) -> bool:
    memory = op.memory
    return (
        memory is not None and not memory.is_ordered and memory.element_bytes < 16 and memory.space in _SPACES
    )


def _strided(warp: Warp, access: Access) -> Pattern | None:
    """The pattern that the addresses have, or likely have, if it leaves room between the lanes."""
    if not access.register:
        return None
    shape = warp.analysis.shapes[access.register]
    if shape.is_varying:
        shape = warp.likely_shapes.get(access.register, shape)
    gap = min(filter(None, map(abs, shape.offsets)), default=0)
    return Pattern(shape.leaders, shape.offsets) if gap > access.size else None


def _movable_with(ops: Sequence[Op], position: int) -> Iterator[int]:
    """The accesses like the one at `position`, through its register, that may be made together with it."""
    first = access_of(ops[position])
    needed, taken = set[str](), set[int]()
    for at, op in enumerate(ops[position : position + _LOOKAHEAD], position):
        other = access_of(op) if _is_plain(op) else None
        if other and _is_like(first, other) and taken.isdisjoint(_bytes(other)):
            taken.update(_bytes(other))
            needed.update(op.reads)
            yield at
        elif op.accesses(AccessKind.LOAD, AccessKind.STORE):
            both_load = first.kind is AccessKind.LOAD and op.has(Trait.REMOVABLE)
            if not both_load and not (other and {first.space, other.space} == {Space.GLOBAL, Space.SHARED}):
                return
        elif not op.has(Trait.REMOVABLE):
            return
        if not needed.isdisjoint(op.writes):
            return


def _is_like(a: Access, b: Access) -> bool:
    return (a.kind, a.register, a.space, a.size, a.count) == (b.kind, b.register, b.space, b.size, b.count)


def _bytes(access: Access) -> range:
    return range(access.address.offset, access.address.offset + access.size)


def _consecutive(ops: Sequence[Op], family: Sequence[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    end = None
    for at in sorted(family, key=lambda at: access_of(ops[at]).address.offset):
        access = access_of(ops[at])
        if access.address.offset != end or (len(groups[-1]) + 1) * access.count > _MAX_ELEMENTS:
            groups.append([])
        groups[-1].append(at)
        end = _bytes(access).stop
    return groups


def _joined(ops: Sequence[Op]) -> Access:
    members = tuple(map(access_of, ops))
    return replace(members[0], count=members[0].count * len(members), members=members)
