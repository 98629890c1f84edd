"""Sum an array in one launch: blocks leave partial sums, the grid synchronises, and one block adds them."""

import numpy as np

import cuore

kernel = cuore.compile("""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

__device__ long long block_sum(long long value) {
    __shared__ long long warp_sums[32];
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    warp_sums[warp.meta_group_rank()] = cg::reduce(warp, value, cg::plus<long long>());
    __syncthreads();
    value = warp.thread_rank() < warp.meta_group_size() ? warp_sums[warp.thread_rank()] : 0;
    return cg::reduce(warp, value, cg::plus<long long>());
}

__global__ void sum(const int* data, size_t n, long long* partial, long long* total) {
    auto grid = cg::this_grid();
    long long own = 0;
    for (size_t i = grid.thread_rank(); i < n; i += grid.size()) own += data[i];
    own = block_sum(own);
    if (threadIdx.x == 0) partial[blockIdx.x] = own;

    grid.sync();
    if (blockIdx.x != 0) return;
    own = 0;
    for (unsigned i = threadIdx.x; i < gridDim.x; i += blockDim.x) own += partial[i];
    own = block_sum(own);
    if (threadIdx.x == 0) *total = own;
}
""").sum

# All the blocks must be resident at once, so the grid is what fits.
grid, block = kernel.occupancy.max_potential_block_size(0, 256)
data = np.random.default_rng(0).integers(-1000, 1000, 1_000_000, np.int32)
total = np.zeros(1, np.int64)
config = cuore.LaunchConfig(grid=grid, block=block, is_cooperative=True)
cuore.launch(
    cuore.Device().default_stream, config, kernel, data, data.size, cuore.empty(grid, np.int64), total
)

np.testing.assert_equal(total[0], data.sum())
print(f"{grid} blocks summed {data.size} numbers to {total[0]}")
