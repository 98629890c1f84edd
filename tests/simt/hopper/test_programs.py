"""The instructions together, as kernels use them."""

import numpy as np

import cuore

from .kernels import kernel, page_aligned, store

PIPELINE = r"""
struct Stage { unsigned short a[64 * 16], b[8 * 16]; };
__device__ unsigned at(const void* p) { return __cvta_generic_to_shared(p); }
__device__ unsigned long long describe(const void* p) { return at(p) >> 4 | 8 << 16 | 16ull << 32; }
__device__ void wait(const void* barrier, int parity) {
    for (int done = 0, turns = 0; !done && turns < 100000; ++turns)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2, 1000;"
                     "selp.s32 %0, 1, 0, p; }" : "=r"(done) : "r"(at(barrier)), "r"(parity) : "memory");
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
                         "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                         " [%0], [%1], %2, [%3];"
                         :: "r"(at(ring + step % 2)), "l"((const Stage*)stages + step), "n"(sizeof(Stage)),
                            "r"(at(full + step % 2)) : "memory");
        }
        return;
    }
    float d[4] = {};
    for (int step = 0; step < steps; ++step) {
        wait(full + step % 2, step / 2 % 2);
        asm volatile("wgmma.fence.sync.aligned;"
                     "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
                     " {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                     "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                     : "l"(describe(ring[step % 2].a)), "l"(describe(ring[step % 2].b)) : "memory");
        if (threadIdx.x == 0)
            asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at(empty + step % 2)) : "memory");
    }
    for (int i = 0; i < 4; ++i) c[threadIdx.x / 32 * 128 + i / 2 * 64 + threadIdx.x % 32 * 2 + i % 2] = d[i];
}"""


def test_one_thread_releases_a_stage_for_its_whole_warpgroup(device):
    steps = 9
    rows = np.random.default_rng(0).integers(-9, 9, (72, 16 * steps))
    stages = page_aligned(rows.reshape(9, 8, steps, 2, 8).transpose(2, 0, 3, 1, 4).astype("f2"))
    c = np.zeros((64, 8), "f4")
    cuore.compile(PIPELINE, arch="sm_90a").multiply[1, 160](stages, c, steps)
    np.testing.assert_array_equal(c, rows[:64] @ rows[64:].T)


# Fills n words with `depth`, calls itself for n + 1 more, and then adds them all up.
RECURSIVE_SUM = """.func (.reg .b32 total) sum(.reg .b32 n, .reg .b32 depth) {
    .reg .b32 i, word, more, less; .reg .b64 size, start, at; .reg .pred p;
    mul.wide.u32 size, n, 4; alloca.u64 start, size, 32;
    mov.u32 i, 0; mov.u32 total, 0;
fill:
    mad.wide.u32 at, i, 4, start; st.local.u32 [at], depth;
    add.u32 i, i, 1; setp.lt.u32 p, i, n; @p bra fill;
    add.u32 more, n, 1; sub.u32 less, depth, 1; setp.gt.u32 p, depth, 1;
    @p call (total), sum, (more, less);
add_up:
    sub.u32 i, i, 1; mad.wide.u32 at, i, 4, start; ld.local.u32 word, [at];
    add.u32 total, total, word; setp.ne.u32 p, i, 0; @p bra add_up;
    ret;
}"""


def test_alloca_lasts_until_a_return_or_a_stackrestore(device):
    body = f""".reg .b32 total0; mov.u32 total0, 0; mov.u32 r1, 0; mov.u32 r4, 3;
        and.b32 r2, tid, 7; add.u32 r2, r2, 1;
    again:
        stacksave.u64 x1; alloca.u64 x2, 64; st.local.u32 [x2], r1;
        call (r3), sum, (r2, r4);
        ld.local.u32 r1, [x2]; stackrestore.u64 x1;
        add.u32 total0, total0, r3; add.u32 r1, r1, 1; setp.lt.u32 p0, r1, 1000; @p0 bra again;
        {store("total", 1, "out", 40)}"""
    totals, n = np.zeros(40, "i4"), np.arange(40) % 8 + 1
    kernel(body, "out", before=RECURSIVE_SUM)[1, 40](totals)
    np.testing.assert_array_equal(totals, 1000 * (3 * n + 2 * (n + 1) + n + 2))
