"""CUB's warp and block primitives, against NumPy."""

import numpy as np
import pytest

SOURCE = r"""
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

struct Less { template <class T> __device__ bool operator()(T a, T b) const { return a < b; } };
struct Differ { __device__ bool operator()(int a, int b) const { return a != b; } };
struct Minus { __device__ int operator()(int a, int b) const { return a - b; } };
struct Affine { unsigned scale, shift; };
struct Then {
    __device__ Affine operator()(Affine f, Affine g) const {
        return {g.scale * f.scale, g.scale * f.shift + g.shift};
    }
};

template <int Width> __device__ void in_warps_of(int x, int* out) {
    __shared__ typename cub::WarpScan<int, Width>::TempStorage scan[32];
    __shared__ typename cub::WarpReduce<int, Width>::TempStorage reduce[32];
    int group = Width == 7 ? threadIdx.x / 32 : threadIdx.x / Width;
    if (Width == 7 && threadIdx.x % 32 >= 7) return;
    cub::WarpScan<int, Width>(scan[group]).InclusiveSum(x, out[threadIdx.x]);
    out[64 + threadIdx.x] = cub::WarpReduce<int, Width>(reduce[group]).Sum(x);
    __syncwarp(Width == 7 ? 0x7f : ~0u);
    out[128 + threadIdx.x] = cub::WarpReduce<int, Width>(reduce[group]).HeadSegmentedSum(x, x % 3 == 0);
}
__global__ void warps(const int* in, int* out, int width) {
    int x = in[threadIdx.x];
    width == 32 ? in_warps_of<32>(x, out) : width == 8 ? in_warps_of<8>(x, out) : in_warps_of<7>(x, out);
}

template <cub::BlockScanAlgorithm Scan, cub::BlockReduceAlgorithm Reduce>
__device__ void compose_by(const unsigned* in, unsigned* out) {
    using Scanner = cub::BlockScan<Affine, 10, Scan, 5, 3>;
    using Reducer = cub::BlockReduce<double, 10, Reduce, 5, 3>;
    __shared__ typename Scanner::TempStorage scan;
    __shared__ typename Reducer::TempStorage reduce;
    int t = threadIdx.x + 10 * (threadIdx.y + 5 * threadIdx.z);
    Affine f[2] = {{in[4 * t], in[4 * t + 1]}, {in[4 * t + 2], in[4 * t + 3]}};
    Scanner(scan).InclusiveScan(f, f, Then());
    out[2 * t] = f[0].shift, out[2 * t + 1] = f[1].shift;
    double total = Reducer(reduce).Sum(in[t] & 0xffff, 131);
    if (t == 0) out[300] = total;
}
__global__ void compose(const unsigned* in, unsigned* out) {
    compose_by<cub::BLOCK_SCAN_RAKING, cub::BLOCK_REDUCE_RAKING>(in, out);
    compose_by<cub::BLOCK_SCAN_RAKING_MEMOIZE, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>(in, out + 301);
    compose_by<cub::BLOCK_SCAN_WARP_SCANS, cub::BLOCK_REDUCE_WARP_REDUCTIONS>(in, out + 602);
}

__global__ void radix_sort(double* keys, short* values, int count) {
    using Load = cub::BlockLoad<double, 96, 3, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Sort = cub::BlockRadixSort<double, 96, 3, short>;
    using Store = cub::BlockStore<double, 96, 3, cub::BLOCK_STORE_TRANSPOSE>;
    __shared__ union { Load::TempStorage load; Sort::TempStorage sort; Store::TempStorage store; } room;
    double key[3];
    short value[3];
    for (int i = 0; i < 3; ++i) value[i] = threadIdx.x * 3 + i;
    Load(room.load).Load(keys, key, count, -1e300);
    __syncthreads();
    Sort(room.sort).SortDescending(key, value);
    __syncthreads();
    Store(room.store).Store(keys, key, count);
    cub::StoreDirectBlocked(threadIdx.x, values, value, count);
}

__global__ void merge_sort(const int* in, int* by_block, int* by_warp) {
    __shared__ cub::BlockMergeSort<int, 64, 4>::TempStorage block;
    __shared__ cub::WarpMergeSort<int, 4, 16>::TempStorage warp[4];
    int key[4];
    cub::LoadDirectBlockedVectorized(threadIdx.x, const_cast<int*>(in), key);
    cub::WarpMergeSort<int, 4, 16>(warp[threadIdx.x / 16]).Sort(key, Less());
    cub::StoreDirectBlockedVectorized(threadIdx.x, by_warp, key);
    cub::BlockMergeSort<int, 64, 4>(block).Sort(key, Less());
    cub::StoreDirectBlockedVectorized(threadIdx.x, by_block, key);
}

__global__ void neighbours(const int* in, int* heads, int* steps, unsigned* counts) {
    using Sorting = cub::BlockHistogram<int, 64, 4, 8, cub::BLOCK_HISTO_SORT>;
    using Adding = cub::BlockHistogram<int, 64, 4, 8, cub::BLOCK_HISTO_ATOMIC>;
    __shared__ cub::BlockDiscontinuity<int, 64>::TempStorage flags;
    __shared__ cub::BlockAdjacentDifference<int, 64>::TempStorage differences;
    __shared__ Sorting::TempStorage sorting;
    __shared__ Adding::TempStorage adding;
    int x[4], y[4];
    cub::LoadDirectBlocked(threadIdx.x, in, x);
    cub::BlockDiscontinuity<int, 64>(flags).FlagHeads(y, x, Differ());
    cub::StoreDirectBlocked(threadIdx.x, heads, y);
    cub::BlockAdjacentDifference<int, 64>(differences).SubtractLeft(x, y, Minus());
    cub::StoreDirectBlocked(threadIdx.x, steps, y);
    Adding(adding).Histogram(x, counts);
    Sorting(sorting).Histogram(x, counts + 8);
}
"""


