"""The launches, inputs and expected results of the kernels in everyday.cu."""

import random

import numpy as np
from cases import Case, aligned, blocks_for, near, output, uniform
from numpy.lib.stride_tricks import sliding_window_view


def _case(name, threads, block, arguments, is_right):
    """`threads` and `block` are numbers, or have one for each axis."""
    threads, block = (tuple(np.atleast_1d(each).tolist()) for each in (threads, block))
    return Case(
        name, tuple(map(blocks_for, threads, block)), block, arguments, is_right, source="everyday.cu"
    )


def _exact(array, *shape):
    return array.reshape(shape).astype("f8")


def _integers(count, low, high, dtype="i4"):
    return aligned(np.random.default_rng([count, high]).integers(low, high, count), dtype)


def _nearly_all(expected):
    """For counts and choices, which another order of rounding may change in a few places."""
    return lambda got: (got != np.ravel(expected)).mean() < 0.001


def gemv(rows=1001, n=1003):
    a, x = uniform(rows * n), uniform(n)
    return _case("gemv", rows, 256, [rows, n, a, x, output(rows)], near(_exact(a, rows, n) @ x))


def layernorm(rows=1001, n=768):
    data, weight, bias = uniform(rows * n), uniform(n), uniform(n, 0, 2)
    x = _exact(data, rows, n)
    expected = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + 1e-5)[:, None] * weight + bias
    arguments = [rows, n, data, weight, bias, output(rows * n)]
    return _case("layernorm", rows, 256, arguments, near(expected, 1e-4, 1e-5))


def gesummv(n=701):
    a, b, x = uniform(n * n), uniform(n * n, 0, 2), uniform(n)
    expected = 1.5 * _exact(a, n, n) @ x + 1.25 * _exact(b, n, n) @ x
    return _case("gesummv", n, 256, [n, 1.5, 1.25, a, b, x, output(n), output(n)], near(expected))


def row_softmax(rows=2001, n=250):
    scores = uniform(rows * n, -5, 5)
    powers = np.exp(_exact(scores, rows, n))
    expected = powers / powers.sum(1)[:, None]
    return _case("row_softmax", rows, 128, [rows, n, scores, output(rows * n)], near(expected))


def kmeans(n=20_003, k=12, d=14):
    points, centres = uniform(n * d), uniform(k * d)
    expected = ((_exact(points, n, 1, d) - _exact(centres, k, d)) ** 2).sum(2).argmin(1)
    return _case("kmeans", n, 256, [n, k, d, points, centres, output(n, "i4")], _nearly_all(expected))


def dense_layer(n=10_003, inputs=27, outputs=10):
    x, weights = uniform(n * inputs), uniform(outputs * inputs, -1, 1)
    expected = np.maximum(_exact(x, n, inputs) @ _exact(weights, outputs, inputs).T, 0)
    arguments = [n, inputs, outputs, x, weights, output(n * outputs)]
    return _case("dense_layer", n, 128, arguments, near(expected, 1e-5, 1e-5))


def matmul(n=250):
    a, b = uniform(n * n), uniform(n * n, 0, 2)
    expected = _exact(a, n, n) @ _exact(b, n, n)
    return _case("matmul", (n, n), (16, 16), [n, a, b, output(n * n)], near(expected))


def syrk(n=170, m=150):
    a = uniform(n * m)
    expected = 0.5 + 1.5 * _exact(a, n, m) @ _exact(a, n, m).T
    return _case("syrk", (n, n), (32, 8), [n, m, 1.5, 0.5, a, output(n * n)], near(expected))


def _neighbours(grid):
    """The sum of each inner point's neighbours along the axes."""
    inner = (slice(1, -1),) * grid.ndim
    return sum(np.roll(grid, step, axis)[inner] for axis in range(grid.ndim) for step in (1, -1))


def heat3d(n=75):
    u, expected, inner = aligned(uniform(n**3), "f8"), np.ones((n, n, n)), (slice(1, -1),) * 3
    expected[inner] = 0.4 * _exact(u, n, n, n)[inner] + 0.1 * _neighbours(_exact(u, n, n, n))
    return _case("heat3d", (n, n, n), (8, 8, 4), [n, u, output(n**3, "f8")], near(expected, 1e-12))


