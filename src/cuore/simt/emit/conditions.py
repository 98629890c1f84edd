"""Works out a branch's condition as 32 bits by scalar arithmetic, where its operands are structured.

Without mask registers, `i < n` takes some twenty vector instructions to become bits, and the branch waits for
them all. The predicate's vector is still written, and LLVM drops it if nothing else reads it.
"""

from __future__ import annotations

from functools import lru_cache, reduce
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.builder import WARP, Value
from cuore.simt.emit.lanewise import lower_lanewise
from cuore.simt.emit.warp import Warp
from cuore.simt.graph import Block, reads, writes
from cuore.simt.shapes.shape import Shape
from cuore.simt.table import Form

_LOGIC = ("and", "or", "xor", "not")
# Each test as `eq`, `lt` or `le`, and whether that is then negated.
_TESTS = {
    "eq": ("eq", False), "ne": ("eq", True),
    "lt": ("lt", False), "lo": ("lt", False), "ge": ("lt", True), "hs": ("lt", True),
    "le": ("le", False), "ls": ("le", False), "gt": ("le", True), "hi": ("le", True),
}  # fmt: skip


class _Ramp(NamedTuple):
    """Lanes over which one operand rises by `step`, 0 or a power of two, and the other stays the same."""

    lanes: range
    step: int

    @property
    def rise(self) -> int:
        return self.step * (len(self.lanes) - 1)


def find_deciders(warp: Warp, block: Block) -> set[int]:
    """The positions of the instructions that a block's condition is worth working out from."""
    if "avx512f" in warp.builder.unit.features or not block.condition or not warp.analysis.diverges(block):
        return set()
    wanted, found = {block.condition}, set()
    for position, form in reversed(list(enumerate(block.forms))):
        if wanted.isdisjoint(writes(form)):
            continue
        wanted.difference_update(writes(form))
        if form.opcode in _LOGIC:
            wanted.update(reads(form))
        if form.opcode in (*_LOGIC, "setp") and form.result_types == ("pred",):
            found.add(position)
    return found


def lower_decider(warp: Warp, form: Form) -> None:
    """Lowers the instruction as usual, and notes its result's bits too if it can."""
    bits = (_compare if form.opcode == "setp" else _combine)(warp, form)
    lower_lanewise(warp, form)
    [name] = writes(form)
    warp.registers.notes[name].bits = bits


def _combine(warp: Warp, form: Form) -> Value | None:
    registers = [source for source in form.sources if isinstance(source, ir.Register)]
    if len(registers) < len(form.sources) or not any(warp.registers.has_bits(r.name) for r in registers):
        return None
    first, *second = (warp.registers.bits(r.name) ^ -r.negated for r in registers)
    return first.binary(form.opcode, *second) if second else ~first


def _compare(warp: Warp, form: Form) -> Value | None:
    if form.type[0] not in "bsu" or "f" in form.type or len(form.sources) != 2:
        return None
    shapes = warp.analysis.source_shapes(form)
    rising = int(any(shapes[1].offsets))
    ramps = _find_ramps(shapes[rising], shapes[1 - rising])
    if not ramps:
        return None
    test, negated = _TESTS[form.which("|".join(_TESTS))]
    if rising and test != "eq":  # `n < i` is `not i <= n`
        test, negated = "le" if test == "lt" else "lt", not negated
    predicate = test if test == "eq" else "us"[form.signed] + test
    operands = [[warp.read(form, side, ramp.lanes.start) for side in (rising, 1 - rising)] for ramp in ramps]
    builder, top = warp.builder, (1 << shapes[0].facts.bits - form.signed) - 1

    def counted() -> list[Value]:
        parts = (_count(predicate, ramp, *pair) for ramp, pair in zip(ramps, operands, strict=True))
        return [reduce(Value.__or__, parts)]

    def compared() -> list[Value]:
        parts = [
            (
                start.splat(len(lanes)) + builder.vector(start.element, [step * k for k in range(len(lanes))])
            ).compare(predicate, limit.splat(len(lanes)))
            for (lanes, step), (start, limit) in zip(ramps, operands, strict=True)
        ]
        return [builder.concatenate(parts).bitcast("i32")]

    wraps = [
        start.compare("sgt" if form.signed else "ugt", top - ramp.rise)
        for ramp, (start, _) in zip(ramps, operands, strict=True)
        if test != "eq" and _highest(shapes[rising], ramp.lanes.start, signed=form.signed) > top - ramp.rise
    ]
    [bits] = (
        builder.choose(reduce(Value.__or__, wraps), compared, counted, likely=False) if wraps else counted()
    )
    return bits ^ -negated


@lru_cache(maxsize=1024)
def _find_ramps(rising: Shape, level: Shape) -> tuple[_Ramp, ...]:
    """Cuts the warp into equal ramps, if it can be."""
    if any(shape.is_varying or shape.wrap for shape in (rising, level)):
        return ()
    step = rising.offsets[1]
    if step < 0 or step & (step - 1) or (step * WARP) >> (rising.facts.bits - 1):
        return ()
    traits = [
        (rising.leaders[lane], rising.offsets[lane] - step * lane, level.leaders[lane], level.offsets[lane])
        for lane in range(WARP)
    ]
    for width in (WARP, 16, 8):
        if all(traits[lane] == traits[lane - lane % width] for lane in range(WARP)):
            return tuple(_Ramp(range(first, first + width), step) for first in range(0, WARP, width))
    return ()


def _highest(shape: Shape, lane: int, *, signed: bool) -> int:
    facts = shape.facts_at(lane)
    high = facts.bounds(signed=signed)[1]
    return high - (high - facts.residue) % (1 << facts.known)


def _count(predicate: str, ramp: _Ramp, start: Value, limit: Value) -> Value:
    """The ramp's lanes that pass the test. Only `eq` allows for a ramp that wraps around."""
    if not ramp.step:
        everyone = start.builder.constant("i32", sum(1 << lane for lane in ramp.lanes))
        return start.compare(predicate, limit).select(everyone, 0)
    distance, shift = limit - start - int(predicate.endswith("lt")), ramp.step.bit_length() - 1
    lane = (distance.intrinsic("umin", ramp.rise) >> shift).resize(32)
    if predicate == "eq":
        bits = (distance & ~ramp.rise).compare("eq", 0).select(lane.like(1) << lane, 0)
    else:
        bits = start.compare(predicate, limit).select((lane.like(2) << lane) - 1, 0)
    return bits << ramp.lanes.start
