"""Kernels that make one tensor copy, and the manual's rules for it in NumPy."""

import functools
import itertools

import numpy as np

import cuore
from cuore.utils import StridedMemoryView

TILE_BYTES = 4096
UNTOUCHED = 0xEE
REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")
_LOAD = "cp.async.bulk.tensor.{}d.shared::cluster.global.{}.mbarrier::complete_tx::bytes [%0], {}, [%2]"
_STORE = "cp.async.bulk.tensor.{}d.global.shared::cta.{}.bulk_group {}, [%0]"
_REDUCE = "cp.reduce.async.bulk.tensor.{}d.global.shared::cta.{}.bulk_group {}, [%0]"

PRELUDE = r"""
#include <cuda.h>
#define Map const __grid_constant__ CUtensorMap
__device__ unsigned shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }
__device__ void expect(uint64_t& barrier, int bytes) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(shared(&barrier)), "r"(bytes) : "memory");
}
__device__ void wait(uint64_t& barrier) {
    for (int done = 0, tries = 0; !done; ++tries) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], 0, 1000;"
                     "selp.b32 %0, 1, 0, p; }" : "=r"(done) : "r"(shared(&barrier)) : "memory");
        if (tries == 200000) __trap();
    }
}
__device__ void drain() {
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}
"""


def _forms():
    for rank in range(1, 6):
        tensor = "[%1, {" + ", ".join(f"%{3 + axis}" for axis in range(rank)) + "}]"
        prefetch = f"prefetch.tensormap [%1]; cp.async.bulk.prefetch.tensor.{rank}d.L2.global {tensor}; "
        yield ("load", rank), prefetch + _LOAD.format(rank, "tile", tensor)
        yield ("store", rank), _STORE.format(rank, "tile", tensor)
        if rank >= 3:
            offsets = ", {" + ", ".join(f"%{8 + axis}" for axis in range(rank - 2)) + "}"
            yield ("im2col", rank), _LOAD.format(rank, "im2col", tensor) + offsets
            yield ("col2im", rank), _STORE.format(rank, "im2col_no_offs", tensor)
        if rank == 2:
            yield from (((name, rank), _REDUCE.format(rank, name, tensor)) for name in REDUCTIONS)


FORMS = dict(_forms())


@functools.cache
def module():
    operands = ", ".join([*(f'"r"(n[{i}])' for i in range(5)), *(f'"h"(short(n[{i}]))' for i in (5, 6, 7))])
    cases = "".join(
        f'if (form == {number}) asm volatile("{text};" :: "r"(shared(tile) + at), "l"(&map), '
        f'"r"(shared(&barrier)), {operands} : "memory");\n'
        for number, text in enumerate(FORMS.values())
    )
    source = f"""{PRELUDE}
    __global__ void copy(Map map, int form, const int* n, int at, int bytes, unsigned* image) {{
        __shared__ alignas(1024) unsigned tile[{TILE_BYTES // 4}];
        __shared__ uint64_t barrier;
        for (int i = threadIdx.x; i < {TILE_BYTES // 4}; i += 32) tile[i] = image[i];
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        if (threadIdx.x == 5) {{
            expect(barrier, bytes);
            {cases}
            drain();
            wait(barrier);
        }}
        __syncthreads();
        for (int i = threadIdx.x; i < {TILE_BYTES // 4}; i += 32) image[i] = tile[i];
    }}"""
    return cuore.compile(source, arch="sm_90a")


def view_of(array):
    return StridedMemoryView.from_dlpack(array, -1)


def run(form, descriptor, start, *, offsets=(), image=None, at=0, loaded_bytes=0):
    """Returns the bytes of shared memory afterwards. `start` and `offsets` are in NumPy's order."""
    numbers = np.zeros(8, "i4")
    numbers[: len(start)], numbers[5 : 5 + len(offsets)] = start[::-1], offsets[::-1]
    image = np.full(TILE_BYTES, UNTOUCHED, "u1") if image is None else image.copy()
    number = list(FORMS).index((form, len(start)))
    module().copy[1, 32](descriptor, number, numbers, at, loaded_bytes, image.view("u4"))
    return image


def random(shape, dtype, seed=0):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, size, "u1").view(dtype).reshape(shape)


def tiled_indices(start, box, steps=None):
    """The index of each element of a box, as rows by elements by dimensions."""
    sides = (range(a, a + n, step) for a, n, step in zip(start, box, steps or [1] * len(box), strict=True))
    return np.array(list(itertools.product(*sides))).reshape(-1, box[-1], len(box))


def im2col_indices(shape, start, lower, upper, channels, pixels, steps, offsets):
    base, rows = list(start[:-1]), []
    for _ in range(pixels):
        pixel = np.add(base, [0, *offsets])
        rows.append([[*pixel, start[-1] + channel] for channel in range(channels)])
        for axis in reversed(range(len(base))):
            base[axis] += steps[axis]
            if axis == 0 or base[axis] < shape[axis] + upper[axis - 1]:
                break
            base[axis] = lower[axis - 1]
    return np.array(rows)


def is_inside(tensor, indices):
    return ((indices >= 0) & (indices < tensor.shape)).all(axis=-1)


def places(indices, itemsize, swizzle=0, at=0):
    """Where each byte of a box lies in shared memory."""
    rows, width = indices.shape[:2]
    pitch = 16 << swizzle if swizzle else width * itemsize
    addresses = at + pitch * np.arange(rows)[:, None] + np.arange(width * itemsize)
    return addresses ^ (addresses >> 7) % (1 << swizzle) << 4


def loaded(tensor, indices, swizzle=0, at=0, fill=0):
    inside, box = is_inside(tensor, indices), np.full(indices.shape[:2], fill, tensor.dtype)
    box[inside] = tensor[tuple(indices[inside].T)]
    image = np.full(TILE_BYTES, UNTOUCHED, "u1")
    image[places(indices, tensor.itemsize, swizzle, at)] = box.view("u1")
    return image


def stored(tensor, indices, image, swizzle=0, combine=lambda _, new: new):
    box = np.ascontiguousarray(image[places(indices, tensor.itemsize, swizzle)]).view(tensor.dtype)
    inside, result = is_inside(tensor, indices), tensor.copy()
    where = tuple(indices[inside].T)
    result[where] = combine(tensor[where], box[inside])
    return result
