"""`cvt`: conversions among integers, floats and the small float formats."""

from __future__ import annotations

from cuore.ptx.ir import TYPE_BITS
from cuore.simt.builder import Value
from cuore.simt.instructions import rounding
from cuore.simt.instructions.formats import drop_bits, format_of, rectify, unpacked
from cuore.simt.instructions.rounding import MODES, NAN_BITS, flush, is_nan, to_double, to_float
from cuore.simt.instructions.vectors import clamp, has, limits
from cuore.simt.table import Form, element_of, lanewise

_MANUAL = "data-movement-and-conversion-instructions-cvt"
_INTEGERS = "u8|u16|u32|u64|s8|s16|s32|s64"
_FLOATS = "f16|bf16|f32|f64"
_WHOLE = "rni|rzi|rmi|rpi"
_PACKED_INTEGERS = "u8|s8|u4|s4|u2|s2"


def _real(form: Form, x: Value) -> Value:
    """The source as a float or a double. `ftz` applies to `f32` alone, and not on its way to `f16`."""
    if not x.is_float:
        return unpacked(form.type, x)
    return flush(x) if "ftz" in form and x.bits == 32 and form.types[0] != "f16" else x


def _finish(form: Form, x: Value) -> Value:
    """Rounds a float or double, which is exact or rounded to odd, to the result's type."""
    target, mode = form.types[0], form.which(MODES, "rn")
    if "sat" in form:
        x = rounding.saturate(x)
    if target == "f64":
        return x if x.bits == 64 else to_double(x)
    if target != "f32":
        return format_of(target).narrow(x if x.bits == 32 else to_float(x, "odd"), mode)
    if x.bits == 64:
        rounded = to_float(x, mode)
        flushes = "ftz" in form and form.type == "f64"
        return rounding.flush_rounded(rounded, to_float(x + x, mode)) if flushes else rounded
    return flush(x) if "ftz" in form and form.type == "bf16" else x


@lanewise("cvt", f"[sat] {_INTEGERS} {_INTEGERS}", "D = T", manual=_MANUAL)
def _between_integers(form: Form, x: Value) -> Value:
    target = form.types[0]
    if "sat" in form:
        (low, high), (least, most) = limits(TYPE_BITS[target], target[0] == "s"), limits(x.bits, form.signed)
        if low > least:
            x = x.intrinsic("smax", low)
        if high < most:
            x = x.intrinsic(f"{form.type[0]}min", high)
    return x.resize(TYPE_BITS[target], signed=form.signed)


@lanewise("cvt", f"{_WHOLE} [ftz] [sat] {_INTEGERS} {_FLOATS}", "D = T", manual=_MANUAL)
def _to_integer(form: Form, x: Value) -> Value:
    """Always saturates. NaN gives 0, or the top bit alone if either type has 64 bits."""
    width, signed = TYPE_BITS[form.types[0]], form.types[0][0] == "s"
    low, high = limits(width, signed)
    x = _real(form, x)
    whole = x if "rzi" in form else rounding.to_integral(x, form.which(_WHOLE))
    raised = whole.compare("ogt", float(low)).select(whole, float(low))
    converted = raised.convert("fptosi" if signed or width < 32 else "fptoui", f"i{max(width, 32)}")
    result = raised.compare("olt", float(high + 1)).select(converted, high)
    if_nan = -(1 << width - 1) if 64 in (width, x.bits) else 0
    return (result if if_nan == low else is_nan(x).select(if_nan, result)).resize(width)


@lanewise("cvt", f"{MODES} [ftz] [sat] {_FLOATS} {_INTEGERS}", "D = T", manual=_MANUAL)
def _from_integer(form: Form, x: Value) -> Value:
    target, mode = form.types[0], form.which(MODES)
    operation = "sitofp" if form.signed else "uitofp"
    is_direct = (
        mode == "rn" and target in ("f32", "f64") and (x.bits < 64 or x.lanes == 1 or has(x, "avx512dq"))
    )
    if is_direct or (x.bits < 64 and target == "f64"):
        return _finish(form, x.convert(operation, element_of(target)))
    if x.bits <= 16 or (x.bits == 32 and target == "f16"):  # a float is exact throughout the range of f16
        return _finish(form, x.convert(operation, "float"))
    if x.bits == 32:
        return _finish(form, x.convert(operation, "double"))
    high = (x >> 32).resize(32).convert(operation, "double") * 2.0**32
    low = x.resize(32).convert("uitofp", "double")
    if target == "f64" and mode == "rn":
        return _finish(form, high + low)
    return _finish(form, rounding.add_keeping_zero(high, low, mode if target == "f64" else "odd"))


