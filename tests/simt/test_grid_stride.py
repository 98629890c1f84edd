"""Grid-stride loops beside every way of waiting. The CPU device interleaves their warps and blocks."""

import numpy as np
import pytest

import cuore

# The warps leave each loop after different numbers of iterations, so some wait while others are still in it.
SOURCE = """
#define STRIDE(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
__device__ int own_end(int n) { return n / (1 + threadIdx.x / 32 * 5 % 3); }

template <class Wait> __device__ void two_phases(const int* in, int* out, int n, Wait wait) {
    __shared__ int sums[1024];
    int sum = 0, t = threadIdx.x;
    STRIDE(i, own_end(n)) sum += in[i];
    sums[t] = sum;
    wait();
    int factor = sums[blockDim.x - 1 - t];
    STRIDE(i, own_end(n)) out[i] = in[i] ^ factor;
}
__global__ void plain(const int* in, int* out, int n) { two_phases(in, out, n, [] { __syncthreads(); }); }
__global__ void counting(const int* in, int* out, int n) {
    two_phases(in, out, n, [] { if (__syncthreads_count(1) != blockDim.x) __trap(); });
}
__global__ void parted(const int* in, int* out, int n) {
    two_phases(in, out, n, [=] {
        if (threadIdx.x / 32 == 2) {  // One warp's halves meet at different instructions.
            if (threadIdx.x & 1) { __syncwarp(); atomicAdd(out + n, 1); }
            else { atomicAdd(out + n, 2); __syncwarp(); }
        }
        __syncthreads();
    });
}
__global__ void locked(const int* in, int* out, int n) {
    two_phases(in, out, n, [=] {
        if (threadIdx.x / 2 == 16) {
            while (atomicCAS(out + n, 0, 1) != 0) {}
            atomicExch(out + n, 0);
        }
        __syncthreads();
    });
}

__global__ void all_wait_for_the_last(const int* in, int* out, int n) {
    int sum = 0;
    STRIDE(i, n) sum += in[i];
    atomicAdd(out, sum);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        atomicAdd(out + 1, 1);
        while (atomicAdd(out + 1, 0) != gridDim.x) {}
        __threadfence();
        out[2 + blockIdx.x] = atomicAdd(out, 0);
    }
}

__global__ void work_until_told(const int* in, int* out, int n) {
    volatile int* told = out;
    if (blockIdx.x == gridDim.x - 1) *told = 1;
    do STRIDE(i, n) out[1 + i] = in[i];
    while (!*told);
}

__global__ void fill(int* out, int n) { STRIDE(i, n) out[i] = i; }
"""


@pytest.fixture
def values():
    return np.random.default_rng(0).integers(-999, 999, 200_003, "i4")


@pytest.mark.parametrize("name", ["plain", "counting", "parted", "locked"])
@pytest.mark.parametrize(("grid", "block"), [(1, 96), (70, 100), (5, 1024)])
@pytest.mark.usefixtures("device")
def test_a_barrier_waits_for_warps_that_are_still_in_the_loop(values, name, grid, block):
    out, place = np.zeros(len(values) + 1, "i4"), np.arange(len(values))
    cuore.compile(SOURCE)[name][grid, block](values, out, len(values))
    thread = place % (grid * block)
    is_reached = place < len(values) // (1 + place % block // 32 * 5 % 3)
    sums = np.bincount(thread, values * is_reached).astype("i4").reshape(grid, block)
    np.testing.assert_array_equal(out[:-1], (values ^ sums[:, ::-1].ravel()[thread]) * is_reached)


@pytest.mark.usefixtures("device")
def test_blocks_wait_for_others_that_are_in_the_loop_or_have_not_started(values):
    out = np.zeros(42, "i4")
    cuore.compile(SOURCE).all_wait_for_the_last[40, 256](values, out, len(values))
    assert out[2:].tolist() == [values.sum()] * 40


@pytest.mark.usefixtures("cpu")
def test_a_spin_loop_with_such_a_loop_inside_lets_later_blocks_start(values):
    out = np.zeros(len(values) + 1, "i4")
    cuore.compile(SOURCE).work_until_told[40, 256](values, out, len(values))
    np.testing.assert_array_equal(out[1:], values)


def test_a_late_fault_names_its_own_block_and_leaves_no_trace(cpu):
    out = np.zeros(40 * 256 * 20 + 3 * 256 + 7, "i4")
    with pytest.raises(cuore.CUDAError, match=r"block \[3,0,0\], thread \[7,0,0\]"):
        cuore.compile(SOURCE).fill[40, 256](out, len(out) + 1)
    cpu.reset()
    out[:] = 0
    cuore.compile(SOURCE).fill[40, 256](out, len(out))
    np.testing.assert_array_equal(out, np.arange(len(out)))
