import os

import torch
import triton
import triton.language as tl

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
torch.manual_seed(0)


def case(kernel, grid, inputs, out, expected, tolerance=1e-4, **constants):
    def run():
        kernel[grid](*inputs, out, **constants)

    return run, lambda: torch.testing.assert_close(out, expected, rtol=tolerance, atol=tolerance)


@triton.jit
def _add(x, y, count, out, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + i, tl.load(x + i, mask=i < count) + tl.load(y + i, mask=i < count), mask=i < count)


@triton.jit
def _softmax(x, columns, out, block: tl.constexpr):
    at, mask = tl.program_id(0) * columns + tl.arange(0, block), tl.arange(0, block) < columns
    row = tl.load(x + at, mask=mask, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers), mask=mask)


@triton.jit
def _layer_norm(x, out, columns: tl.constexpr):
    at = tl.program_id(0) * columns + tl.arange(0, columns)
    row = tl.load(x + at)
    centred = row - tl.sum(row) / columns
    tl.store(out + at, centred * tl.rsqrt(tl.sum(centred * centred) / columns + 1e-5))


@triton.jit
def _histogram(values, counts, block: tl.constexpr):
    tl.atomic_add(counts + tl.load(values + tl.program_id(0) * block + tl.arange(0, block)), 1)


@triton.jit
def _matmul(a, b, c, size: tl.constexpr, tile: tl.constexpr, depth: tl.constexpr):
    rows = (tl.program_id(0) * tile + tl.arange(0, tile))[:, None]
    columns = (tl.program_id(1) * tile + tl.arange(0, tile))[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, size, depth):
        k = start + tl.arange(0, depth)
        total = tl.dot(tl.load(a + rows * size + k[None, :]), tl.load(b + k[:, None] * size + columns), total)
    tl.store(c + rows * size + columns, total)


def add():
    x, y = torch.randn(2, 1 << 18, device=DEVICE)
    return case(_add, (256,), [x, y, len(x)], torch.empty_like(x), x + y, block=1024)


def softmax():
    x = torch.randn(512, 781, device=DEVICE)
    return case(_softmax, (512,), [x, 781], torch.empty_like(x), x.softmax(1), block=1024)


def layer_norm():
    x = torch.randn(256, 1024, device=DEVICE)
    expected = torch.nn.functional.layer_norm(x, [1024])
    return case(_layer_norm, (256,), [x], torch.empty_like(x), expected, columns=1024)


def histogram():
    values = torch.randint(256, [1 << 16], device=DEVICE)
    expected = torch.bincount(values)
    return case(_histogram, (256,), [values], torch.zeros_like(expected), expected, block=256)


def matmul():
    a, b = torch.randn(2, 256, 256, device=DEVICE).half()
    expected = a.float() @ b.float()
    return case(
        _matmul, (4, 4), [a, b], torch.empty_like(expected), expected, 1e-2, size=256, tile=64, depth=32
    )


CASES = add, softmax, layer_norm, histogram, matmul
