"""Whole algorithms, written with no thought for the CPU device, against NumPy."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import cuore


@pytest.fixture
def module(device):
    return cuore.compile(Path(__file__).with_name("everyday.cu"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_tiled_convolution(module, rng):
    image, taps = rng.random((250, 300), "f4"), rng.random((5, 5), "f4")
    module.globals["taps"] = taps.ravel()
    out = np.empty_like(image)
    module.convolve[(19, 16), (16, 16)](image, out, *image.shape)
    windows = sliding_window_view(np.pad(image, 2), (5, 5))
    np.testing.assert_allclose(out, np.einsum("yxji,ji->yx", windows, taps), rtol=1e-5)


def test_tree_scan(module, rng):
    values = rng.integers(-99, 99, (128, 512), "i4")
    out = np.empty_like(values)
    module.tree_scan[128, 256, None, 2048](values, out)
    assert (out == values.cumsum(1) - values).all()


def test_breadth_first_search(module, rng):
    n = 20_000
    sources, edges = np.sort(rng.integers(0, n, 5 * n)), rng.integers(0, n, 5 * n, "i4")
    starts = np.searchsorted(sources, np.arange(n + 1)).astype("i4")
    depth, frontier, level = np.full(n, -1, "i4"), edges[:1], 0
    depth[frontier] = 0
    while size := len(frontier):
        expected = np.unique(edges[np.isin(sources, frontier) & (depth[edges] < 0)])
        found, count, level = np.empty(n, "i4"), np.zeros(1, "i4"), level + 1
        module.expand.over(size)(starts, edges, depth, frontier, size, level, found, count)
        frontier = found[: count[0]]
        assert sorted(frontier) == expected.tolist() == np.flatnonzero(depth == level).tolist()
    assert level > 5


def test_queens(module):
    total = np.zeros(1, "u8")
    module.queens.over(11**3)(11, total)
    assert total[0] == 2680


def shade(spheres, origin, along, bounces):
    to = spheres[:, :3] - origin[:, None]
    middle = (to * along[:, None]).sum(2)
    squared = middle**2 - (to**2).sum(2) + spheres[:, 3] ** 2
    distance = middle - np.sqrt(abs(squared))
    distance[(squared <= 0) | (distance <= 1e-2)] = np.inf
    hit = distance.min(1) < np.inf
    light = np.where(hit, 0, along[:, 1])
    if bounces:
        along, sphere = along[hit], spheres[distance.argmin(1)[hit]]
        point = origin[hit] + along * distance.min(1)[hit, None]
        normal = (point - sphere[:, :3]) / sphere[:, 3:]
        mirrored = along - 2 * normal * (along * normal).sum(1, keepdims=True)
        light[hit] = 0.1 + 0.5 * shade(spheres, point, mirrored, bounces - 1)
    return light


def test_recursive_ray_tracer(module, rng):
    spheres = rng.uniform((-3, -3, 6, 0.4), (3, 3, 9, 1), (16, 4)).astype("f4")
    image = np.empty((200, 200), "f4")
    module.trace.over(image.shape)(spheres, 16, image, 200)
    y, x = np.indices(image.shape).reshape(2, -1) / 200 - 0.5
    along = np.stack([x, y, np.ones_like(x)], 1) / np.sqrt(x * x + y * y + 1)[:, None]
    # Rounding decides the rays that graze a sphere.
    assert (abs(image.ravel() - shade(spheres, 0 * along, along, 2)) < 1e-2).mean() > 0.999


def test_bitonic_sort(module, rng):
    keys = rng.random((128, 512), "f4")
    expected = np.sort(keys)
    module.bitonic[128, 512](keys)
    assert (keys == expected).all()


def test_fft(module, rng):
    signal = rng.random((128, 1024), "f4").view("c8")
    out = np.empty_like(signal)
    module.fft[128, 256](signal, out)
    np.testing.assert_allclose(out, np.fft.fft(signal), atol=1e-3)


def test_k_means_step(module, rng):
    points = rng.integers(0, 50, (30_000, 8)).astype("f4")  # Whole numbers sum exactly in any order.
    centres, sums, sizes = points[:16], np.zeros((16, 8), "f4"), np.zeros(16, "i4")
    module.assign[32, 128](points, centres, len(points), 16, 8, sums, sizes)
    nearest = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
    assert (sizes == np.bincount(nearest)).all()
    assert (sums == [points[nearest == centre].sum(0) for centre in range(16)]).all()


def test_layer_norm_in_half(module, rng):
    rows = rng.normal(1, 2, (256, 768)).astype("f2")
    out, exact = np.empty_like(rows), rows.astype(float)
    module.layer_norm[64, 128](rows, out, 384)
    np.testing.assert_allclose(out, (exact - exact.mean(1)[:, None]) / exact.std(1)[:, None], atol=1e-2)


def test_hash_set(module, rng):
    keys, table = rng.integers(1, 60_000, 60_000, "u8"), np.zeros(1 << 16, "u8")
    module.insert.over(len(keys))(table, len(table) - 1, keys, len(keys))
    assert np.array_equal(np.sort(table[table > 0]), np.unique(keys))


def test_median_filter(module, rng):
    image = rng.integers(0, 256, (250, 300), "u1")
    out = np.empty_like(image)
    module.median.over(image.shape[::-1])(image, out, *image.shape)
    assert (out == np.median(sliding_window_view(np.pad(image, 1, "edge"), (3, 3)), (2, 3))).all()


def test_compaction(module, rng):
    values, out, count = rng.normal(size=100_000), np.empty(100_000), np.zeros(1, "i4")
    module.keep_positive.over(len(values))(values, len(values), out, count)
    assert np.array_equal(np.sort(out[: count[0]]), np.sort(values[values > 0]))