def poisson(w=701, h=603):
    u, f = (aligned(uniform(w * h, 0, high), "f8") for high in (1, 2))
    expected = np.ones((h, w))
    expected[1:-1, 1:-1] = 0.25 * (_neighbours(_exact(u, h, w)) - _exact(f, h, w)[1:-1, 1:-1])
    return _case("poisson", (w, h), (8, 8), [w, h, u, f, output(w * h, "f8")], near(expected, 0, 1e-12))


def monte_carlo(n=5003, samples=200):
    state, hits = np.arange(n, dtype="u8") * 0x9E3779B97F4A7C15 + 1, 0
    for _ in range(samples):
        first = state * 6364136223846793005 + 1442695040888963407
        state = first * 6364136223846793005 + 1442695040888963407
        hits += ((first >> 40) / 2**24) ** 2 + ((state >> 40) / 2**24) ** 2 <= 1
    return _case("monte_carlo", n, 256, [n, samples, output(n, "i4")], _nearly_all(hits))


def random_walk(n=5003, steps=200):
    z = np.arange(n, dtype="u8")[:, None] + np.arange(1, steps + 1, dtype="u8") * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    expected = (((z ^ z >> 31) >> 11) / 2**53 - 0.5).sum(1)
    return _case("random_walk", n, 128, [n, steps, output(n, "f8")], near(expected, 0, 1e-10))


def pathfinder(n=50_003, steps=20):
    wall, start = _integers(steps * n, 0, 10), _integers(n, 0, 10)
    costs = start
    for row in wall.reshape(steps, n):
        costs = sliding_window_view(np.pad(costs, 1, "edge"), 3).min(1) + row
    threads = 256 * blocks_for(n, 256 - 2 * steps)
    return _case("pathfinder", threads, 256, [n, steps, wall, start, output(n, "i4")], near(costs, 0))


def hotspot(n=500, steps=2):
    power, start = uniform(n * n), uniform(n * n, 0, 2)
    heat = _exact(start, n, n)
    for _ in range(steps):
        heat = 0.6 * heat + 0.1 * (_exact(power, n, n) + _neighbours(np.pad(heat, 1, "edge")))
    threads = (16 * blocks_for(n, 16 - 2 * steps),) * 2
    return _case("hotspot", threads, (16, 16), [n, steps, power, start, output(n * n)], near(heat))


def _in_blocks(values, size, filler):
    return np.pad(values, (0, -len(values) % size), constant_values=filler).reshape(-1, size)


def scan(n=300_003):
    values = _integers(n, 0, 100)
    expected = _in_blocks(values, 512, 0).cumsum(1).ravel()[:n] - values
    return _case("scan", blocks_for(n, 2), 256, [n, values, output(n, "i4")], near(expected, 0))


def bitonic(n=50_003):
    keys = uniform(n)
    return _case(
        "bitonic", n, 256, [n, keys, output(n)], near(np.sort(_in_blocks(keys, 256, 2)).ravel()[:n], 0)
    )


def vector_add(n=1_000_003):
    a, b = uniform(n), uniform(n, 0, 2)
    return _case("vector_add", n, 256, [n, a, b, output(n)], near(a + b, 0))


def adam(n=500_003):
    gradient = uniform(n, 0.5, 1)
    m, v = aligned(gradient), aligned(gradient**2)  # their fixed point, so that every run does the same
    return _case("adam", n, 512, [n, 0.25, gradient, m, v, output(n)], near(0.75, 1e-4))


def dot_product(n=1_000_003, blocks=120):
    a, b = uniform(n), uniform(n, 0, 2)
    expected = _in_blocks(a.astype("f8") * b, 256 * blocks, 0).reshape(-1, blocks, 256).sum((0, 2))
    return _case("dot_product", 256 * blocks, 256, [n, a, b, output(blocks)], near(expected))


def gelu(n=300_003):
    data = uniform(n, -3, 3)
    x = data.astype("f8")
    expected = 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3)))
    return _case("gelu", 64 * 256, 256, [n, data, output(n)], near(expected, 1e-4, 1e-5))


def convolve(w=403, h=301, radius=2):
    size = 2 * radius + 1
    image, weights = uniform(w * h), uniform(size * size)
    windows = sliding_window_view(np.pad(_exact(image, h, w), radius, "edge"), (size, size))
    expected = np.einsum("yxij,ij->yx", windows, _exact(weights, size, size))
    return _case("convolve", (w, h), (16, 16), [w, h, radius, image, weights, output(w * h)], near(expected))


