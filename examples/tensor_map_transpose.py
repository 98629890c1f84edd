"""Transposes a matrix through tensor maps, which clip its edges. It needs compute capability 9.0."""

import numpy as np

import cuore
from cuore.utils import StridedMemoryView

SOURCE = """
#include <cuda.h>
#include <cuda/ptx>
namespace ptx = cuda::ptx;

// With a 128-byte swizzle, a column's elements lie in different banks of shared memory.
__device__ float& at(float (&tile)[32][32], int row, int column) { return tile[row][column ^ row % 8 * 4]; }

__global__ void transpose(const __grid_constant__ CUtensorMap from, const __grid_constant__ CUtensorMap to) {
    __shared__ alignas(1024) float tile[32][32], turned[32][32];
    __shared__ uint64_t loaded;
    const int x = blockIdx.x * 32, y = blockIdx.y * 32;
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0;
    if (leads) {
        ptx::mbarrier_init(&loaded, 1);
        ptx::fence_proxy_async();
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &loaded,
                                       sizeof tile);
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &from, {x, y}, &loaded);
    }
    __syncthreads();
    for (int tries = 0; !ptx::mbarrier_try_wait_parity(&loaded, 0, 1000); ++tries)
        if (tries == 1000000) __trap();

    for (int row = threadIdx.y; row < 32; row += blockDim.y)
        at(turned, threadIdx.x, row) = at(tile, row, threadIdx.x);
    ptx::fence_proxy_async();
    __syncthreads();
    if (leads) {
        ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &to, {y, x}, turned);
        ptx::cp_async_bulk_commit_group();
        ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
}
"""
if cuore.Device().compute_capability < (9, 0):
    cuore.Device("cpu").set_current()  # The CPU device has tensor maps, whatever the GPU.


def tiles_of(array):
    view = StridedMemoryView.from_dlpack(array, stream_ptr=-1)
    return view.as_tensor_map(box_dim=(32, 32), swizzle=cuore.TensorMapSwizzle.SWIZZLE_128B)


rows, columns = 300, 500
matrix = np.random.default_rng(0).random((rows, columns), np.float32)
result = cuore.empty((columns, rows), np.float32)
grid = -(-columns // 32), -(-rows // 32)
cuore.compile(SOURCE).transpose[grid, (32, 4)](tiles_of(cuore.to_device(matrix)), tiles_of(result))

np.testing.assert_array_equal(result.to_numpy(), matrix.T)
print(f"transposed a {rows} x {columns} matrix in {grid[0] * grid[1]} swizzled tiles")
