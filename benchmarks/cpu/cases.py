"""The benchmark kernels' launches, inputs and expected results."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """The last argument is the output, which holds ones before a run that is verified."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: list
    is_right: Callable[[np.ndarray], bool]
    loop: str = ""  # the C function, where its name differs
    flops: int = 0
    source: str = "kernels.cu"


def aligned(values, dtype="f4"):
    """A copy that is aligned as device memory is."""
    values = np.asarray(values, dtype).ravel()
    raw = np.empty(values.nbytes + 256, "u1")
    copy = raw[-raw.ctypes.data % 256 :][: values.nbytes].view(dtype)
    copy[:] = values
    return copy


def uniform(count, low=0.0, high=1.0):
    return aligned(np.random.default_rng([count, int(100 * high)]).uniform(low, high, count))


def output(count, dtype="f4"):
    return aligned(np.ones(count), dtype)


def near(expected, rtol=1e-5, atol=0.0):
    return lambda got: np.allclose(got, np.ravel(expected), rtol=rtol, atol=atol)


def blocks_for(count, block):
    return -(-count // block)


def saxpy(name="saxpy", blocks=None, n=1_000_003):
    x = uniform(n)
    return Case(
        name, (blocks or blocks_for(n, 256), 1), (256, 1), [n, 2.5, x, output(n)], near(2.5 * x + 1), "saxpy"
    )


def stencil(n=1000):
    grid, expected = uniform(n * n).reshape(n, n), np.ones((n, n))
    expected[1:-1, 1:-1] = 0.2 * (
        grid[1:-1, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:] + grid[:-2, 1:-1] + grid[2:, 1:-1]
    )
    return Case(
        "stencil", (blocks_for(n, 16),) * 2, (16, 16), [n, n, grid.ravel(), output(n * n)], near(expected)
    )


def sgemm(name, n, tile, block):
    a, b = uniform(n * n), uniform(n * n, 0, 2)
    expected = a.reshape(n, n).astype("f8") @ b.reshape(n, n)
    arguments = [n, a, b, output(n * n)]
    return Case(name, (n // tile,) * 2, (block, block), arguments, near(expected), "sgemm", 2 * n**3)


def reduce(n=1_000_003):
    x = uniform(n)
    return Case(
        "reduce", (blocks_for(n, 256), 1), (256, 1), [n, x, output(1)], near(x.sum(dtype="f8") + 1, 1e-4)
    )


def mandel(n=500, limit=256):
    steps = np.arange(n, dtype="f4") * np.float32(3 / n)
    c = (steps - 2)[None] + 1j * (steps - 1.5)[:, None]
    z, counts, inside = 0 * c, np.zeros((n, n), int), np.ones((n, n), bool)
    with np.errstate(all="ignore"):
        for _ in range(limit):
            inside &= z.real**2 + z.imag**2 <= 4
            counts += inside
            z = z * z + c

    def is_right(got):  # fused multiply-adds change the count at the set's edge
        return (got != counts.ravel()).mean() < 0.005

    return Case("mandel", (blocks_for(n, 16),) * 2, (16, 16), [n, n, limit, output(n * n, "i4")], is_right)


def nbody(n=2001):
    bodies = uniform(4 * n)
    exact, expected = bodies.reshape(n, 4).astype("f8"), np.zeros((n, 4))
    for body, total in zip(exact, expected, strict=True):
        apart = exact[:, :3] - body[:3]
        total[:3] = exact[:, 3] * ((apart**2).sum(1) + 0.01) ** -1.5 @ apart
    return Case(
        "nbody", (blocks_for(n, 256), 1), (256, 1), [n, bodies, output(4 * n)], near(expected, 1e-4, 1e-2)
    )


def black_scholes(n=1_000_003):
    def normal(d):
        k = 1 / (1 + 0.2316419 * abs(d))
        series = np.polyval([1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153, 0], k)
        tail = 0.39894228 * np.exp(-d * d / 2) * series
        return np.where(d > 0, 1 - tail, tail)

    inputs = uniform(n, 5, 30), uniform(n, 1, 100), uniform(n, 0.25, 10)
    price, strike, years = (values.astype("f8") for values in inputs)
    spread = 0.3 * np.sqrt(years)
    d = (np.log(price / strike) + 0.065 * years) / spread
    expected = price * normal(d) - strike * np.exp(-0.02 * years) * normal(d - spread)
    return Case("bs", (blocks_for(n, 256), 1), (256, 1), [n, *inputs, output(n)], near(expected, 1e-5, 2e-5))


def transpose(n=992):
    matrix = uniform(n * n)
    return Case(
        "transpose", (n // 32,) * 2, (32, 8), [n, matrix, output(n * n)], near(matrix.reshape(n, n).T, 0)
    )


def histogram(n=2_000_003):
    data = aligned(uniform(n, 0, 256), "u1")
    return Case("histogram", (128, 1), (256, 1), [n, data, output(256, "u4")], near(np.bincount(data) + 1, 0))


def softmax(n=1000):
    scores = uniform(n * n, -5, 5)
    powers = np.exp(scores.reshape(n, n).astype("f8"))
    return Case(
        "softmax", (n, 1), (256, 1), [n, scores, output(n * n)], near(powers / powers.sum(1)[:, None])
    )


def spmv(rows=20_000):
    random = np.random.default_rng(0)
    starts = aligned(np.r_[0, random.integers(1, 100, rows).cumsum()], "i4")
    columns, values, x = (
        aligned(random.integers(0, rows, starts[-1]), "i4"),
        uniform(starts[-1]),
        uniform(rows),
    )
    expected = np.add.reduceat(values.astype("f8") * x[columns], starts[:-1])
    arguments = [rows, starts, columns, values, x, output(rows)]
    return Case("spmv", (blocks_for(rows, 8), 1), (256, 1), arguments, near(expected))


def block_sort(blocks=128):
    keys = aligned(np.random.default_rng(0).integers(0, 1 << 32, blocks * 1024), "u4")
    expected = np.sort(keys.reshape(blocks, -1))
    arguments = [keys, output(keys.size, "u4")]
    return Case("block_sort", (blocks, 1), (128, 1), arguments, near(expected, 0), source="block_sort.cu")


def attention(n=1024):
    inputs = [uniform(32 * n, -1, high) for high in (1, 1.1, 1.2)]
    queries, keys, values = (matrix.reshape(n, 32).astype("f8") for matrix in inputs)
    weights = np.exp(queries @ keys.T / 32**0.5)
    expected = weights @ values / weights.sum(1)[:, None]
    return Case("attention", (n // 64, 1), (64, 1), [n, *inputs, output(32 * n)], near(expected, 1e-4, 1e-5))


CASES = {
    "saxpy": saxpy,
    "grid_stride": lambda: saxpy("grid_stride", blocks=256),
    "stencil": stencil,
    "sgemm16": lambda: sgemm("sgemm16", 480, 16, 16),
    "sgemm32": lambda: sgemm("sgemm32", 480, 32, 32),
    "sgemm_tiled": lambda: sgemm("sgemm_tiled", 448, 64, 16),
    "reduce": reduce,
    "mandel": mandel,
    "nbody": nbody,
    "bs": black_scholes,
    "transpose": transpose,
    "histogram": histogram,
    "softmax": softmax,
    "spmv": spmv,
    "block_sort": block_sort,
    "attention": attention,
}