def blur_rgb(w=403, h=301):
    def sums(planes):
        return sliding_window_view(np.pad(planes, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1)).sum((3, 4))

    image = _integers(w * h * 3, 0, 256, "u1")
    expected = sums(_exact(image, h, w, 3)) // sums(np.ones((h, w, 1)))
    return _case("blur_rgb", (w, h), (16, 16), [w, h, image, output(image.size, "u1")], near(expected, 0))


def _sparse(rows, longest):
    starts = aligned(np.r_[0, _integers(rows, 1, longest).cumsum()], "i4")
    return starts, _integers(starts[-1], 0, rows)


def bfs(n=200_003, level=2):
    (starts, edges), levels, expected = _sparse(n, 12), _integers(n, 0, 5), np.ones(n)
    reached = edges[np.repeat(levels == level, np.diff(starts))]
    expected[reached[levels[reached] > level]] = 0
    return _case("bfs", n, 512, [n, level, starts, edges, levels, output(n, "i4")], near(expected, 0))


def spmv_scalar(rows=30_003):
    starts, columns = _sparse(rows, 32)
    values, x = uniform(starts[-1]), uniform(rows)
    expected = np.add.reduceat(values.astype("f8") * x[columns], starts[:-1])
    return _case("spmv_scalar", rows, 256, [rows, starts, columns, values, x, output(rows)], near(expected))


def embedding(n=1001, length=250, width=600, vocabulary=2000):
    tokens, words, places = _integers(n, 0, vocabulary), uniform(vocabulary * width), uniform(length * width)
    expected = words.reshape(-1, width)[tokens] + places.reshape(-1, width)[np.arange(n) % length]
    arguments = [n, length, width, tokens, words, places, output(n * width)]
    return _case("embedding", n * width, 256, arguments, near(expected, 0))


def max_pool(planes=96, h=110, w=110):
    data = uniform(planes * h * w)
    expected = data.reshape(-1, 2, w // 2, 2).max((1, 3))
    return _case(
        "max_pool", expected.size, 256, [planes, h, w, data, output(expected.size)], near(expected, 0)
    )


def needleman(tiles=1001, penalty=3):
    similarity, score = _integers(tiles * 256, -4, 9), np.zeros((17, 17, tiles))
    score[0] = score[:, 0] = -penalty * np.arange(17)[:, None]
    for (y, x), match in zip(np.ndindex(16, 16), similarity.reshape(tiles, 256).T, strict=True):
        score[y + 1, x + 1] = np.maximum(
            score[y, x] + match, np.maximum(score[y + 1, x], score[y, x + 1]) - penalty
        )
    arguments = [penalty, similarity, output(tiles * 256, "i4")]
    return _case("needleman", 16 * tiles, 16, arguments, near(score[1:, 1:].transpose(2, 0, 1), 0))


def lu(tiles=1001):
    data = aligned(uniform(tiles * 256).reshape(tiles, 16, 16) + 16 * np.eye(16))
    a = _exact(data, tiles, 16, 16)
    for i in range(15):
        a[:, i + 1 :, i] /= a[:, i, i, None]
        a[:, i + 1 :, i + 1 :] -= a[:, i + 1 :, i, None] * a[:, None, i, i + 1 :]
    return _case("lu", 16 * tiles, 16, [data, output(tiles * 256)], near(a, 1e-4, 1e-5))


# Two kernels of each kind. A coin sets one aside: its profile and its code are not looked at while the
# compiler is tuned, so that it stands for the kernels that users bring.
_PAIRS = (
    (gemv, layernorm), (gesummv, row_softmax), (kmeans, dense_layer), (matmul, syrk), (heat3d, poisson),
    (monte_carlo, random_walk), (pathfinder, hotspot), (scan, bitonic), (vector_add, adam),
    (dot_product, gelu), (convolve, blur_rgb), (bfs, spmv_scalar), (embedding, max_pool), (needleman, lu),
)  # fmt: skip
_COINS = random.Random(0).getrandbits(len(_PAIRS))
EVERYDAY = {case.__name__: case for pair in _PAIRS for case in pair}
SET_ASIDE = tuple(pair[_COINS >> number & 1].__name__ for number, pair in enumerate(_PAIRS))