def integers(count, stop, dtype="i4"):
    return np.random.default_rng(count).integers(stop, size=count).astype(dtype)


@pytest.mark.parametrize("width", [32, 8, 7])
def test_logical_warps_scan_and_reduce(build, width):
    x, out = integers(64, 100), np.zeros((3, 64), "i4")
    build(SOURCE).warps[1, 64](x, out, width)
    for start in range(0, 64, 32 if width == 7 else width):
        lanes = slice(start, start + width)
        assert out[0, lanes].tolist() == x[lanes].cumsum().tolist()
        assert out[1, start] == x[lanes].sum()
        heads = np.union1d([0], np.flatnonzero(x[lanes] % 3 == 0))
        assert out[2, lanes][heads].tolist() == np.add.reduceat(x[lanes], heads).tolist()


def test_each_algorithm_scans_in_order_in_an_odd_block(build):
    x, out, shifts = integers(600, 2**32, "u4"), np.zeros((3, 301), "u4"), [0]
    build(SOURCE).compose[1, (10, 5, 3)](x, out)
    for scale, shift in x.reshape(-1, 2).tolist():
        shifts.append((scale * shifts[-1] + shift) % 2**32)
    assert out.tolist() == [[*shifts[1:], (x[:131] & 0xFFFF).sum()]] * 3


def test_radix_sort_is_stable_on_a_partial_tile(build):
    keys, values = (integers(277, 90) - 45.5) / 7, np.zeros(277, "i2")
    order = np.argsort(-keys, kind="stable")
    expected = keys[order]
    build(SOURCE).radix_sort[1, 96](keys, values, 277)
    assert (keys.tolist(), values.tolist()) == (expected.tolist(), order.tolist())


def test_merge_sorts(build):
    x, by_block, by_warp = integers(256, 1000), np.zeros(256, "i4"), np.zeros((4, 64), "i4")
    build(SOURCE).merge_sort[1, 64](x, by_block, by_warp)
    assert by_warp.tolist() == np.sort(x.reshape(4, 64)).tolist()
    assert by_block.tolist() == sorted(x)


def test_neighbours_and_histograms(build):
    x, heads, steps, counts = (
        integers(256, 8),
        np.zeros(256, "i4"),
        np.zeros(256, "i4"),
        np.zeros((2, 8), "u4"),
    )
    build(SOURCE).neighbours[1, 64](x, heads, steps, counts)
    assert heads.tolist() == (np.diff(x, prepend=-1) != 0).tolist()
    assert steps.tolist() == np.diff(x, prepend=0).tolist()
    assert counts.tolist() == [np.bincount(x).tolist()] * 2
