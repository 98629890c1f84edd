"""Copies through tensor maps. The expected values follow the PTX manual, and hold on a GPU too."""

from contextlib import nullcontext

import numpy as np
import pytest

import cuore
from cuore import TensorMapDataType, TensorMapDescriptor, TensorMapOOBFill, TensorMapSwizzle

from . import tensor_maps as model
from .tensor_maps import PRELUDE, TILE_BYTES, random, run, view_of

# The tensor's shape and type, the box, where it starts, the element strides and the swizzle.
TILED = [
    ((100,), "u4", (32,), (80,), None, 0),
    ((9, 48), "u1", (4, 32), (7, 32), None, 0),
    ((20, 64), "u2", (16, 16), (8, 56), None, 1),
    ((20, 64), "f4", (16, 16), (3, 8), None, 2),
    ((20, 64), "f8", (24, 16), (0, 54), None, 3),
    ((5, 7, 16), "i4", (3, 6, 8), (3, 1, 12), (1, 2, 1), 1),
    ((3, 9, 4, 64), "f2", (2, 8, 3, 64), (1, 2, 2, 0), (1, 4, 1, 1), 3),
    ((3, 2, 4, 3, 6), "i8", (2, 2, 3, 2, 4), (2, 0, 2, 1, 4), None, 0),
]
# The tensor's shape, where the column starts, the corners, the element strides and the offsets.
IM2COL = [
    ((3, 11, 16), (0, 4, 8), (-2,), (-1,), (1, 1, 1), (2,)),
    ((3, 5, 6, 16), (1, 2, 3, 0), (-1, -1), (-1, -1), (1, 1, 1, 1), (2, 1)),
    ((3, 7, 6, 16), (0, 2, 1, 8), (0, -1), (-2, 0), (1, 2, 2, 1), (1, 0)),
    ((2, 3, 3, 4, 16), (1, 0, 0, 1, 0), (-1, 0, -1), (0, -1, -1), (1, 1, 1, 1, 1), (1, 0, 2)),
]


def tiled(tensor, box, swizzle=0, **options):
    array = cuore.to_device(tensor)
    return array, view_of(array).as_tensor_map(box, swizzle=TensorMapSwizzle(swizzle), **options)


def check_load(tensor, descriptor, indices, swizzle=0, at=0, fill=0, form="load", start=None, offsets=()):
    size = indices[..., 0].size * tensor.itemsize
    image = run(form, descriptor, start or indices[0, 0].tolist(), offsets=offsets, at=at, loaded_bytes=size)
    np.testing.assert_array_equal(image, model.loaded(tensor, indices, swizzle, at, fill))


@pytest.fixture(params=["plain", "checked"])
def either_way(request, device):
    """The checker moves a box piece by piece, and must find nothing."""
    if request.param == "checked" and device.backend != "cpu":
        pytest.skip("the checker runs on the CPU device")
    with cuore.check() if request.param == "checked" else nullcontext():
        yield


