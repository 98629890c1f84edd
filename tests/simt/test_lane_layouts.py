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
