"""The shape of each instruction's results, given those of its sources."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from cuore.ptx import ir
from cuore.simt.analysis.shapes import algebra
from cuore.simt.analysis.shapes.interval import Interval
from cuore.simt.analysis.shapes.shape import Shape, constant, join, lane_interval, uniform, varying
from cuore.simt.ir.table import Op, Trait

_INTEGERS = frozenset(f"{kind}{bits}" for kind in "bsu" for bits in (8, 16, 32, 64))
_RELATIONS = {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")} | {
    "lo": "lt", "ls": "le", "hi": "gt", "hs": "ge",
}  # fmt: skip


def result_shapes(op: Op, sources: Sequence[Shape]) -> Sequence[Shape]:
    """Sources and results have the widths of their PTX types."""
    if op.has(Trait.LANEWISE):
        plain = not any(isinstance(o, ir.Register) and o.selector for o in (*op.sources, *op.results))
        opcode = op.opcode if plain else ""
        return _lanewise(opcode, op.instruction.modifiers, op.result_types, tuple(sources))
    unknown = [Interval.anything(ir.TYPE_BITS[ptx_type]) for ptx_type in op.result_types]
    if op.opcode in ("ld", "ldu") and "local" not in op and sources[0].is_uniform:
        return [uniform(interval) for interval in unknown]
    if op.opcode == "cuore_first":
        return [uniform(lane_interval(sources[0]))]
    if op.opcode == "cuore_park":
        return [varying(sources[0])]
    if op.has(Trait.UNIFORM) and (not sources or sources[-1].is_uniform):
        return [uniform(interval) for interval in unknown]
    if op.has(Trait.WAITS) and all(source.is_uniform for source in sources):
        return [uniform(interval) for interval in unknown]
    if op.opcode == "shfl" and "idx" in op and sources[1].is_uniform and sources[2].constant == 31:
        return [uniform(interval) for interval in unknown]
    return [Shape(interval) for interval in unknown]


@lru_cache(maxsize=16384)
def _lanewise(
    opcode: str, modifiers: tuple[str, ...], types: tuple[str, ...], sources: tuple[Shape, ...]
) -> tuple[Shape, ...]:
    if len(types) == 1 and (exact := _exact(opcode, modifiers, types[0], sources)):
        return (exact,)
    results = []
    for ptx_type in types:
        interval = Interval.anything(ir.TYPE_BITS[ptx_type])
        shape = algebra.opaque(sources, lambda *_, interval=interval: interval)
        results.append(shape if shape.is_uniform or ptx_type in _INTEGERS else varying(shape))
    return tuple(results)


def _exact(opcode: str, modifiers: tuple[str, ...], result: str, sources: tuple[Shape, ...]) -> Shape | None:
    """For the instructions that addresses and loop bounds are made of."""
    if opcode == "mov" and len(sources) == 1:
        return sources[0]
    if opcode == "selp" and sources[2].is_uniform:
        chosen = sources[2].constant
        shape = join(sources[0], sources[1]) if chosen is None else sources[1 - chosen]
        return varying(shape) if shape.wrap else shape
    if opcode == "selp" and result in _INTEGERS:
        return Shape(lane_interval(sources[0]).join(lane_interval(sources[1])))
    types = [modifier for modifier in modifiers if modifier in _INTEGERS]
    others = [modifier for modifier in modifiers if modifier not in _INTEGERS]
    if not types:
        return None
    bits, signed = ir.TYPE_BITS[result], types[-1].startswith("s")
    match (opcode, *others), sources:
        case ("cvt",), (a,):
            return algebra.resize(a, bits, signed=signed)
        case ("add",), (a, b):
            return algebra.add(a, b)
        case ("sub",), (a, b):
            return algebra.add(a, algebra.negate(b))
        case ("neg",), (a,):
            return algebra.negate(a)
        case ("not",), (a,):
            return algebra.add(algebra.negate(a), constant(bits, -1))
        case ("mul" | "mad", "lo" | "wide"), (a, b, *addend):
            product = algebra.multiply(*(algebra.resize(factor, bits, signed=signed) for factor in (a, b)))
            return algebra.add(product, addend[0]) if addend else product
        case ("shl",), (a, b) if b.constant is not None and b.constant < bits:
            return algebra.multiply(a, constant(bits, 1 << b.constant))
        case ("shr",), (a, b) if b.constant is not None and b.constant < bits:
            return algebra.shift_right(a, b.constant, signed=signed)
        case ("shl" | "shr",), (a, b) if a.is_known and b.is_known:  # as in the mask of a tile of lanes
            return algebra.opaque(
                sources, lambda x, y: _shifted(opcode, x, min(y.residue, bits), signed=signed)
            )
        case ("and" | "or" | "xor",), (a, b):
            return algebra.bitwise(opcode, a, b)
        case ("bfe",), (a, b, c) if not signed and b.constant is not None and c.constant is not None:
            if b.constant + c.constant <= bits and c.constant:
                field = algebra.shift_right(a, b.constant, signed=False)
                return algebra.bitwise("and", field, constant(bits, (1 << c.constant) - 1))
        case ("bfi",), (a, b, c, d) if c.constant is not None and d.constant is not None:
            if c.constant + d.constant <= bits and d.constant:  # how NVRTC writes `row * 8 + (lane & 3)`
                ones = (1 << d.constant) - 1
                field = algebra.bitwise("and", a, constant(bits, ones))
                rest = algebra.bitwise("and", b, constant(bits, ~(ones << c.constant)))
                return algebra.add(algebra.multiply(field, constant(bits, 1 << c.constant)), rest)
        case ("bmsk", _), (a, b) if a.constant is not None and b.constant is not None:
            if a.constant + b.constant < bits:
                return constant(bits, (1 << b.constant) - 1 << a.constant)
        case ("div" | "rem",), (a, b) if b.constant:
            return _divided(opcode, a, b.constant, signed=signed)
        case ("min" | "max",), (a, b):
            return algebra.opaque(sources, lambda x, y: _extreme(opcode, x, y, signed=signed))
        case ("setp", relation), (a, b) if relation in _RELATIONS:
            signed = signed and relation == _RELATIONS[relation]
            return algebra.compare(_RELATIONS[relation], a, b, signed=signed)
    return None


def _shifted(opcode: str, a: Interval, count: int, *, signed: bool) -> Interval:
    return (
        a.times(Interval.exactly(a.bits, 1 << count))
        if opcode == "shl"
        else a.shifted_right(count, signed=signed)
    )


def _divided(opcode: str, a: Shape, divisor: int, *, signed: bool) -> Shape | None:
    bits = a.interval.bits
    if signed and (lane_interval(a).bounds(signed=True)[0] < 0 or divisor >> (bits - 1)):
        return None
    if divisor.bit_count() == 1 and opcode == "div":
        return algebra.shift_right(a, divisor.bit_length() - 1, signed=False)
    if divisor.bit_count() == 1:
        return algebra.bitwise("and", a, constant(bits, divisor - 1))

    def interval(dividend: Interval) -> Interval:
        low, high = dividend.bounds(signed=signed)
        if opcode == "div":
            return Interval.of(bits, max(low, 0) // divisor, high // divisor)
        return Interval.exactly(bits, low % divisor) if low == high else Interval.of(bits, 0, divisor - 1)

    return algebra.opaque((a,), interval)


def _extreme(opcode: str, a: Interval, b: Interval, *, signed: bool) -> Interval:
    low, high = map(min if opcode == "min" else max, a.bounds(signed=signed), b.bounds(signed=signed))
    either = a.join(b)
    return Interval.of(a.bits, low, high, either.known, either.residue)
