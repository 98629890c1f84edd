"""The sweep's inputs: every pair of edge values, then random values of several kinds, a few warps of each.

They are made by integer arithmetic alone, so that they are the same on every machine and NumPy version.
"""

from functools import cache

import numpy as np

from cuore.ptx.ir import TYPE_BITS, Register

CASES = 4096
COLUMN = 16 * CASES  # the bytes between one operand's values and the next's
_EDGES = 45
_RANDOM = np.arange(CASES) >= 2048
_KIND = np.arange(CASES) // 256 % 8

# The bits of each format's exponent and fraction.
FLOATS = {"e4m3": (4, 3), "e5m2": (5, 2), "f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
# Powers of two at which some conversion underflows, overflows or runs out of fraction.
_BOUNDARIES = (-150, -149, -134, -133, -127, -126, -25, -24, -17, -15, -14, -10, -7, -1, 0, 6, 7, 8, 15, 16)
_BOUNDARIES += (22, 23, 30, 31, 32, 51, 52, 62, 63, 64, 126, 127)


def size_of(ptx_type):
    return (TYPE_BITS[ptx_type] + 7) // 8


def register_sources(form):
    """The sources that are read from memory, the carry flag included, with their types."""
    return [(s, t) for s, t in zip(form.sources, form.source_types, strict=True) if isinstance(s, Register)]


def inputs(form):
    """A row of `COLUMN` bytes for each source register."""
    return _inputs(tuple(ptx_type for _, ptx_type in register_sources(form)))


def column(rows, index, ptx_type):
    """The values of one operand, as unsigned integers. Those of a pair are interleaved."""
    element = min(size_of(ptx_type.removesuffix("x2") if "x2" in ptx_type else ptx_type), 8)
    return rows[index, : CASES * size_of(ptx_type)].view(f"u{element}")


@cache
def _inputs(types):
    rows = np.zeros((max(len(types), 1), COLUMN), np.uint8)
    for index, ptx_type in enumerate(types):
        element = "b64" if ptx_type == "b128" else ptx_type.removesuffix("x2")
        values = _values(element, index, unary=len(types) == 1)
        if element != ptx_type:
            values = np.stack([values, np.roll(values, 777)], axis=1).ravel()
        column(rows, index, ptx_type)[:] = values.astype(f"u{size_of(element)}")
    return rows


def _noise(stream):
    """SplitMix64."""
    x = (np.arange(CASES, dtype=np.uint64) + np.uint64(1 + stream * CASES)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


def _below(limit, stream):
    return (_noise(stream) % np.uint64(limit)).astype(np.int64)


def _values(ptx_type, index, unary):
    if ptx_type == "pred":
        return _below(2, index)
    if ptx_type in FLOATS:
        edges, random = _float_edges(*FLOATS[ptx_type]), _random_floats(*FLOATS[ptx_type], index)
    else:
        edges, random = _integer_edges(TYPE_BITS[ptx_type]), _random_integers(TYPE_BITS[ptx_type], index)
    assert len(edges) == _EDGES
    case = np.arange(CASES)
    chosen = case % _EDGES if index == 0 else case // _EDGES % _EDGES if index == 1 else _below(_EDGES, index)
    if unary:  # one source has no pairs to try
        crowded = (
            _near_boundaries(*FLOATS[ptx_type], 9) if ptx_type in FLOATS else _sparse(TYPE_BITS[ptx_type], 9)
        )
        random = np.where(_RANDOM, random, crowded)
    return np.where(case >= _EDGES if unary else _RANDOM, random, np.array(edges, np.uint64)[chosen])


def _integer_edges(bits):
    top = 1 << bits - 1
    numbers = [0, 1, 2, 3, 5, 7, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 127, 128, 255, 256, 257]
    numbers += [
        0x7FFF,
        0x8000,
        0xFFFF,
        0x10000,
        0x7FFFFF,
        0x800000,
        0x1000001,
        0x7FFFFFFF,
        0x80000000,
        1 << 32,
    ]
    numbers += [top - 1, top, top + 1, top >> 1, -1, -2, -3, -32, -128, -129, -32769, 0x807F80FF, 0x7F80017F]
    return [number % (1 << bits) for number in numbers]


def _sparse(bits, stream):
    """A few set bits, give or take one: these are ties, and their neighbours, when rounded."""
    total = sum(np.uint64(1) << _below(bits, 20 * stream + term).astype(np.uint64) for term in range(3))
    total += (_below(3, 20 * stream + 3) - 1).astype(np.uint64)
    return np.where(_below(2, 20 * stream + 4), total, -total)


def _random_integers(bits, index):
    noise, drop = _noise(100 + index), _below(bits, 110 + index).astype(np.uint64)
    shortened = noise >> np.uint64(64 - bits) >> drop
    counts = _below(72, 120 + index).astype(np.uint64)
    small = shortened >> 14 if bits == 64 else shortened
    signed_small = np.where(noise & 1, small, -small)
    kinds = [
        noise,
        noise,
        shortened,
        small,
        signed_small,
        _sparse(bits, 10 + index),
        counts - 36 * (index % 3 > 1),
    ]
    return np.choose(_KIND, [*kinds, counts % 32 if index else noise])


def _float_edges(exponent_bits, fraction_bits):
    unit, bias = 1 << fraction_bits, (1 << exponent_bits - 1) - 1
    one, infinity = bias * unit, (2 * bias + 1) * unit
    sizes = [0, 1, 3, unit // 2, unit - 1, unit, unit + 1, 2 * unit - 1, one - unit, one - 1, one, one + 1]
    sizes += [one + unit // 2, one + unit, one + unit + unit // 4, max(bias - fraction_bits - 1, 1) * unit]
    sizes += [infinity - 2 * unit, infinity - unit, infinity - 1, infinity, infinity + unit // 2]
    sign = 1 << exponent_bits + fraction_bits
    return [*sizes, *(size | sign for size in sizes), sign - 1, infinity + 1, sign + infinity + unit // 4]


def _compose(exponent_bits, fraction_bits, negative, exponent, fraction):
    bias = (1 << exponent_bits - 1) - 1
    head = negative << exponent_bits | np.clip(exponent + bias, 0, 2 * bias)
    return head.astype(np.uint64) << np.uint64(fraction_bits) | fraction & np.uint64((1 << fraction_bits) - 1)


def _near_boundaries(exponent_bits, fraction_bits, stream):
    exponent = np.array(_BOUNDARIES)[_below(len(_BOUNDARIES), 200 + stream)]
    fraction = _sparse(fraction_bits, 20 + stream)
    return _compose(exponent_bits, fraction_bits, _below(2, 210 + stream), exponent, fraction)


def _random_floats(exponent_bits, fraction_bits, index):
    bias = (1 << exponent_bits - 1) - 1
    noise, sparse, sign = _noise(300 + index), _sparse(fraction_bits, 30 + index), _below(2, 310 + index)
    spread, nudge = _below(13, 320 + index) - 6, (_below(5, 330 + index) - 2).astype(np.uint64)
    shared, zero = _noise(340), np.zeros(CASES, np.int64)

    def compose(exponent, fraction, negative=sign):
        return _compose(exponent_bits, fraction_bits, negative, exponent, fraction)

    return np.choose(
        _KIND,
        [
            noise,
            compose(spread, noise),
            compose(spread * 3, sparse),
            compose(zero, nudge % 3 if index == 1 else shared + nudge),  # a * b cancels c
            compose(zero, shared + nudge),  # a cancels b
            compose(
                [1 - bias + spread // 4, spread // 4, spread // 2 - bias][index % 3], sparse
            ),  # underflow
            compose([bias - 1 + spread // 4, spread // 4, bias + spread // 4][index % 3], noise),  # overflow
            compose(spread // 2 + (12 if index == 2 else 0), noise),  # c is much the largest
        ],
    )
