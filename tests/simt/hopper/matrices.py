"""Matrices of each element type as bit patterns, and what Hopper's tensor cores make of them."""

import ml_dtypes
import numpy as np

FLOATS = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
}  # fmt: skip


def bits_of(kind):
    return np.dtype(FLOATS[kind]).itemsize * 8 if kind in FLOATS else int(kind[1:])


def _unsigned(kind):
    return f"u{max(bits_of(kind) // 8, 1)}"


def encode(kind, numbers):
    if kind not in FLOATS:
        return (numbers.astype("i8") % (1 << bits_of(kind))).astype(_unsigned(kind))
    with np.errstate(all="ignore"):
        return numbers.astype(FLOATS[kind]).view(_unsigned(kind))


def decode(kind, bits):
    if kind in FLOATS:
        with np.errstate(all="ignore"):
            return (bits & 0xFFFFE000 if kind == "tf32" else bits).view(FLOATS[kind]).astype("f8")
    return bits.astype("i8") - (bits.astype("i8") >> bits_of(kind) - 1 << bits_of(kind)) * (kind[0] == "s")


def random_matrices(rng, kind, rows, columns):
    """Six of them: ordinary, widely spread, mostly zero, tiny, huge, and any bits at all."""
    shape = 6, rows, columns
    anything = rng.integers(0, 1 << bits_of(kind), shape, dtype=_unsigned(kind))
    if kind == "s32":
        anything[1] = 2**31 + rng.integers(-300, 300, shape[1:])
    if kind not in FLOATS:
        return anything
    limits, numbers = ml_dtypes.finfo(FLOATS[kind]), rng.standard_normal(shape)
    numbers[1] *= 2.0 ** rng.integers(-9, 5, shape[1:])
    numbers[2] *= rng.random(shape[1:]) < 0.2
    numbers[3] *= float(limits.smallest_normal) ** (1 if kind in ("f32", "f16") else 0.52)
    numbers[4] *= float(limits.max) ** (0.98 if kind == "f32" else 0.49)
    return np.concatenate([encode(kind, numbers[:5]), anything[5:]])


def pack(kind, bits):
    """Bytes, with the last axis's elements side by side."""
    width = bits_of(kind)
    if width >= 8:
        return np.ascontiguousarray(bits).view("u1")
    groups = bits.reshape(*bits.shape[:-1], -1, 8 // width)
    return (groups << np.arange(0, 8, width)).sum(-1).astype("u1")


def to_registers(kind, matrices, rows, columns):
    """`rows` and `columns` place each thread's elements. Gives [matrix, register, thread, byte]."""
    per_register = max(32 // bits_of(kind), 1)
    elements = matrices[:, rows, columns].reshape(len(matrices), len(rows), -1, per_register)
    return np.ascontiguousarray(pack(kind, elements).swapaxes(1, 2))


def factor_places(kind, rows, k, threads=32):
    """The manual's layout of A, and with 8 rows that of B transposed."""
    per_register, eighths = max(32 // bits_of(kind), 1), rows // 8 * 32 // threads
    thread, element = np.indices((threads, rows * k // threads))
    register, part = np.divmod(element, per_register)
    row = thread // 32 * 16 + register % eighths * 8 + thread % 32 // 4
    return row, (register // eighths * 4 + thread % 4) * per_register + part


def accumulator_places(m, n, threads=32):
    thread, element = np.indices((threads, m * n // threads))
    row = thread // 32 * 16 + element // 2 % 2 * 8 + thread % 32 // 4
    return row, element // 4 * 8 + thread % 4 * 2 + element % 2


def sparsify(kind, matrices, selector):
    """Keeps two of each four units along K. Gives the result, its stored part and the metadata register."""
    count, m, k = matrices.shape
    unit = 16 if bits_of(kind) > 8 else 8
    rng, groups = np.random.default_rng(k), (count, m, k * bits_of(kind) // (4 * unit))
    pairs = [(0, 1), (2, 3)] if kind == "tf32" else [(i, j) for j in range(4) for i in range(j)]
    kept = rng.choice(pairs, groups)
    present = (kept[..., None] == np.arange(4)).any(-2).reshape(count, m, -1)
    present = present[..., np.arange(k) * bits_of(kind) // unit]
    nibbles = pack("u4", kept[..., 0] + 4 * kept[..., 1]).reshape(count, m // 16, 2, 8, -1, 32 // unit)
    given = nibbles.transpose(0, 1, 3, 4, 2, 5).reshape(count, m // 2, -1, 4)
    metadata = np.full((count, m // 2, 4, 4), 0x44, "u1")
    metadata[:, :, selector * given.shape[2] :][:, :, : given.shape[2]] = given
    return matrices * present, matrices[present].reshape(count, m, -1), metadata.reshape(count, 1, -1, 4)


def _exponents(kind, numbers):
    exponents = np.maximum(np.frexp(numbers)[1] - 1, ml_dtypes.finfo(FLOATS[kind]).minexp)
    return np.where(numbers == 0, -1000, exponents)


def _block_sum(kinds, a, b, c):
    d_kind, a_kind, b_kind = kinds
    fraction = 13 if bits_of(a_kind) == 8 else 25
    a, b = a[:, :, None], b[:, None]
    terms = np.concatenate([a * b, c[..., None]], -1)
    greatest = np.maximum((_exponents(a_kind, a) + _exponents(b_kind, b)).max(-1), _exponents(d_kind, c))
    unit = 2.0 ** (np.maximum(greatest, -133) - fraction)
    total = (np.trunc(terms / unit[..., None]).sum(-1) + 0.0) * unit
    if d_kind == "f32":
        last_place = 2.0 ** (np.maximum(_exponents("f32", total), -126) - min(fraction, 23))
        total = np.trunc(total / last_place) * last_place
    else:
        total = np.where(abs(total) <= 2.0**-25, 0.0, total)
    return encode(d_kind, np.where(np.isfinite(terms).all(-1), total, terms.sum(-1)))


def product(kinds, a, b, c, mode=""):
    """The bits of `a @ b.T + c`, for the types of the accumulator, A and B."""
    c, a, b = (decode(kind, bits) for kind, bits in zip(kinds, (c, a, b), strict=True))
    if kinds[0] in ("f16", "f32"):
        with np.errstate(all="ignore"):
            return _block_sum(kinds, a, b, c)
    total = c + (a[:, :, None] ^ b[:, None] if mode == "xor" else a[:, :, None] * b[:, None]).sum(-1)
    return encode(kinds[0], total.clip(-(2**31), 2**31 - 1) if mode == "satfinite" else total)


def assert_same(kind, actual, expected):
    """Bit for bit, though any NaN matches any NaN."""
    actual, expected = (np.ascontiguousarray(bits).view(_unsigned(kind)) for bits in (actual, expected))
    both_nan = np.isnan(decode(kind, actual)) & np.isnan(decode(kind, expected))
    wrong = (actual != expected) & ~both_nan
    counts = wrong.reshape(len(wrong), -1).sum(1)
    assert not wrong.any(), f"wrong in each matrix: {counts}; {actual[wrong][:4]}, not {expected[wrong][:4]}"
