"""A histogram spread over the shared memory of a cluster of blocks. It needs compute capability 9.0."""

import numpy as np

import cuore

SOURCE = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

__global__ void histogram(const int* values, size_t n, int* counts, int bins_per_block) {
    extern __shared__ int bins[];
    auto cluster = cg::this_cluster();
    for (int i = threadIdx.x; i < bins_per_block; i += blockDim.x) bins[i] = 0;
    cluster.sync();

    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        int* owner = cluster.map_shared_rank(bins, values[i] / bins_per_block);
        atomicAdd(owner + values[i] % bins_per_block, 1);
    }
    cluster.sync();

    for (int i = threadIdx.x; i < bins_per_block; i += blockDim.x)
        atomicAdd(counts + cluster.block_rank() * bins_per_block + i, bins[i]);
}
"""
if cuore.Device().compute_capability < (9, 0):
    cuore.Device("cpu").set_current()  # The CPU device has clusters, whatever the GPU.

blocks, bins_per_block = 4, 1024
values = np.random.default_rng(0).integers(0, blocks * bins_per_block, 200_000, np.int32)
counts = np.zeros(blocks * bins_per_block, np.int32)
config = cuore.LaunchConfig(grid=3, cluster=blocks, block=256, shmem_size=4 * bins_per_block)  # 3 clusters
kernel = cuore.compile(SOURCE).histogram
cuore.launch(cuore.Device().default_stream, config, kernel, values, values.size, counts, bins_per_block)

np.testing.assert_array_equal(counts, np.bincount(values, minlength=counts.size))
print(f"counted {values.size} values into {counts.size} bins, across clusters of {blocks} blocks")
