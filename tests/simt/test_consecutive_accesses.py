"""Threads that each take a few consecutive elements, whose accesses the CPU compiler joins."""

import random

import numpy as np
import pytest

import cuore

TYPES = {"unsigned char": "u1", "unsigned short": "u2", "unsigned": "u4", "unsigned long long": "u8"}
# Each thread's elements are rotated on their way in, and reversed on their way out.
SOURCE = """
__global__ void k(const {T}* in, {T}* out, int n, int last, int pitch) {{
    __shared__ {T} s[64 * {middle}];
    int t = threadIdx.y * blockDim.x + threadIdx.x;
    int i = (blockIdx.x * blockDim.y + threadIdx.y) * pitch + threadIdx.x;
    {T} own[{count}];
    if ({leaves}) return;
    #pragma unroll
    for (int j = 0; j < {count}; j++) own[j] = in[{source} * {before} + j];
    #pragma unroll
    for (int j = 0; j < {count}; j++) s[t * {middle} + j] = own[(j + 1) % {count}];
    __syncthreads();
    #pragma unroll
    for (int j = 0; j < {count}; j++) out[i * {after} + j] = s[t * {middle} + {count} - 1 - j] + j;
}}
"""


@pytest.mark.parametrize("seed", range(12))
def test_records_of_any_size_and_stride(device, isa, seed):
    rng = random.Random(f"{seed}{isa}")
    name, count = rng.choice([*TYPES, "unsigned", "unsigned"]), rng.choice([2, 3, 4, 5, 8, 9, 16, 19])
    before, middle, after = (count + rng.choice([0, 0, 1, 3, count]) for _ in range(3))
    block, clamps, leaves = rng.choice([(64, 1), (16, 4), (8, 8), (45, 1)]), rng.random() < 0.3, seed % 2
    source = SOURCE.format(
        T=name,
        count=count,
        before=before,
        middle=middle,
        after=after,
        source="min(i, last)" if clamps else "i",
        leaves="i >= n || i % 7 == 3" if leaves else "false",
    )
    pitch = block[0] + 5
    i = (np.arange(3 * block[1])[:, None] * pitch + np.arange(block[0])).ravel()
    n, last = int(i[-10]), int(i[-20])
    i = i[(i < n) & (i % 7 != 3)] if leaves else i
    data = np.random.default_rng(seed).integers(0, 1 << 62, (i[-1] + 1, before)).astype(TYPES[name])
    out = np.full((i[-1] + 1, after), 77, TYPES[name])
    expected = out.copy()
    records = data[np.minimum(i, last) if clamps else i, :count]
    expected[i, :count] = np.roll(records, -1, 1)[:, ::-1] + np.arange(count, dtype=out.dtype)
    cuore.compile(source).k[3, block](data, out, n, last, pitch)
    np.testing.assert_array_equal(out, expected)


@pytest.fixture(scope="module")
def module():
    return cuore.compile(r"""
    __global__ void in_place(int* a, const int* b) {
        for (int j = 0; j < 3; j++) a[4 * threadIdx.x + j + 1] += b[4 * threadIdx.x + j];
    }
    __global__ void fill(int* out) {
        for (int j = 0; j < 4; j++) out[4 * threadIdx.x + j] = j;
    }""")


def test_a_load_sees_the_store_before_it_through_another_pointer(device, module):
    values = cuore.to_device(np.ones((64, 4), "i4"))
    module.in_place[1, 64](values, values)
    np.testing.assert_array_equal(values.to_numpy(), np.tile([1, 2, 3, 4], (64, 1)))


@pytest.mark.parametrize("missing", [1, 2, 3])
def test_the_guard_covers_each_of_the_stores(cpu, module, missing):
    memory = np.full(300, -1, "i4")
    with pytest.raises(cuore.KernelFaultError, match=rf"4-byte store.* offset {4 * (256 - missing)} "):
        module.fill[1, 64](memory[: 256 - missing])
    assert (memory[256 - missing :] == -1).all()
