"""Cooperative groups, libcu++'s atomics and waiting primitives, and named barriers."""

import numpy as np

GROUPS = r"""
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;

__global__ void partitions(const int* in, int* out) {
    auto block = cg::this_thread_block();
    auto warp = cg::tiled_partition<32>(block);
    int t = block.thread_rank(), x = in[t];
    auto alike = cg::labeled_partition(warp, x % 5);
    out[t] = cg::reduce(alike, x, cg::plus<int>());
    out[128 + t] = cg::exclusive_scan(cg::binary_partition(warp, x & 1), x);
    out[256 + t] = cg::inclusive_scan(cg::tiled_partition<4>(warp), x);
    out[384 + t] = cg::reduce(cg::tiled_partition<64>(block), float(x), cg::greater<float>());
    out[512 + t] = alike.shfl(x, alike.size() - 1);
}

__global__ void compact(const int* in, int* out, int* count) {
    int x = in[blockIdx.x * blockDim.x + threadIdx.x];
    for (; x % 3; x /= 2) {
        auto active = cg::coalesced_threads();
        int start = cg::invoke_one_broadcast(active, [&] { return atomicAdd(count, active.size()); });
        out[start + active.thread_rank()] = x;
    }
}

__global__ void reverse(const int* in, int* out, int count) {
    __shared__ int staged[200];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, staged, in, count * sizeof(int));
    cg::wait(block);
    for (int i = threadIdx.x; i < count; i += blockDim.x) out[i] = staged[count - 1 - i];
}
"""

WAITING = r"""
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>
template <class T> using Ref = cuda::atomic_ref<T, cuda::thread_scope_device>;

__global__ void atomics(unsigned char* bytes, short* shorts, double* doubles) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    Ref<unsigned char>(bytes[i % 8]).fetch_add(3);
    Ref<short>(shorts[i % 4]).fetch_min(100 - i, cuda::memory_order_relaxed);
    Ref<double>(doubles[0]).fetch_max(i * 0.5);
    Ref<double> total(doubles[1]);
    for (double old = total.load(); !total.compare_exchange_weak(old, old + i););
}

__global__ void in_turn(int* turn, int* order) {
    Ref<int> now(*turn);
    int mine = blockDim.x - 1 - threadIdx.x;
    for (int seen; (seen = now.load(cuda::memory_order_acquire)) != mine;) now.wait(seen);
    order[mine] = mine ? order[mine - 1] + threadIdx.x : 1;
    now.store(mine + 1, cuda::memory_order_release);
    now.notify_all();
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> lock(1);
__global__ void exclusive(int* total) {
    using Latch = cuda::latch<cuda::thread_scope_block>;
    __shared__ __align__(8) char room[sizeof(Latch)];
    __shared__ int done;
    if (threadIdx.x == 0) new (room) Latch(blockDim.x), done = 0;
    __syncthreads();
    lock.acquire();
    total[0] += threadIdx.x, ++done;
    lock.release();
    reinterpret_cast<Latch*>(room)->arrive_and_wait();
    if (threadIdx.x == 5) total[1 + blockIdx.x] = done;
}

__global__ void pipelined(const int* in, int* out, int batches) {
    __shared__ int staged[2][64];
    auto pipe = cuda::make_pipeline();
    int t = threadIdx.x;
    for (int fetched = 0, batch = 0; batch < batches; ++batch) {
        for (; fetched < batches && fetched < batch + 2; ++fetched) {
            pipe.producer_acquire();
            cuda::memcpy_async(&staged[fetched % 2][t], &in[fetched * 64 + t], sizeof(int), pipe);
            pipe.producer_commit();
        }
        pipe.consumer_wait();
        __syncthreads();
        out[t] += staged[batch % 2][63 - t];
        __syncthreads();
        pipe.consumer_release();
    }
}

__global__ void named_barriers(int* out) {
    __shared__ int box[32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, total = 0;
    if (warp == 2) return;
    for (int round = 0; round < 5; ++round) {
        if (warp == 0) {
            box[lane] = round * lane;
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            total += box[31 - lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
    if (warp) out[lane] = total;
}
"""


def integers(count):
    return np.random.default_rng(count).integers(1, 1000, count).astype("i4")


def test_partitions_of_a_block(build):
    x, out = integers(128), np.zeros((5, 128), "i4")
    build(GROUPS).partitions[1, 128](x, out)
    thread = np.arange(128)
    for t in thread:
        warp = thread // 32 == t // 32
        alike = x[warp & (x % 5 == x[t] % 5)]
        earlier = x[warp & (x % 2 == x[t] % 2) & (thread < t)]
        expected = alike.sum(), earlier.sum(), x[t & -4 : t + 1].sum(), x[t & -64 :][:64].max(), alike[-1]
        assert tuple(out[:, t]) == expected


def test_coalesced_threads_share_an_atomic(build):
    x, out, count, expected = integers(200), np.zeros(2000, "i4"), np.zeros(1, "i4"), []
    build(GROUPS).compact[2, 100](x, out, count)
    while (x := x[x % 3 != 0]).size:
        expected += x.tolist()
        x = x // 2
    assert sorted(out[: count[0]]) == sorted(expected)


def test_a_group_copies_asynchronously(build):
    x, out = integers(173), np.zeros(173, "i4")
    build(GROUPS).reverse[1, 48](x, out, 173)
    assert out.tolist() == x[::-1].tolist()


def test_atomics_of_every_width(build):
    small, shorts, doubles = np.zeros(8, "u1"), np.zeros(4, "i2"), np.zeros(2)
    build(WAITING).atomics[8, 100](small, shorts, doubles)
    assert small.tolist() == [300 % 256] * 8
    assert shorts.tolist() == [-696, -697, -698, -699]
    assert doubles.tolist() == [399.5, sum(range(800))]


def test_threads_wait_for_later_ones(build):
    order = np.zeros(70, "i4")
    build(WAITING).in_turn[1, 70](np.zeros(1, "i4"), order)
    assert order.tolist() == np.cumsum([1, *range(68, -1, -1)]).tolist()


def test_a_semaphore_and_a_latch(build):
    total = np.zeros(4, "i4")
    build(WAITING).exclusive[3, 40](total)
    assert total.tolist() == [3 * sum(range(40)), 40, 40, 40]


def test_a_pipeline(build):
    x, out = integers(5 * 64), np.zeros(64, "i4")
    build(WAITING).pipelined[1, 64](x, out, 5)
    assert out.tolist() == x.reshape(5, 64).sum(0)[::-1].tolist()


def test_named_barriers_pair_a_producer_with_a_consumer(build):
    out = np.zeros(32, "i4")
    build(WAITING).named_barriers[1, 96](out)
    assert out.tolist() == [10 * (31 - lane) for lane in range(32)]
