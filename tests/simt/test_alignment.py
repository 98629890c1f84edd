"""A declared alignment holds for the address that a kernel sees, in every state space."""

import contextlib

import numpy as np
import pytest

import cuore

SOURCE = """
__device__ char pad;
__device__ __align__(ALIGN) char first[8], second[8];
__constant__ char constant_pad;
__constant__ __align__(ALIGN) char table[8];
using Address = unsigned long long;
struct __align__(64) Wide { char bytes[64]; };

// The compiler would fold `address % ALIGN` to zero, so the addresses themselves are stored.
__global__ void module_variables(Address* out) {
    out[0] = Address(first); out[1] = Address(second); out[2] = Address(table);
}
__global__ void shared(Address* out) {
    __shared__ char before[3];
    __shared__ __align__(ALIGN) char fixed[8];
    extern __shared__ __align__(ALIGN) char dynamic[];
    ((volatile char*)before)[blockIdx.x % 3] = 0;
    out += 3 * blockIdx.x;
    out[0] = Address(fixed); out[1] = Address(dynamic); out[2] = Address(before[blockIdx.x % 3] + fixed);
}
__device__ __noinline__ void nested(Address* out, int depth) {
    __align__(ALIGN) char inner[8];
    *out = Address(inner);
    if (depth) nested(out + 1, depth - 1);
}
__global__ void local(Address* out, int depth) {
    __align__(ALIGN) char own[8];
    out += 3 * (blockIdx.x * blockDim.x + threadIdx.x);
    out[0] = Address(own);
    if (depth) nested(out + 1, depth);
}
__global__ void allocated(Address* out, unsigned long long size) {
    void* start;
    asm volatile("alloca.u64 %0, %1, 256; cvta.local.u64 %0, %0;" : "=l"(start) : "l"(size));
    out[threadIdx.x] = Address(start);
}
__global__ void parameter(Address* out, const __grid_constant__ Wide wide) { *out = Address(&wide); }
"""


def build(alignment):
    source = SOURCE.replace("__shared__ __align__(ALIGN)", f"__shared__ __align__({min(alignment, 1024)})")
    return cuore.compile(source.replace("ALIGN", str(alignment)))


def assert_aligned(launch, count, alignment, *arguments):
    addresses = np.zeros(count, "u8")
    launch(addresses, *arguments)
    assert addresses.all()
    assert not (addresses % alignment).any()


@pytest.mark.parametrize("alignment", [256, 8192])
def test_module_variables(cpu, alignment):
    assert_aligned(build(alignment).module_variables[1, 1], 3, alignment)


def test_a_gpu_aligns_module_variables_or_refuses_them(gpu):
    assert_aligned(build(256).module_variables[1, 1], 3, 256)
    with contextlib.suppress(cuore.InvalidValueError):  # Chance may align them all.
        assert_aligned(build(1024).module_variables[1, 1], 3, 1024)


@pytest.mark.parametrize("alignment", [256, 8192])
def test_shared_and_local_memory(cpu, alignment):
    module = build(alignment)
    assert_aligned(module.shared[4, 1, None, 8], 12, min(alignment, 1024))
    assert_aligned(module.local[2, 40], 240, alignment, 1)


def test_alloca_and_parameters(cpu):
    module = build(256)
    assert_aligned(module.allocated[1, 40], 40, 256, 24)
    wide = np.zeros((), module.dtype("Wide"))[()]
    assert_aligned(module.parameter[1, 1], 1, 64, wide)
    with cuore.check():
        assert_aligned(module.parameter[1, 1], 1, 64, wide)


def test_an_alignment_beyond_the_space_is_refused(cpu):
    text = """.version 8.0 .target sm_90 .address_size 64
        .entry k() { .local .align 1048576 .b8 x[8]; .reg .b64 a; mov.u64 a, x; st.local.u64 [x], a; }"""
    with pytest.raises(cuore.InvalidValueError, match="local memory"):
        cuore.compile(text).k[1, 1]()


@pytest.mark.parametrize(
    "array", ["__shared__ __align__(2048) int s[8]", "extern __shared__ __align__(2048) int s[]"]
)
def test_a_shared_alignment_that_a_gpu_would_ignore_is_refused(device, array):
    with pytest.raises(cuore.InvalidValueError, match="alignment of 2048"):
        cuore.compile(f"__global__ void k(int** out) {{ {array}; *out = s; }}").k[1, 1](None)
