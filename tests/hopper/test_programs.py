"""The instructions together, as kernels use them."""

import numpy as np

import cuore

from .kernels import page_aligned

PIPELINE = r"""
struct Stage { unsigned short a[64 * 16], b[8 * 16]; };
__device__ unsigned at(const void* p) { return __cvta_generic_to_shared(p); }
__device__ unsigned long long describe(const void* p) { return (at(p) & 0x3ffff) >> 4 | 8 << 16 | 16ull << 32; }
__device__ void wait(const void* barrier, int parity) {
    for (int done = 0, turns = 0; !done && turns < 100000; ++turns)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2, 1000; selp.s32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(at(barrier)), "r"(parity) : "memory");
}

__global__ void multiply(const void* stages, float* c, int steps) {
    __shared__ alignas(128) Stage ring[2];
    __shared__ unsigned long long full[2], empty[2];
    if (threadIdx.x < 2) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 1; fence.proxy.async;"
                     :: "r"(at(full + threadIdx.x)), "r"(at(empty + threadIdx.x)) : "memory");
    }
    __syncthreads();
    if (threadIdx.x >= 128) {
        for (int step = 0; threadIdx.x == 128 && step < steps; ++step) {
            wait(empty + step % 2, step / 2 % 2 ^ 1);
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
                         "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                         :: "r"(at(ring + step % 2)), "l"((const Stage*)stages + step), "n"(sizeof(Stage)),
                            "r"(at(full + step % 2)) : "memory");
        }
        return;
    }
    float d[4] = {};
    for (int step = 0; step < steps; ++step) {
        wait(full + step % 2, step / 2 % 2);
        asm volatile("wgmma.fence.sync.aligned;"
                     "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                     "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                     : "l"(describe(ring[step % 2].a)), "l"(describe(ring[step % 2].b)) : "memory");
        if (threadIdx.x == 0)
            asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at(empty + step % 2)) : "memory");
    }
    for (int i = 0; i < 4; ++i)
        c[(threadIdx.x / 32 * 16 + i / 2 * 8 + threadIdx.x % 32 / 4) * 8 + threadIdx.x % 4 * 2 + i % 2] = d[i];
}"""


def test_one_thread_releases_a_stage_for_its_whole_warpgroup(device):
    steps = 9
    rows = np.random.default_rng(0).integers(-9, 9, (72, 16 * steps))
    stages = page_aligned(rows.reshape(9, 8, steps, 2, 8).transpose(2, 0, 3, 1, 4).astype("f2"))
    c = np.zeros((64, 8), "f4")
    cuore.compile(PIPELINE, arch="sm_90a").multiply[1, 160](stages, c, steps)
    np.testing.assert_array_equal(c, rows[:64] @ rows[64:].T)


def test_alloca_lasts_until_its_function_returns(device):
    module = cuore.compile("""
    __device__ __noinline__ int sum(int n, int depth) {
        volatile int* numbers = (int*)alloca(4 * n);
        for (int i = 0; i < n; ++i) numbers[i] = i + depth;
        int total = depth ? sum(n + 1, depth - 1) : 0;
        for (int i = 0; i < n; ++i) total += numbers[i];
        return total;
    }
    __global__ void repeat(int* totals, int times) {
        for (int i = 0; i < times; ++i) totals[threadIdx.x] += sum(threadIdx.x % 8 + 1, 2);
    }""")
    totals = np.zeros(40, "i4")
    module.repeat[1, 40](totals, 2000)
    sizes = np.arange(40) % 8 + 1
    assert totals.tolist() == [2000 * sum(i + 2 - d for d in range(3) for i in range(n + d)) for n in sizes]
