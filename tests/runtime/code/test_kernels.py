import ctypes
import gc

import numpy as np
import pytest

import cuore
from cuore import LaunchConfig, launch

SOURCE = r"""
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__constant__ int table[25];
extern "C" {
__global__ void lookup(int* out) { *out = table[*out]; }
__global__ void visit(int* counts, int x_size, int y_size, int z_size) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x < x_size && y < y_size && z < z_size) counts[(z * y_size + y) * x_size + x] += 1;
}
__global__ void rotate(int* slots, int* out) {
    if (threadIdx.x == 0) slots[blockIdx.x] = blockIdx.x;
    cg::this_grid().sync();
    if (threadIdx.x == 0) out[blockIdx.x] = slots[(blockIdx.x + 1) % gridDim.x];
}
#if __CUDA_ARCH__ >= 900
__global__ void neighbour(int* out) {
    __shared__ int mine;
    auto cluster = cg::this_cluster();
    mine = blockIdx.x;
    cluster.sync();
    out[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}
__global__ void __cluster_dims__(4, 1, 1) in_fours(unsigned* out) { *out = gridDim.x; }
#endif
}
"""


@pytest.fixture
def clusters(device, module):
    if not device.properties.cluster_launch:
        pytest.skip("needs clusters")
    return module


def test_attributes_describe_the_code(device, kernels, module):
    assert kernels.bounded.attributes.max_threads_per_block == 64
    assert kernels.last_shared.attributes[device].shared_size_bytes == 16
    found = module.lookup.attributes
    assert (found.const_size_bytes, found.max_dynamic_shared_size_bytes) == (100, 48 << 10)
    assert (found.ptx_version, found.binary_version) == (int(device.arch),) * 2
    assert found.cache_mode_ca is found.cluster_size_must_be_set is False
    assert "num_regs=" in repr(found)
    with pytest.raises(AttributeError):
        found.num_regs = 1


def test_a_handle_gives_its_kernel_back(kernels):
    assert {cuore.Kernel.from_handle(kernels.saxpy.handle)} == {kernels.saxpy} != {kernels.set}
    with pytest.raises(cuore.InvalidValueError, match="not the handle of a kernel"):
        cuore.Kernel.from_handle(0)
    with pytest.raises(TypeError):
        cuore.Kernel.from_handle("saxpy")


def test_a_foreign_kernel_launches(gpu):
    from cuda.bindings import driver

    code = cuore.Program('extern "C" __global__ void one(int* out) { *out = 1; }', "c++").compile("cubin")
    _, library = driver.cuLibraryLoadData(code.code, [], [], 0, [], [], 0)
    kernel = cuore.Kernel.from_handle(driver.cuLibraryGetKernel(library, b"one")[1])
    gc.collect()
    kernel[1, 1](out := np.zeros(1, "int32"))
    assert (kernel.name, kernel.num_arguments, out[0]) == ("one", 1, 1)


def test_resident_blocks_follow_threads_and_shared_memory(device, kernels):
    limits, resident = device.properties, kernels.set.occupancy.max_active_blocks_per_multiprocessor
    assert resident(32, 0) == limits.max_blocks_per_multiprocessor
    assert resident(512, 0) == limits.max_threads_per_multiprocessor // 512
    assert resident(32, limits.max_shared_memory_per_block_optin) == 1
    assert resident(32, limits.max_shared_memory_per_block_optin + 1) == resident(1025, 0) == 0
    assert kernels.bounded.occupancy.max_active_blocks_per_multiprocessor(65, 0) == 0
    with pytest.raises(cuore.InvalidValueError, match="block_size must be at least 1"):
        resident(0, 0)


def test_the_best_block_fills_the_device(device, kernels):
    limits, best = device.properties, kernels.set.occupancy.max_potential_block_size
    grid, block = best(0, 0)
    assert grid * block == limits.multiprocessor_count * limits.max_threads_per_multiprocessor
    assert best(0, 128).max_block_size == 128
    assert kernels.bounded.occupancy.max_potential_block_size(0, 0).max_block_size == 64
    assert best(lambda threads: 0 if threads <= 256 else 1 << 20, 0).max_block_size == 256


