"""When results agree: digests for exact instructions, and the manual's bounds for approximate ones."""

import hashlib
import lzma
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

from cuore.simt.instructions.arithmetic.approximate import APPROXIMATE
from cuore.simt.instructions.arithmetic.rounding import NAN_BITS

from .values import FLOATS, column, inputs

RECORDING = Path(__file__).with_name("recorded.tsv.xz")
REFUSED = "refused"
_DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


@cache
def recorded():
    """Each instruction's digest, or `REFUSED` if ptxas does not take it."""
    lines = lzma.decompress(RECORDING.read_bytes()).decode().splitlines()
    return dict(line.split("\t") for line in lines if not line.startswith("#"))


def is_approximate(form):
    return form.declaration.differs == APPROXIMATE


def comparable(form, rows):
    """Each result's values, with all NaNs made alike where the table says that their bits may differ."""
    columns = [column(rows, index, ptx_type) for index, ptx_type in enumerate(form.result_types)]
    if NAN_BITS not in (form.declaration.differs or ""):
        return columns
    exponent_bits, fraction_bits = FLOATS[form.result_types[0]]
    nan, infinity = (1 << exponent_bits + fraction_bits) - 1, (1 << exponent_bits) - 1 << fraction_bits
    return [np.where(values & nan > infinity, nan, values).astype(values.dtype) for values in columns]


def digest(form, rows):
    if is_approximate(form):
        return "within bounds" if not len(outside_bounds(form, rows)) else "outside bounds"
    return hashlib.blake2b(
        b"".join(map(np.ndarray.tobytes, comparable(form, rows))), digest_size=6
    ).hexdigest()


@np.errstate(all="ignore")
def outside_bounds(form, rows):
    """The cases in which an approximate instruction errs by more than it may."""
    dtype = _DTYPES[form.type.removesuffix("x2")]
    info = ml_dtypes.finfo(dtype)
    least, most = float(info.smallest_normal), float(info.max)
    sources = [
        column(inputs(form), i, t).view(dtype).astype(np.float64) for i, t in enumerate(form.source_types)
    ]
    got = column(rows, 0, form.type).view(dtype).astype(np.float64)
    if form.type == "f64" and "ftz" in form:
        sources = [(x.view(np.uint64) >> 32 << 32).view(np.float64) for x in sources]
    if "ftz" in form:
        sources = [np.where(abs(x) < least, x * 0, x) for x in sources]
    wanted, tolerance = _reference(form, *sources)
    tolerance = np.maximum(tolerance, 2 * float(info.smallest_subnormal))
    is_close = abs(got - wanted) <= tolerance
    if "ftz" in form:
        is_close |= (got == 0) & (abs(wanted) < least + tolerance)
        is_close &= (got == 0) | (abs(got) >= least)
    overflows = (
        np.isinf(got) & (np.sign(got) == np.sign(wanted)) & (abs(wanted) >= most - np.nan_to_num(tolerance))
    )
    is_right = np.where(np.isnan(wanted), np.isnan(got), overflows | (is_close & np.isfinite(wanted)))
    keeps_zero_sign = (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
    return np.flatnonzero(~(is_right & keeps_zero_sign))


def _reference(form, x, y=None):
    """The exact result, and the error allowed."""
    element = form.type.removesuffix("x2")
    if form.opcode in ("sin", "cos"):
        allowed = np.select([abs(x) <= 2 * np.pi, abs(x) <= 100 * np.pi], [2**-20.5, 2**-14.7], 2.0)
        return getattr(np, form.opcode)(x), allowed
    if form.opcode == "lg2":
        return np.log2(x), 2**-22 * np.maximum(abs(np.log2(x)), 1)
    if form.opcode == "tanh":
        return np.tanh(x), {"f32": 2**-11 * abs(np.tanh(x)), "f16": 2**-10.987, "bf16": 2**-8}[element]
    if form.opcode == "div":
        exact = x / (np.where(abs(y) > 2.0**126, y * np.inf, y) if "approx" in form else y)
    else:
        exact = {"ex2": np.exp2, "rcp": np.reciprocal, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x)}[
            form.opcode
        ](x)
    if element != "f32":
        return exact, abs(exact) * {
            "f16": 2**-9.9,
            "bf16": 2**-7,
            "f64": 2**-19 if "ftz" in form else 2**-51,
        }[element]
    ulp = np.ldexp(1.0, np.frexp(exact)[1] - 24) * (exact != 0)
    allowed = {"ex2": 2 * ulp, "div": 2 * ulp, "rcp": ulp, "sqrt": 2**-23 * exact, "rsqrt": 2**-22.9 * exact}
    return exact, allowed[form.opcode]
