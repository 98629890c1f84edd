"""Records what a loop gathers in one iteration, and replays it in the next ones as plain vectors.

The *tape* has an entry for each gather, in the order in which they ran: its addresses and its data. A gather
that finds its own addresses in the next entry takes the data from there. Any other cuts the tape and records
itself. A store that may overlap what its lane has recorded erases the tape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from cuore.simt.abi import Space
from cuore.simt.analysis.rereads import FAR_SPACES, Rereads, find_rereads
from cuore.simt.codegen.fused_blocks import FusedBlocks
from cuore.simt.codegen.warp import Warp
from cuore.simt.ir.cfg import Block
from cuore.simt.ir.memory_op import Access
from cuore.simt.ir.table import Op
from cuore.simt.llvm.builder import WARP, Value
from cuore.simt.memory.access import Pattern, access_of
from cuore.simt.memory.segments import find_segments

TAPE_BYTES = 128 << 10
_HEADER_BYTES = 64  # the gather's number and its mask, and then its scalar operands
_BOUND_BYTES = 8 * WARP


class Tape:
    """Make it in the entry function's first block."""

    def __init__(self, warp: Warp) -> None:
        self._warp, self._builder = warp, warp.builder
        found = () if warp.tool or "replay_gathers" in warp.disabled else self._find()
        self._loops = {block: rereads for rereads in found for block in rereads.blocks}
        self._gathers = 0
        if self._loops:
            self._memory = self._builder.buffer(TAPE_BYTES)
            self._cursor, self._end = self._builder.alloca("i64"), self._builder.alloca("i64")
            self._goes_round = self._builder.alloca("i1")
            self._goes_round.set(0)
            # For each parameter, the least and the greatest address that each lane has recorded through it.
            sources = dict.fromkeys(s for each in self._loops.values() for s in each.registers.values())
            self._bounds = {source: self._builder.buffer(2 * _BOUND_BYTES) for source in sources}

    def _find(self) -> list[Rereads]:
        warp = self._warp

        def is_gathered(op: Op) -> bool:
            access = access_of(op)
            shape = warp.analysis.shapes[op.reads[0]]
            if shape.is_varying:
                shape = warp.likely_shapes.get(op.reads[0], shape)
            return not find_segments(
                Pattern(shape.leaders, shape.offsets), access.element_bytes, access.count
            )

        rows = warp.layout.row_indices if isinstance(warp.layout, FusedBlocks) else ()
        return list(find_rereads(warp.analysis, is_gathered, warp.alignments.parameter_of, rows))

    def enter(self, block: Block) -> None:
        """A tape lasts only while its loop goes round, and nothing suspends the warp meanwhile."""
        if not (rereads := self._loops.get(block)):
            return
        if block is rereads.blocks[0]:
            if not rereads.loop and isinstance(self._warp.layout, FusedBlocks):
                self._goes_round.set(self._warp.layout.continues_tile())
            with self._builder.when(~self._goes_round.get()):
                self._end.set(0)
                for bounds in self._bounds_of(rereads):
                    bounds.store(self._builder.constant("i64", -1, WARP), align=64)
                    bounds.offset(_BOUND_BYTES).store(self._builder.constant("i64", 0, WARP), align=64)
            self._goes_round.set(0)
            self._cursor.set(0)
        if rereads.loop and block is rereads.loop.latch:
            self._goes_round.set(1)

    def records(self, access: Access) -> bool:
        rereads = self._loops.get(self._warp.flow.block)
        return bool(rereads and access.register in rereads.registers and access.space is Space.GLOBAL)

    def load(
        self,
        access: Access,
        operands: Sequence[Value],
        pointers: Callable[[], Value],
        gather: Callable[[], Sequence[Value]],
    ) -> Sequence[Value]:
        """The `operands` are all that the addresses depend on."""
        builder, mask, rereads = self._builder, self._warp.mask, self._loops[self._warp.flow.block]
        self._gathers += 1
        cursor, size, places = self._cursor.get(), _HEADER_BYTES, []
        entry = self._memory.offset(cursor)
        for index, operand in enumerate(operands):
            places.append(entry.offset(size if operand.lanes > 1 else 8 + 8 * index))
            size += WARP * operand.bits // 8 if operand.lanes > 1 else 0
        column_bytes = max(WARP * access.element_bytes, 64)
        columns = [entry.offset(size + column_bytes * part) for part in range(access.count)]
        following = cursor + (size + column_bytes * access.count)

        def is_next() -> list[Value]:
            missing = mask & ~entry.offset(4).load("i32")
            same = entry.load("i32").compare("eq", self._gathers)
            for operand, place in zip(operands, places, strict=True):
                differs = operand.compare("ne", place.load(operand.element, operand.lanes))
                if operand.lanes > 1:
                    missing |= differs.bitcast("i32") & mask
                else:
                    same &= ~differs
            return [same & missing.compare("eq", 0)]

        def replay() -> Sequence[Value]:
            self._cursor.set(following)
            return [column.load(access.element, WARP, align=64) for column in columns]

        def record() -> Sequence[Value]:
            values = gather()
            with builder.when(following.compare("ule", TAPE_BYTES)):
                entry.store(builder.constant("i32", self._gathers))
                entry.offset(4).store(mask)
                for place, value in zip((*places, *columns), (*operands, *values), strict=True):
                    place.store(value)
                self._cursor.set(following)
                self._end.set(following)
                if rereads.has_stores:
                    _widen(self._bounds[rereads.registers[access.register or ""]], pointers(), access.size)
            return values

        is_recorded = following.compare("ule", self._end.get())
        [found] = builder.choose(is_recorded, is_next, lambda: [builder.constant("i1", 0)])
        return builder.choose(found, replay, record)

    def store(self, access: Access, pointers: Callable[[], Value]) -> None:
        rereads = self._loops.get(self._warp.flow.block)
        if not rereads or access.space not in FAR_SPACES:
            return
        # The same store need not be tested again, unless more has been recorded since.
        done, test = (
            self._warp.registers.notes[access.register or ""].checked,
            (self._gathers, access.address, access.size),
        )
        if test in done:
            return
        done.add(test)
        starts = pointers().convert("ptrtoint", "i64")
        overlaps = (
            (starts + access.size).compare("ugt", bounds.load("i64", WARP, align=64))
            & starts.compare("ult", bounds.offset(_BOUND_BYTES).load("i64", WARP, align=64))
            for bounds in self._bounds_of(rereads)
        )
        lanes = reduce(Value.__or__, overlaps).bitcast("i32") & self._warp.mask
        with self._builder.when(lanes.compare("ne", 0), likely=False):
            self._end.set(0)
            self._cursor.set(0)

    def _bounds_of(self, rereads: Rereads) -> list[Value]:
        return [
            self._bounds[source] for source in dict.fromkeys(rereads.registers.values()) if rereads.has_stores
        ]


def _widen(bounds: Value, pointers: Value, size: int) -> None:
    starts = pointers.convert("ptrtoint", "i64")
    for place, extreme, value in (
        (bounds, "umin", starts),
        (bounds.offset(_BOUND_BYTES), "umax", starts + size),
    ):
        place.store(place.load("i64", WARP, align=64).intrinsic(extreme, value), align=64)
