"""Exact arithmetic on `f16` and `bf16`, alone and in pairs.

It is done in floats, which have enough bits that rounding a sum or a product twice changes nothing.
"""

from __future__ import annotations

from cuore.simt.builder import Value
from cuore.simt.instructions import rounding
from cuore.simt.instructions.floating import FUSING, min_max
from cuore.simt.instructions.formats import F16, format_of, rectify, unpacked
from cuore.simt.instructions.vectors import has
from cuore.simt.table import Form, lanewise

_MANUAL = "half-precision-floating-point-instructions-{}"


def inputs(form: Form, *sources: Value) -> list[Value]:
    return [unpacked(form.type, source, flushed="ftz" in form) for source in sources]


def output(form: Form, result: Value) -> Value:
    small = format_of(form.type)
    if "sat" in form:
        result = rounding.saturate(result)
    elif "relu" in form:
        result = rectify(result)
    if "ftz" in form and small is F16:  # a GPU rounds to a full 11 bits and then flushes
        result = rounding.magnitude(result).compare("olt", 2.0**-14 - 2.0**-26).select(result * 0.0, result)
    bits = small.narrow(result)
    return (small.flush(bits) if "ftz" in form else bits).bitcast(
        "i32" if form.type.endswith("x2") else "i16"
    )


@lanewise("add|sub|mul", "[rn] [ftz] [sat] f16|f16x2", "T = T T", manual=_MANUAL, differs=FUSING)
@lanewise("add|sub|mul", "[rn] bf16|bf16x2", "T = T T", manual=_MANUAL, differs=FUSING)
def _binary(form: Form, *sources: Value) -> Value:
    a, b = inputs(form, *sources)
    return output(form, a.binary(f"f{form.opcode}", b))


@lanewise("fma", "rn [ftz] [sat|relu] f16|f16x2", "T = T T T", manual=_MANUAL)
@lanewise("fma", "rn [relu] bf16|bf16x2", "T = T T T", manual=_MANUAL)
def _fma(form: Form, *sources: Value) -> Value:
    a, b, c = inputs(form, *sources)
    if format_of(form.type) is F16 and not has(a, "avx512f"):
        return output(form, rounding.add(a * b, c, "odd"))  # the product of two halves is exact
    return output(form, rounding.fma(a, b, c, "odd"))


@lanewise("abs|neg", "[ftz] f16|f16x2", "T = T", manual=_MANUAL)
@lanewise("abs|neg", "bf16|bf16x2", "T = T", manual=_MANUAL)
def _change_sign(form: Form, a: Value) -> Value:
    small, elements = format_of(form.type), a.bitcast("i16")
    if "ftz" in form:
        elements = small.flush(elements)
    result = elements ^ small.sign if form.opcode == "neg" else elements & ~small.sign
    return small.is_nan(elements).select(small.nan, result).bitcast(a.element)


@lanewise("min|max", "[ftz] [NaN] f16|f16x2", "T = T T", manual=_MANUAL)
@lanewise("min|max", "[ftz] [NaN] xorsign abs f16|f16x2", "T = T T", manual=_MANUAL)
@lanewise("min|max", "[NaN] bf16|bf16x2", "T = T T", manual=_MANUAL)
@lanewise("min|max", "[NaN] xorsign abs bf16|bf16x2", "T = T T", manual=_MANUAL)
def _min_max(form: Form, *sources: Value) -> Value:
    return output(form, min_max(form, *inputs(form, *sources)))
