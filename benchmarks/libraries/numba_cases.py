"""Kernels for numba-cuda, small enough for its simulator. A time includes Numba's own work for the launch."""

import numpy as np
from numba import cuda, float32

RANDOM = np.random.default_rng(0)
TILE = 16


def case(kernel, grid, block, inputs, out, expected):
    *inputs, out = map(cuda.to_device, (*inputs, out))

    def run():
        kernel[grid, block](*inputs, out)
        cuda.synchronize()

    return run, lambda: np.testing.assert_allclose(out.copy_to_host(), expected, rtol=1e-4)


@cuda.jit
def _saxpy(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] += float32(2) * x[i]


@cuda.jit
def _blur(image, out):
    x, y = cuda.grid(2)
    if y < out.shape[0] and x < out.shape[1]:
        total = float32(0)
        for row in range(3):
            for column in range(3):
                total += image[y + row, x + column]
        out[y, x] = total / 9


@cuda.jit
def _histogram(values, counts):
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        cuda.atomic.add(counts, values[i], 1)


@cuda.jit
def _block_sums(x, sums):
    partial = cuda.shared.array(64, float32)
    i = cuda.threadIdx.x
    partial[i] = x[cuda.grid(1)]
    step = 32
    while step:
        cuda.syncthreads()
        if i < step:
            partial[i] += partial[i + step]
        step //= 2
    if i == 0:
        sums[cuda.blockIdx.x] = partial[0]


@cuda.jit
def _matmul(a, b, c):
    left = cuda.shared.array((TILE, TILE), float32)
    right = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.grid(2)
    column, row = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        left[row, column] = a[y, start + column]
        right[row, column] = b[start + row, x]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[row, k] * right[k, column]
        cuda.syncthreads()
    c[y, x] = total


def saxpy():
    x, y = RANDOM.random((2, 8192), "f4")
    return case(_saxpy, 64, 128, [x], y, y + 2 * x)


def blur():
    image = RANDOM.random((66, 66), "f4")
    expected = np.lib.stride_tricks.sliding_window_view(image, (3, 3)).mean((2, 3))
    return case(_blur, (4, 4), (16, 16), [image], np.zeros((64, 64), "f4"), expected)


def histogram():
    values = RANDOM.integers(0, 256, 65536, "i4")
    return case(_histogram, 16, 128, [values], np.zeros(256, "i4"), np.bincount(values))


def block_sums():
    x = RANDOM.random((16, 64), "f4")
    return case(_block_sums, 16, 64, [x.ravel()], np.zeros(16, "f4"), x.sum(1))


def matmul():
    a, b = RANDOM.random((2, 32, 32), "f4")
    return case(_matmul, (2, 2), (TILE, TILE), [a, b], np.zeros((32, 32), "f4"), a @ b)


CASES = saxpy, blur, histogram, block_sums, matmul
