"""Exact arithmetic on floats and doubles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from cuore.simt.builder import Value
from cuore.simt.instructions import rounding
from cuore.simt.instructions.rounding import MODES, NAN_BITS, flush, is_nan, magnitude
from cuore.simt.instructions.vectors import has, x86
from cuore.simt.table import Form, lanewise

_MANUAL = "floating-point-instructions-{}"
FUSING = "With no rounding modifier, a multiply and an add are fused by the rules of `ptxas` 13.0."
_NANS_AND_FUSING = f"{NAN_BITS} {FUSING}"


def inputs(form: Form, *sources: Value) -> Sequence[Value]:
    return [flush(source) for source in sources] if "ftz" in form and sources[0].bits == 32 else sources


def output(form: Form, result: Value, doubled: Callable[[], Value] | None = None) -> Value:
    """`doubled` computes twice the result, for operations that can round up to the least normal float."""
    if "ftz" in form and result.bits == 32:
        result = rounding.flush_rounded(result, doubled()) if doubled else flush(result)
    return rounding.saturate(result) if "sat" in form else result


def extreme(opcode: str, a: Value, b: Value, *, keeps_nan: bool = False) -> Value:
    """`min` or `max`, with -0 below +0. A NaN loses to a number, unless it is kept."""
    if not keeps_nan and a.element in ("float", "double") and has(a, "avx512dq") and has(a, "avx512vl"):
        return _range(opcode, a, b)
    result = a.compare("olt" if opcode == "min" else "ogt", b).select(a, b)
    tie = a.as_integer().binary("or" if opcode == "min" else "and", b.as_integer()).bitcast(a.element)
    return is_nan(a if keeps_nan else b).select(a, a.compare("oeq", b).select(tie, result))


def _range(opcode: str, a: Value, b: Value) -> Value:
    """AVX-512 has the same rules, but that a signalling NaN wins. The instruction also makes one quiet."""
    bits = 128 if a.lanes == 1 else 512
    name = f"avx512.mask.range.p{'s' if a.bits == 32 else 'd'}.{bits}"
    everyone, rounding_mode = f"i{max(8, bits // a.bits)} -1", ["i32 4"] * (bits == 512)

    def choose(x: Value, y: Value) -> Value:
        return x86(name, bits, x, y, f"i32 {4 + (opcode == 'max')}", x, everyone, *rounding_mode)

    return choose(choose(a, a), choose(b, b))


@lanewise("add|sub|mul", f"[{MODES}] [ftz] [sat] f32", "T = T T", manual=_MANUAL, differs=_NANS_AND_FUSING)
@lanewise("add|sub|mul", f"[{MODES}] f64", "T = T T", manual=_MANUAL, differs=_NANS_AND_FUSING)
@lanewise("div", f"{MODES} [ftz] f32", "T = T T", manual=_MANUAL, differs=NAN_BITS)
@lanewise("div", f"{MODES} f64", "T = T T", manual=_MANUAL, differs=NAN_BITS)
def _binary(form: Form, *sources: Value) -> Value:
    (a, b), mode = inputs(form, *sources), form.which(MODES, "rn")
    if form.opcode == "sub":
        return output(form, a - b if mode == "rn" else rounding.add(a, -b, mode))
    operation = {"add": rounding.add, "mul": rounding.multiply, "div": rounding.divide}[form.opcode]
    doubled = None if form.opcode == "add" else lambda: operation(a + a, b, mode)
    return output(form, operation(a, b, mode), doubled)


@lanewise("fma|mad", f"{MODES} [ftz] [sat] f32", "T = T T T", manual=_MANUAL, differs=NAN_BITS)
@lanewise("fma|mad", f"{MODES} f64", "T = T T T", manual=_MANUAL, differs=NAN_BITS)
def _fma(form: Form, *sources: Value) -> Value:
    a, b, c = inputs(form, *sources)
    mode = form.which(MODES)
    return output(form, rounding.fma(a, b, c, mode), lambda: rounding.fma(a + a, b, c + c, mode))


@lanewise("rcp", f"{MODES} [ftz] f32|f64", "T = T", manual=_MANUAL, differs=NAN_BITS)
def _rcp(form: Form, a: Value) -> Value:
    (a,), mode = inputs(form, a), form.which(MODES)
    return output(form, rounding.divide(a.like(1.0), a, mode), lambda: rounding.divide(a.like(2.0), a, mode))


@lanewise("sqrt", f"{MODES} [ftz] f32", "T = T", manual=_MANUAL, differs=NAN_BITS)
@lanewise("sqrt", f"{MODES} f64", "T = T", manual=_MANUAL, differs=NAN_BITS)
def _sqrt(form: Form, a: Value) -> Value:
    return rounding.square_root(inputs(form, a)[0], form.which(MODES))


@lanewise("abs|neg", "[ftz] f32", "T = T", manual=_MANUAL, differs=NAN_BITS)
@lanewise("abs|neg", "f64", "T = T", manual=_MANUAL, differs=NAN_BITS)
def _change_sign(form: Form, a: Value) -> Value:
    (a,) = inputs(form, a)
    return -a if form.opcode == "neg" else magnitude(a)


@lanewise("copysign", "f32|f64", "T = T T", manual=_MANUAL)
def _copysign(form: Form, sign: Value, size: Value) -> Value:
    return size.intrinsic("copysign", sign)


@lanewise("min|max", "[ftz] [NaN] f32", "T = T T", manual=_MANUAL, differs=NAN_BITS)
@lanewise("min|max", "[ftz] [NaN] xorsign abs f32", "T = T T", manual=_MANUAL, differs=NAN_BITS)
@lanewise("min|max", "f64", "T = T T", manual=_MANUAL, differs=NAN_BITS)
def _min_max(form: Form, *sources: Value) -> Value:
    return min_max(form, *inputs(form, *sources))


def min_max(form: Form, a: Value, b: Value) -> Value:
    if "xorsign" not in form:
        return extreme(form.opcode, a, b, keeps_nan="NaN" in form)
    size = extreme(form.opcode, magnitude(a), magnitude(b), keeps_nan="NaN" in form)
    return size.intrinsic("copysign", (a.as_integer() ^ b.as_integer()).bitcast(a.element))


@lanewise("testp", "finite|infinite|number|notanumber|normal|subnormal f32|f64", "pred = T", manual=_MANUAL)
def _testp(form: Form, a: Value) -> Value:
    size = magnitude(a)
    if test := form.which("finite|infinite|number|notanumber"):
        predicate = {"finite": "olt", "infinite": "oeq", "number": "ord", "notanumber": "uno"}[test]
        return size.compare(predicate, math.inf)
    subnormal = size.compare("olt", 2.0 ** (-126 if a.bits == 32 else -1022)) & size.compare("one", 0.0)
    return subnormal if "subnormal" in form else size.compare("olt", math.inf) & ~subnormal  # zero is normal