@lanewise(
    "cvt", f"[{MODES}|{_WHOLE}] [ftz] [sat] f32|f64 {_FLOATS}", "D = T", manual=_MANUAL, differs=NAN_BITS
)
@lanewise("cvt", f"[{MODES}|{_WHOLE}] [ftz] [sat] f16|bf16 f64", "D = T", manual=_MANUAL, differs=NAN_BITS)
@lanewise("cvt", f"[{MODES}|{_WHOLE}] [ftz] [sat] f16|bf16 f16|bf16|f32", "D = T", manual=_MANUAL)
def _between_floats(form: Form, x: Value) -> Value:
    x = _real(form, x)
    if mode := form.which(_WHOLE):
        x = rounding.to_integral(x, mode)
        if form.types[0] == "f32" and x.bits == 32:
            x = is_nan(x).select(0x7FFFFFFF, x.as_integer()).bitcast("float")
    return _finish(form, x)


@lanewise("cvt", "rn|rz relu [satfinite] f16|bf16 f32", "D = T", manual=_MANUAL)
@lanewise("cvt", "rn|rz satfinite f16|bf16 f32", "D = T", manual=_MANUAL)
def _narrow(form: Form, x: Value) -> Value:
    x = rectify(x) if "relu" in form else x
    return format_of(form.types[0]).narrow(x, form.which(MODES), finite="satfinite" in form)


@lanewise("cvt", "rn|rz [relu] [satfinite] f16x2|bf16x2 f32", "D = T T", manual=_MANUAL)
@lanewise("cvt", "rn satfinite [relu] e4m3x2|e5m2x2 f32", "D = T T", manual=_MANUAL)
def _narrow_two(form: Form, upper: Value, lower: Value) -> Value:
    width = TYPE_BITS[form.types[0]]
    return _narrow(form, upper).resize(width) << width // 2 | _narrow(form, lower).resize(width)


@lanewise("cvt", "rn satfinite [relu] e4m3x2|e5m2x2 f16x2", "D = T", manual=_MANUAL)
@lanewise("cvt", "rn [relu] f16x2 e4m3x2|e5m2x2", "D = T", manual=_MANUAL)
def _between_pairs(form: Form, x: Value) -> Value:
    return _narrow(form, unpacked(form.type, x)).bitcast(element_of(form.types[0]))


@lanewise("cvt", "rna [satfinite] tf32 f32", "D = T", manual=_MANUAL)
@lanewise("cvt", "rn|rz [satfinite] [relu] tf32 f32", "D = T", manual=_MANUAL)
def _to_tf32(form: Form, x: Value) -> Value:
    bits = (rectify(x) if "relu" in form else x).as_integer()
    kept = drop_bits(bits, 13) if "rn" in form else (bits + 0x1000 if "rna" in form else bits) >> 13
    result = is_nan(x).select(bits >> 13, kept) << 13
    if "satfinite" in form:
        result = (result & 0x7FFFFFFF).compare("uge", 0x7F800000).select(result - 0x2000, result)
    return result if "rna" in form else is_nan(x).select(0x7FFFE000, result)


@lanewise("cvt", "pack sat u16|s16 s32", "u32 = s32 s32", manual=f"{_MANUAL}-pack")
@lanewise("cvt", f"pack sat {_PACKED_INTEGERS} s32 b32", "u32 = s32 s32 b32", manual=f"{_MANUAL}-pack")
def _pack(form: Form, upper: Value, lower: Value, rest: Value | None = None) -> Value:
    target = form.which(f"u16|s16|{_PACKED_INTEGERS}")
    width = int(target[1:])
    upper, lower = (clamp(x, *limits(width, target[0] == "s")) & (1 << width) - 1 for x in (upper, lower))
    packed = upper << width | lower
    return packed if rest is None else rest << 2 * width | packed