@pytest.mark.parametrize(("shape", "dtype", "box", "start", "steps", "swizzle"), TILED)
def test_a_box_is_loaded_and_stored(device, either_way, shape, dtype, box, start, steps, swizzle):
    tensor, image = random(shape, dtype), random(TILE_BYTES, "u1", 1)
    array, descriptor = tiled(tensor, box, swizzle, element_strides=steps)
    indices = model.tiled_indices(start, box, steps)
    check_load(tensor, descriptor, indices, swizzle)
    before = [-1] * (len(shape) - 1) + [-16 // tensor.itemsize]
    check_load(tensor, descriptor, model.tiled_indices(before, box, steps), swizzle)
    run("store", descriptor, start, image=image)
    assert array.to_numpy().tobytes() == model.stored(tensor, indices, image, swizzle).tobytes()


def test_a_swizzle_follows_the_address(device):
    tensor = random((16, 64), "u2")
    check_load(tensor, tiled(tensor, (9, 64), 3)[1], model.tiled_indices((0, 0), (9, 64)), 3, at=384)


@pytest.mark.parametrize(("width", "swizzle"), [(8, 1), (24, 2), (32, 3)])
def test_rows_are_padded_to_the_swizzle(device, width, swizzle):
    tensor = random((16, 64), "u2")
    descriptor = tiled(tensor, (9, width), swizzle)[1]
    check_load(tensor, descriptor, model.tiled_indices((0, 0), (9, width)), swizzle)


def test_a_load_ends_inside_a_piece(device, either_way):
    padded = random((4, 32), "u2")
    descriptor = view_of(cuore.to_device(padded)).view(_Layout((4, 13), (32, 1))).as_tensor_map((2, 24))
    check_load(padded[:, :13], descriptor, model.tiled_indices((1, 0), (2, 24)))


def test_a_store_writes_the_whole_of_a_rows_last_piece(device, either_way):
    padded, image = random((4, 32), "u2"), random(TILE_BYTES, "u1", 1)
    array = cuore.to_device(padded)
    run("store", view_of(array).view(_Layout((4, 13), (32, 1))).as_tensor_map((2, 24)), (1, 0), image=image)
    padded[:, :16] = model.stored(padded[:, :16], model.tiled_indices((1, 0), (2, 24)), image)
    np.testing.assert_array_equal(array.to_numpy(), padded)


@pytest.mark.parametrize(("interleave", "swizzle", "step"), [(1, 0, 1), (1, 0, 2), (1, 3, 1), (2, 1, 1)])
def test_an_interleaved_tensor_is_counted_in_slices(device, interleave, swizzle, step):
    """The layout is images, slices, rows, columns and a slice's channels. A box is one slice deep."""
    channels = 8 * interleave
    tensor, box, start = random((3, 2, 4, 20, channels), "u2"), (2, 2, 2, 16), (1, 1, 2, 8)
    array = cuore.to_device(tensor)
    view = view_of(array).view(_Layout(tensor.shape[:-1], [*(n // 2 for n in tensor.strides[:3]), 1]))
    descriptor = view.as_tensor_map(
        box,
        element_strides=(1, 1, 1, step),
        interleave=cuore.TensorMapInterleave(interleave),
        swizzle=TensorMapSwizzle(swizzle),
    )
    indices = model.tiled_indices((*start, 0), (2, 1, 2, 16, channels), (1, 1, 1, step, 1))
    indices = indices.reshape(-1, 8 << swizzle if swizzle else channels, 5)
    check_load(tensor, descriptor, indices, swizzle, start=start)
    run("store", descriptor, start, image=(image := random(TILE_BYTES, "u1", 1)))
    np.testing.assert_array_equal(array.to_numpy(), model.stored(tensor, indices, image, swizzle))


class _Layout:
    def __init__(self, shape, strides):
        self.shape, self.strides = shape, strides


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_fill_may_be_nan(device, dtype):
    tensor = np.ones((4, 16), dtype)
    descriptor = tiled(tensor, (4, 16), oob_fill=TensorMapOOBFill.NAN_REQUEST_ZERO_FMA)[1]
    nan = np.full(4, 0x7FF7, "u2").view(dtype)[0]
    check_load(tensor, descriptor, model.tiled_indices((2, 8), (4, 16)), fill=nan)


def test_tf32_is_rounded_as_it_is_loaded(device):
    tensor = np.array(
        [0x3F800FFF, 0x3F801000, 0x3F801001, 0x3F803000, 0x7F7FFFFF, 0x7F800001, 0xFFC12345, 1], "u4"
    )
    descriptor = tiled(tensor, (8,), data_type=TensorMapDataType.TFLOAT32)[1]
    image = run("load", descriptor, (0,), loaded_bytes=32)
    assert image[:16].view("u4").tolist() == [0x3F800000, 0x3F800000, 0x3F802000, 0x3F804000]
    assert image[16:32].view("u4").tolist() == [0x7F800000, 0x7FFFE000, 0x7FFFE000, 0]


@pytest.mark.parametrize(("shape", "start", "lower", "upper", "steps", "offsets"), IM2COL)
def test_im2col(device, either_way, shape, start, lower, upper, steps, offsets):
    tensor, swizzle = random(shape, "u2"), TensorMapSwizzle.SWIZZLE_32B
    view = view_of(cuore.to_device(tensor))
    descriptor = TensorMapDescriptor._from_im2col(
        view, lower, upper, 16, 40, element_strides=steps, swizzle=swizzle
    )
    indices = model.im2col_indices(shape, start, lower, upper, 16, 40, steps, offsets)
    check_load(tensor, descriptor, indices, swizzle, form="im2col", start=start, offsets=offsets)


@pytest.mark.parametrize("shape", [(3, 11, 16), (3, 5, 6, 16), (2, 3, 3, 4, 16)])
def test_a_column_is_stored(device, shape):
    tensor, image, zeros = random(shape, "u2"), random(TILE_BYTES, "u1", 1), (0,) * (len(shape) - 2)
    array, start, upper = cuore.to_device(tensor), (1, *zeros[1:], 2, 8), (*zeros[1:], -1)
    run("col2im", TensorMapDescriptor._from_im2col(view_of(array), zeros, upper, 8, 40), start, image=image)
    indices = model.im2col_indices(shape, start, zeros, upper, 8, 40, (1,) * len(shape), zeros)
    np.testing.assert_array_equal(array.to_numpy(), model.stored(tensor, indices, image))


@pytest.mark.parametrize(
    ("operation", "dtypes", "combine"),
    [
        ("add", "u4 i4 u8 f2 f4", np.add),
        ("min", "u4 i4 u8 i8 f2", np.minimum),
        ("max", "u4 i4 u8 i8 f2", np.maximum),
        ("inc", "u4", lambda old, limit: np.where(old >= limit, 0, old + 1)),
        ("dec", "u4", lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1)),
        ("and", "u4 u8", np.bitwise_and),
        ("or", "u4 u8", np.bitwise_or),
        ("xor", "u4 u8", np.bitwise_xor),
    ],
)
def test_reductions(device, either_way, operation, dtypes, combine):
    generator = np.random.default_rng(0)
    for dtype in map(np.dtype, dtypes.split()):
        tensor, image = random((6, 32), dtype), random(TILE_BYTES, "u1", 1)
        if dtype.kind == "f":
            tensor[:], image.view(dtype)[:] = (
                generator.normal(size=n) for n in ((6, 32), TILE_BYTES // dtype.itemsize)
            )
        box = 4, 64 // dtype.itemsize
        array, descriptor = tiled(tensor, box, 2)
        run(operation, descriptor, (3, 16), image=image)
        expected = model.stored(tensor, model.tiled_indices((3, 16), box), image, 2, combine)
        np.testing.assert_array_equal(array.to_numpy(), expected)


@pytest.fixture(scope="module")
def programs():
    source = r"""
    #define LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    __device__ void sync_cluster() {
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    }
    __device__ void store(const void* map, int x, int y, const int* tile) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     :: "l"(map), "r"(x), "r"(y), "r"(shared(tile)) : "memory");
        drain();
    }

    __global__ void __cluster_dims__(4) multicast(const CUtensorMap* map, int* out) {
        __shared__ alignas(128) int tile[32];
        __shared__ uint64_t barrier;
        tile[threadIdx.x] = -1;
        __syncthreads();
        if (threadIdx.x == 0) expect(barrier, blockIdx.x == 2 ? 0 : sizeof tile);
        sync_cluster();
        if (threadIdx.x == 0 && blockIdx.x == 2) {
            asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" :: "l"(map) : "memory");
            asm volatile(LOAD ".multicast::cluster.L2::cache_hint [%0], [%1, {4, 1}], [%2], %3, %4;"
                         :: "r"(shared(tile)), "l"(map), "r"(shared(&barrier)), "h"(short(11)),
                         "l"(0x1000000000000000) : "memory");
        }
        wait(barrier);
        out[blockIdx.x * 32 + threadIdx.x] = tile[threadIdx.x];
        sync_cluster();
    }

    // As Triton does: from zeros, field by field.
    __global__ void build(CUtensorMap* map, int* tensor, int rows, int columns, int stride_pieces) {
        __shared__ alignas(128) int draft[32], tile[32];
        draft[threadIdx.x] = 0;
        tile[threadIdx.x] = 1000 + threadIdx.x;
        __syncthreads();
        #define SET(field, type, value) \
            "tensormap.replace.tile." #field ".shared::cta.b1024." #type " [%0], " value ";"
        if (threadIdx.x == 0) asm volatile(
            SET(global_address, b64, "%1") SET(rank, b32, "1")
            SET(box_dim, b32, "0, 8") SET(box_dim, b32, "1, 4")
            SET(global_dim, b32, "0, %3") SET(global_dim, b32, "1, %2") SET(global_stride, b64, "0, %4")
            SET(element_stride, b32, "0, 1") SET(element_stride, b32, "1, 1") SET(elemtype, b32, "3")
            SET(interleave_layout, b32, "0") SET(swizzle_mode, b32, "0") SET(fill_mode, b32, "0")
            :: "r"(shared(draft)), "l"(tensor), "r"(rows), "r"(columns), "l"(16ll * stride_pieces)
            : "memory");
        __syncwarp();
        asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                     "[%0], [%1], 128; fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
                     "fence.proxy.async;"
                     :: "l"(map), "r"(shared(draft)) : "memory");
        __syncthreads();
        if (threadIdx.x == 0) store(map, 4, 3, tile);
    }

    __global__ void add_ones(Map map) {
        __shared__ alignas(128) float tile[32];
        tile[threadIdx.x] = 1;
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        asm volatile("cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%0, {%1}], [%2];"
                     :: "l"(&map), "r"(threadIdx.x % 2 * 32), "r"(shared(tile)) : "memory");
        drain();
    }

    __global__ void forgets_grid_constant(CUtensorMap map) {
        __shared__ alignas(128) int tile[32];
        store(&map, 0, 0, tile);
    }

    __global__ void store_rows(Map map, int distance) {
        __shared__ alignas(128) int tile[32];
        tile[threadIdx.x] = blockIdx.x;
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        if (threadIdx.x == 0) store(&map, 0, blockIdx.x * distance, tile);
    }"""
    return cuore.compile(PRELUDE + source, arch="sm_90a")


def test_multicast_through_a_map_in_global_memory(device, either_way, programs):
    tensor, out = random((8, 16), "i4"), np.zeros((4, 4, 8), "i4")
    programs.multicast[4, 32](tiled(tensor, (4, 8))[1], out)
    assert (out[[0, 1, 3]] == tensor[1:5, 4:12]).all()
    assert (out[2] == -1).all()


def test_a_kernel_builds_a_map(device, either_way, programs):
    tensor, expected = cuore.zeros((8, 16), "i4"), np.zeros((8, 16), "i4")
    programs.build[1, 32](cuore.Device().allocate(128), tensor, 6, 8, 4)
    expected[3:6, 4:8] = 1000 + np.arange(32).reshape(4, 8)[:3, :4]
    np.testing.assert_array_equal(tensor.to_numpy(), expected)


def test_reductions_are_atomic(device, either_way, programs):
    array, descriptor = tiled(np.zeros(48, "f4"), (32,))
    programs.add_ones[64, 32](descriptor)
    assert (array.to_numpy() == 64 * 16).all()


def test_the_checker_finds_boxes_that_overlap(cpu, programs):
    with pytest.raises(cuore.KernelCheckError, match="race"), cuore.check():
        programs.store_rows[2, 32](tiled(np.zeros((8, 8), "i4"), (4, 8))[1], 3)


def test_a_map_that_outgrows_its_memory_is_caught(cpu, programs):
    arguments = cpu.allocate(128), cuore.zeros((3, 64), "i4"), 64, 64, 16
    with pytest.raises(cuore.KernelCheckError, match=r"out.of.bounds"), cuore.check():
        programs.build[1, 32](*arguments)
    with pytest.raises(cuore.KernelFaultError, match="in no allocation"):  # noqa: PT012
        programs.build[1, 32](*arguments[:-1], 1 << 30)
        cpu.sync()


@pytest.mark.parametrize(
    ("form", "start", "at", "code", "message"),
    [
        ("load", (0, 1), 0, 715, "innermost coordinate"),
        ("load", (0,), 0, 715, "another rank"),
        ("store", (-1, 0), 0, 715, "negative coordinate"),
        ("inc", (0, 0), 0, 715, "does not take the tensor's type"),
        ("load", (0, 0), 16, 716, "box in shared memory"),
        ("load", (0, 0), 1 << 16, 700, "outside the block's shared memory"),
    ],
)
def test_a_copy_that_the_hardware_refuses_is_a_fault(cpu, form, start, at, code, message):
    with pytest.raises(cuore.KernelFaultError, match=message) as caught:
        run(form, tiled(np.zeros((8, 8), "f4"), (4, 8))[1], start, at=at)
    assert caught.value.code == code


def test_a_map_in_local_memory_is_a_fault(cpu, programs):
    with pytest.raises(cuore.KernelFaultError, match="__grid_constant__"):  # noqa: PT012
        programs.forgets_grid_constant[1, 1](tiled(np.zeros((8, 8), "i4"), (4, 8))[1])
        cpu.sync()


def test_bytes_that_are_no_map_are_a_fault(cpu):
    with pytest.raises(cuore.KernelFaultError, match="no tensor map"):
        run("load", bytes(128), (0,))


def test_a_wild_tensor_is_a_fault(cpu):
    encoded = bytes(tiled(np.zeros(8, "f4"), (8,))[1])
    with pytest.raises(cuore.KernelFaultError, match="illegal address"):
        run("load", (64).to_bytes(8, "little") + encoded[8:], (0,))


def test_a_launch_keeps_the_tensor_and_is_ordered_with_it(device, programs):
    array, descriptor = tiled(np.full((4096, 8), -1, "i4"), (4, 8))
    programs.store_rows[1024, 32, device.create_stream()](descriptor, 4)
    del descriptor
    np.testing.assert_array_equal(array.to_numpy()[:, 0], np.arange(4096) // 4)


def test_a_map_is_refused_for_another_parameter(device, programs):
    descriptor = tiled(np.zeros((8, 8), "i4"), (4, 8))[1]
    with pytest.raises(cuore.ArgumentError, match=r"argument 2 .* got a TensorMapDescriptor"):
        programs.multicast[4, 32](descriptor, descriptor)


# In CUTLASS's style: a producer warp keeps a ring of swizzled tiles full, and a warpgroup multiplies them.
GEMM = r"""
constexpr int kStages = 3, kTileBytes = 64 * 128;
__device__ void pass(uint64_t& barrier, int parity) {
    for (int done = 0, tries = 0; !done; ++tries) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2, 1000;"
                     "selp.b32 %0, 1, 0, p; }" : "=r"(done) : "r"(shared(&barrier)), "r"(parity) : "memory");
        if (tries == 1000000) __trap();
    }
}
__device__ void load(void* tile, const void* map, int x, int y, uint64_t& barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 "[%0], [%1, {%2, %3}], [%4];"
                 :: "r"(shared(tile)), "l"(map), "r"(x), "r"(y), "r"(shared(&barrier)) : "memory");
}
__device__ uint64_t matrix(const char* at) { return shared(at) >> 4 & 0x3fff | 64ull << 32 | 1ull << 62; }

__global__ void gemm(Map a, Map b, Map c, int steps) {
    __shared__ alignas(1024) char as[kStages][kTileBytes], bs[kStages][kTileBytes / 4];
    __shared__ alignas(128) float cs[64][16];
    __shared__ uint64_t full[kStages], empty[kStages];
    const int t = threadIdx.x;
    if (t < kStages)
        asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 128;"
                     "fence.proxy.async;" :: "r"(shared(full + t)), "r"(shared(empty + t)) : "memory");
    __syncthreads();
    for (int step = 0; t == 128 && step < steps; ++step) {
        const int stage = step % kStages;
        if (step >= kStages) pass(empty[stage], (step / kStages - 1) % 2);
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :: "r"(shared(full + stage)), "n"(sizeof as[0] + sizeof bs[0]) : "memory");
        load(as[stage], &a, 64 * step, 64 * blockIdx.y, full[stage]);
        load(bs[stage], &b, 64 * step, 16 * blockIdx.x, full[stage]);
    }
    if (t >= 128) return;
    float d[8] = {};
    for (int step = 0; step < steps; ++step) {
        const int stage = step % kStages;
        pass(full[stage], step / kStages % 2);
        for (int k = 0; k < 128; k += 32)
            asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16"
                         "{%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"
                         "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                         : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]),
                           "+f"(d[6]), "+f"(d[7])
                         : "l"(matrix(as[stage] + k)), "l"(matrix(bs[stage] + k)) : "memory");
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(shared(empty + stage)) : "memory");
    }
    for (int i = 0; i < 8; ++i)
        cs[t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];
    asm volatile("fence.proxy.async; bar.sync 1, 128;" ::: "memory");
    if (t != 0) return;
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 :: "l"(&c), "r"(16 * blockIdx.x), "r"(64 * blockIdx.y), "r"(shared(cs)) : "memory");
    drain();
}"""


def test_a_pipelined_product(device, either_way):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-4, 5, (rows, 424)).astype("f2") for rows in (100, 24))
    c, result = tiled(np.zeros((100, 24), "f4"), (64, 16))
    maps = tiled(a, (64, 64), 3)[1], tiled(b, (16, 64), 3)[1], result
    cuore.compile(PRELUDE + GEMM, arch="sm_90a").gemm[(2, 2), 160](*maps, 7)
    np.testing.assert_array_equal(c.to_numpy(), a.astype("f4") @ b.astype("f4").T)
