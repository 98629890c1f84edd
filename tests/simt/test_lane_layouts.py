"""Accesses whose lanes lie in a fixed layout with holes, as in sorting networks and padded tiles.

`CUORE_TEST_LAYOUTS` sets the number of seeds.
"""

import os
import random

import numpy as np
import pytest

import cuore

THREADS, ELEMENTS, ACCESSES = 64, 512, 8
TYPES = {
    "unsigned char": 1,
    "unsigned short": 2,
    "unsigned": 4,
    "unsigned long long": 8,
    "uint2": 8,
    "uint4": 16,
}
MASKS = [2**32 - 1, 0xFFFF, 0xFF00FF00, 0x0FF00FF0, 0x80000001, 0x9E3779B1, 0x61C8864E]
# Runs of lanes with as large a hole after each. A mask for these is a slice of the warp's, followed by zeros.
HALF_EMPTY = [f"(t >> {bits}) * {2 << bits} + (t & {(1 << bits) - 1})" for bits in (1, 2, 3)]


def layout(rng):
    """An expression of `t`, in C and in Python, that gives each thread its own element."""
    run, step = 1 << rng.randrange(6), rng.choice([1, 1, 1, 2, 3])
    pitch = run * step + rng.choice([0, 1, 2, run, run, 3 * run])
    lane = rng.choice(["t", "t", f"(t ^ {rng.randrange(32)})", "(63 - t)"])
    return (
        f"({lane} >> {run.bit_length() - 1}) * {pitch} + ({lane} & {run - 1}) * {step} + {rng.randrange(9)}"
    )


def source(element, layouts, shared):
    accesses = "".join(
        f"""
        if (lanes >> (t & 31) & 1) packed[{number * THREADS} + t] = memory[{index}];
        __syncthreads();
        if (lanes >> (t & 31) & 1) memory[{index}] = fresh[{number * THREADS} + t];
        __syncthreads();"""
        for number, index in enumerate(layouts)
    )
    return f"""
        using T = {element};
        __global__ void k(void* all, const void* given, void* taken, unsigned lanes) {{
            __shared__ T tile[{ELEMENTS}];
            const unsigned t = threadIdx.x;
            T *spread = (T*)all, *packed = (T*)taken, *memory = {"tile" if shared else "spread"};
            const T* fresh = (const T*)given;
            for (int i = t; i < {ELEMENTS}; i += {THREADS}) tile[i] = spread[i];
            __syncthreads();
            {accesses}
            for (int i = t; i < {ELEMENTS}; i += {THREADS}) spread[i] = memory[i];
        }}"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("CUORE_TEST_LAYOUTS", "12"))))
@pytest.mark.usefixtures("isa", "device")
def test_only_the_running_lanes_elements_move(seed):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    element, size = list(TYPES.items())[seed % len(TYPES)]
    layouts = HALF_EMPTY + [layout(rng) for _ in range(ACCESSES - len(HALF_EMPTY))]
    kernel = cuore.compile(source(element, layouts, shared=seed // len(TYPES) % 2)).k
    for mask in MASKS:
        memory = data.integers(0, 256, (ELEMENTS, size), "u1")
        fresh = data.integers(0, 256, (ACCESSES, THREADS, size), "u1")
        expected, packed, expected_packed = memory.copy(), np.zeros_like(fresh), np.zeros_like(fresh)
        running = np.flatnonzero(mask >> np.arange(THREADS) % 32 & 1)
        for number, index in enumerate(layouts):
            places = eval(index, {"t": running})
            expected_packed[number, running] = expected[places]
            expected[places] = fresh[number, running]
        kernel[1, THREADS](memory, fresh, packed, mask)
        np.testing.assert_array_equal(packed, expected_packed)
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("stride", [1, 2, 17])
@pytest.mark.usefixtures("isa")
def test_idle_lanes_may_point_anywhere_beside_a_tile(cpu, stride):
    """The second row of each warp is far out of bounds, and so are the ends of the first."""
    kernel = cuore.compile(f"""__global__ void k(int* data, int first, int far, int size) {{
        extern __shared__ int tile[];
        int t = threadIdx.y * 16 + threadIdx.x, i = first + threadIdx.x * {stride} + threadIdx.y * far;
        tile[t] = data[t];
        __syncthreads();
        if (i >= 0 && i < size) tile[i] += 1000;
        __syncthreads();
        data[t] = tile[t]; }}""").k
    for first in (-15 * stride, -stride, 0, 20, 31):
        data, places = np.arange(32, dtype="i4"), first + stride * np.arange(16)
        kernel[1, (16, 2), None, 128](data, first, 1 << 27, 32)
        np.testing.assert_array_equal(data, np.arange(32) + 1000 * np.isin(np.arange(32), places))
    with pytest.raises(cuore.KernelFaultError, match=r"thread \[1,0,0\]"):
        kernel[1, (16, 2), None, 128](data, 31, 1 << 27, 99)