def test_the_best_block_takes_a_c_function(kernels):
    driver = pytest.importorskip("cuda.bindings.driver")
    needed = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(lambda threads: (threads > 128) << 20)
    address = ctypes.cast(needed, ctypes.c_void_p).value
    for pointer in (driver.CUoccupancyB2DSize(address), driver.CUoccupancyB2DSize(_ptr=address)):
        assert kernels.set.occupancy.max_potential_block_size(pointer, 0).max_block_size == 128


def test_available_shared_memory_is_the_exact_limit(kernels):
    occupancy = kernels.saxpy.occupancy
    size = occupancy.available_dynamic_shared_memory_per_block(8, 64)
    assert occupancy.max_active_blocks_per_multiprocessor(64, size) == 8
    assert occupancy.max_active_blocks_per_multiprocessor(64, size + 1) == 7
    with pytest.raises(cuore.OccupancyError, match="at most, not 64"):
        occupancy.available_dynamic_shared_memory_per_block(64, 1024)


def test_a_cooperative_grid_runs_up_to_its_occupancy(backend, run_python):
    """In a process of its own: such a grid hung a GPU whose context had run launches from a kernel."""
    program = f"""
    import numpy as np, pytest, cuore
    from cuore import LaunchConfig, launch
    device, rotate = cuore.Device(), cuore.compile({SOURCE!r}).rotate
    stream, most = device.create_stream(), rotate.occupancy.max_active_blocks_per_multiprocessor(256, 0)
    most *= device.properties.multiprocessor_count
    slots, out = np.zeros((2, most), "int32")
    launch(stream, LaunchConfig(grid=most, block=256, is_cooperative=True), rotate, slots, out)
    assert list(out) == [*range(1, most), 0]
    with pytest.raises(cuore.InvalidValueError, match=f"holds {{most}} of this size"):
        launch(stream, LaunchConfig(grid=most + 1, block=256, is_cooperative=True), rotate, slots, out)
    """
    run_python(program, CUORE_BACKEND=backend)


def test_clusters_share_memory_up_to_the_largest_size(clusters, stream):
    occupancy = clusters.neighbour.occupancy
    size = occupancy.max_potential_cluster_size(LaunchConfig(grid=16, block=32), stream=stream)
    assert size == 8
    config = LaunchConfig(grid=2, cluster=size, block=32)
    assert occupancy.max_active_clusters(config, stream=stream) >= 2
    launch(stream, config, clusters.neighbour, out := np.zeros(16, "int32"))
    assert list(out) == [*range(1, 8), 0, *range(9, 16), 8]
    with pytest.raises(cuore.OccupancyError, match="sets a cluster"):
        occupancy.max_active_clusters(LaunchConfig(grid=2, block=32), stream=stream)


def test_a_kernel_sets_its_own_cluster(clusters, stream):
    kernel, out = clusters.in_fours, np.zeros(1, "uint32")
    assert (kernel.attributes.required_cluster_width, kernel.attributes.cluster_size_must_be_set) == (4, True)
    assert kernel.occupancy.max_potential_cluster_size(LaunchConfig(grid=8, block=32), stream=stream) == 4
    kernel.over(1)(out)
    assert out[0] == 4
    with pytest.raises(cuore.InvalidValueError, match="not a multiple"):
        kernel[6, 1](out)


@pytest.mark.parametrize("shape", [1, np.int64(1000), (), [300, 17], (2, 900), (np.int32(40), 3, 70)])
def test_over_visits_each_point_once(module, shape):
    sizes = [*np.atleast_1d(shape).astype(int), 1, 1, 1][:3]
    counts = np.zeros(sizes[::-1], "int32")
    module.visit.over(shape)(counts, *sizes)
    assert (counts == 1).all()


def test_over_respects_bounds_and_empty_shapes(kernels, stream):
    kernels.bounded.over(1000, stream)()
    out = np.zeros(6, "uint32")
    for empty in (0, (5, 0)):
        kernels.shape.over(empty)(out)
    assert not out.any()
    with pytest.raises(cuore.ArgumentError, match="expected 1"):
        kernels.shape.over(0)()
    for bad, error in ((-1, ValueError), ((1, 1, 1, 1), ValueError), (2.5, TypeError)):
        with pytest.raises(error, match="a shape"):
            kernels.shape.over(bad)
    with pytest.raises(cuore.InvalidValueError, match="bytes of shared memory"):
        kernels.shape.over(1, shmem=1 << 20)(out)
