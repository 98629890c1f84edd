"""Lowers a lanewise instruction as its results' shapes allow: on vectors, or just for each group's leader."""

from __future__ import annotations

from collections.abc import Sequence

from cuore.ptx import ir
from cuore.simt.builder import Value
from cuore.simt.emit.registers import Indexed, expand
from cuore.simt.emit.warp import Warp
from cuore.simt.shapes.shape import Shape, lane_facts
from cuore.simt.table import Form, decode, element_of

_MAX_SCALE = 1 << 24


def apply(mnemonic: str, *sources: Value) -> Value:
    """The result of a lanewise instruction on plain values, for lowerings that are made of others."""
    opcode, *modifiers = mnemonic.split(".")
    form = decode(ir.Instruction(opcode, tuple(modifiers), (ir.Register("%"),) * (1 + len(sources))))
    typed = [value.bitcast(element_of(t)) for value, t in zip(sources, form.source_types, strict=True)]
    return _run(form, typed)[0].bitcast(element_of(form.result_types[0]))


def lower_lanewise(warp: Warp, form: Form) -> None:
    runs: dict[int | None, Sequence[Value]] = {}

    def result(index: int, written: Shape, lane: int | None) -> Value:
        if written.is_known:
            return warp.fit_result(form, index, warp.known(written, lane))
        if lane is None and form.opcode in ("div", "rem") and _has_uniform_divisor(warp, form):
            runs[lane] = _divide_together(warp, form)
        if lane not in runs:
            runs[lane] = _run(form, [warp.read(form, source, lane) for source in range(len(form.sources))])
        return warp.fit_result(form, index, runs[lane][index])

    # Every result is worked out before any is written, as it may be a source too.
    vectors: dict[int, Value] = {}
    scalars: dict[str, list[Value]] = {}
    for index, written in enumerate(warp.analysis.written_shapes(form)):
        register = form.results[index]
        if isinstance(register, ir.Sink) or (shape := warp.analysis.shapes[register.name]).is_known:
            continue
        if shape.is_varying and (written.is_varying or written.is_known):
            vectors[index] = result(index, written, None)
            continue
        held_as = written if shape.is_varying else shape
        parts = [result(index, written, leader) for leader in held_as.groups]
        if held_as.wrap:
            parts += (
                _origin(warp, form, leader)
                if written.wrap
                else warp.builder.constant("i32", ~held_as.wrap.edge)
                for leader in held_as.groups
            )
        if shape.is_varying:
            vectors[index] = expand(written.leaders, written.offsets, written.wrap, parts)
        else:
            scalars[register.name] = parts
    indexed = _indexed(warp, form) if vectors and form.result_types[0] in ("b64", "s64", "u64") else None
    for index, vector in vectors.items():
        warp.write(form, index, vector)
    for name, parts in scalars.items():
        warp.registers.write(name, parts, warp.flow.block)
    if indexed and isinstance(form.results[0], ir.Register):
        warp.registers.notes[form.results[0].name].indexed = indexed


def _run(form: Form, sources: Sequence[Value]) -> Sequence[Value]:
    results = form.declaration.lower(form, *sources)
    assert results is not None
    return [results] if isinstance(results, Value) else results


def _has_uniform_divisor(warp: Warp, form: Form) -> bool:
    divisor = warp.shape(form, 1)
    return form.type[0] in "su" and divisor.is_uniform and divisor.constant is None


def _divide_together(warp: Warp, form: Form) -> Sequence[Value]:
    """Neighbouring lanes mostly have the same quotient, and then one scalar division serves them all.

    Where they do not, the divisor is small, and often a power of two.
    """
    dividends, divisors, divisor = warp.read(form, 0), warp.read(form, 1), warp.read(form, 1, 0)
    quotient = apply(f"div.u{divisor.bits}", warp.read(form, 0, 0), divisor)
    floor = quotient * divisor
    remainders = dividends - floor.splat()
    fits = remainders.compare("ult", divisors) & dividends.compare(
        "sge" if form.signed else "uge", floor.splat()
    )
    together = (~fits.bitcast("i32") & warp.mask).compare("eq", 0)
    if form.signed:
        together &= (floor | divisor).compare("sge", 0)
    quick = remainders if form.opcode == "rem" else quotient.splat()
    is_power = (divisor ^ divisor - 1).compare("ugt", divisor - 1)
    if form.signed:
        is_power &= ((dividends | divisors).compare("slt", 0).bitcast("i32") & warp.mask).compare("eq", 0)

    def shifted() -> Sequence[Value]:
        if form.opcode == "rem":
            return [dividends & (divisor - 1).splat()]
        return [dividends >> divisor.intrinsic("cttz", flags="i1 true").splat()]

    def apart() -> Sequence[Value]:
        return warp.builder.choose(is_power, shifted, lambda: _run(form, [dividends, divisors]))

    return warp.builder.choose(together, lambda: [quick], apart)


def _origin(warp: Warp, form: Form, leader: int) -> Value:
    shapes = warp.analysis.source_shapes(form)
    for source, shape in zip(form.sources, shapes, strict=True):
        if shape.wrap and isinstance(source, ir.Register):
            return warp.registers.origin(source.name, leader)
    index = next(index for index, shape in enumerate(shapes) if any(shape.offsets))  # the one being widened
    return warp.read(form, index, leader)


def _indexed(warp: Warp, form: Form) -> Indexed | None:
    """Sees `pointer + index` in a varying address, which lets a gather use 32-bit indices."""
    shapes = warp.analysis.source_shapes(form)
    if not shapes[0].is_varying and len(shapes) == 1:
        return None
    known = [
        warp.registers.notes[s.name].indexed if isinstance(s, ir.Register) else None for s in form.sources
    ]
    factor = shapes[1].facts.low if len(shapes) > 1 and shapes[1].constant is not None else 0
    match form.opcode, *form.instruction.modifiers:
        case "cvt", "s64" | "u64", "s32" | "u32":
            return _widened(warp, form, shapes[0], 1)
        case "mul", "wide", "s32" | "u32" if 0 < factor < _MAX_SCALE:
            return _widened(warp, form, shapes[0], factor)
        case "mad", "wide", "s32" | "u32" if 0 < factor < _MAX_SCALE and shapes[2].is_uniform:
            product = _widened(warp, form, shapes[0], factor)
            return product._replace(base=product.base + warp.read(form, 2, 0))
        case "mov", _ if len(shapes) == 1:
            return known[0]
        case "shl", _ if known[0] and 0 < factor < 24 and known[0].scale << factor < _MAX_SCALE:
            return Indexed(known[0].base << factor, known[0].indices, known[0].scale << factor)
        case "add", _:
            for side in (0, 1):
                if (indexed := known[side]) and shapes[1 - side].is_uniform:
                    return indexed._replace(base=indexed.base + warp.read(form, 1 - side, 0))
    return None


def _widened(warp: Warp, form: Form, shape: Shape, scale: int) -> Indexed:
    index = warp.read(form, 0)
    if form.signed or lane_facts(shape).bounds(signed=True)[0] >= 0:
        return Indexed(warp.builder.constant("i64", 0), index, scale)
    return Indexed(warp.builder.constant("i64", scale << 31), index ^ (1 << 31), scale)
