"""Joins the accesses by which each thread takes a few consecutive elements, such as a struct's fields.

One by one they are strided, and need a gather or scatter each. Together they cover a stretch of memory, which
plain vectors move.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from cuore.simt.abi import Space
from cuore.simt.emit.warp import Warp
from cuore.simt.graph import Block, reads, writes
from cuore.simt.memory import seam
from cuore.simt.memory.access import Access, Pattern, access_of, space_of
from cuore.simt.memory.spans import find_spans
from cuore.simt.table import Form, Trait

_MAX_ELEMENTS = 16
_LOOKAHEAD = 512
_ORDERED = "volatile|relaxed|acquire|release|mmio|cg|cv"
_SPACES = (Space.GENERIC, Space.GLOBAL, Space.SHARED)


def find_runs(warp: Warp, block: Block) -> dict[int, list[Form]]:
    """What to lower instead, by position: a run at its first load or last store, and nothing at the rest."""
    runs: dict[int, list[Form]] = {}
    if warp.checker:
        return runs
    forms, seen = block.forms, set[int]()
    written = Counter(name for form in forms for name in writes(form))
    reused = {name for name, count in written.items() if count > 1} | warp.analysis.live[block]
    for position, form in enumerate(forms):
        if position in seen or not _is_plain(form) or not (pattern := _strided(warp, access_of(form))):
            continue
        family = [at for at in _movable_with(forms, position) if reused.isdisjoint(writes(forms[at]))]
        seen.update(family)
        for run in _consecutive(forms, family):
            access = _joined([forms[at] for at in run])
            spans = find_spans(pattern, access.element_bytes, access.count)
            if len(run) > 1 and spans and all(span.owners(access.count) for span in spans):
                runs |= {at: [] for at in run}
                runs[min(run) if form.opcode == "ld" else max(run)] = [forms[at] for at in run]
    return runs


def lower_run(warp: Warp, forms: Sequence[Form]) -> None:
    if not forms:
        return
    access = _joined(forms)
    if forms[0].opcode == "ld":
        loaded = iter(seam.load(warp, access))
        for form in forms:
            warp.write_all(form, list(islice(loaded, len(form.results))))
        return
    values = [
        warp.read_narrowly(form, 1 + part).bitcast(access.element)
        for form, member in zip(forms, access.members, strict=True)
        for part in range(member.count)
    ]
    seam.store(warp, access, values)


def _is_plain(form: Form) -> bool:
    return (
        form.opcode in ("ld", "st")
        and not form.which(_ORDERED)
        and form.type != "b128"
        and space_of(form) in _SPACES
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


def _movable_with(forms: Sequence[Form], position: int) -> Iterator[int]:
    """The like accesses, through one register, that nothing keeps from being made together."""
    first, opcode = access_of(forms[position]), forms[position].opcode
    needed, taken = set[str](), set[int]()
    for at, form in enumerate(forms[position : position + _LOOKAHEAD], position):
        other = access_of(form) if _is_plain(form) else None
        if other and form.opcode == opcode and _is_like(first, other) and taken.isdisjoint(_bytes(other)):
            taken.update(_bytes(other))
            needed.update(reads(form))
            yield at
        elif form.opcode in ("ld", "ldu", "st"):
            both_load = opcode == "ld" and form.has(Trait.REMOVABLE)
            if not both_load and not (other and {first.space, other.space} == {Space.GLOBAL, Space.SHARED}):
                return
        elif not form.has(Trait.REMOVABLE):
            return
        if not needed.isdisjoint(writes(form)):
            return


def _is_like(a: Access, b: Access) -> bool:
    return (a.register, a.space, a.size, a.count) == (b.register, b.space, b.size, b.count)


def _bytes(access: Access) -> range:
    return range(access.address.offset, access.address.offset + access.size)


def _consecutive(forms: Sequence[Form], family: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    end = None
    for at in sorted(family, key=lambda at: access_of(forms[at]).address.offset):
        access = access_of(forms[at])
        if access.address.offset != end or (len(runs[-1]) + 1) * access.count > _MAX_ELEMENTS:
            runs.append([])
        runs[-1].append(at)
        end = _bytes(access).stop
    return runs


def _joined(forms: Sequence[Form]) -> Access:
    members = tuple(map(access_of, forms))
    return replace(members[0], count=members[0].count * len(members), members=members)
