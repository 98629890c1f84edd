"""Faults that users of similar libraries have met, where no test of a wider subject has the very case."""

import io
import re

import ml_dtypes
import numpy as np
import pytest

import cuore
from cuore import Program, ProgramOptions

SOURCE = """
#include <cuda_bf16.h>
__global__ void reverse(int* x) {
    __shared__ int staged[96];
    staged[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
__global__ void sum_and_vote(const int* x, int* sums, unsigned* votes) {
    const int warp = threadIdx.x / 32, lanes = warp ? 16 : 32;
    const unsigned mask = warp ? 0xffff : ~0u;
    int sum = x[threadIdx.x];
    for (int apart = lanes / 2; apart; apart /= 2) sum += __shfl_xor_sync(mask, sum, apart);
    sums[threadIdx.x] = sum;
    votes[threadIdx.x] = __ballot_sync(mask, x[threadIdx.x] % 3 == 0);
}
__global__ void brains(const __nv_bfloat16* a, const __nv_bfloat16* b, __nv_bfloat16* out, bool* less) {
    const int i = threadIdx.x;
    out[2 * i] = __hadd_rn(a[i], b[i]);
    out[2 * i + 1] = __hmul_rn(a[i], b[i]);
    less[i] = a[i] < b[i];
}
"""


@pytest.fixture
def module(device):
    return cuore.compile(SOURCE)


def test_a_block_has_all_its_threads(module):
    x = np.arange(96, dtype="i4")
    module.reverse[1, 96](x)
    assert x.tolist() == list(range(95, -1, -1))


def test_a_partial_warp_shuffles_and_votes(module):
    x, sums, votes = np.arange(48, dtype="i4"), np.zeros(48, "i4"), np.zeros(48, "u4")
    module.sum_and_vote[1, 48](x, sums, votes)
    for warp in (slice(0, 32), slice(32, 48)):
        assert (sums[warp] == x[warp].sum()).all()
        assert (votes[warp] == sum(1 << lane for lane, value in enumerate(x[warp]) if value % 3 == 0)).all()


def test_bfloat16_is_arithmetic_on_numbers_not_bits(module):
    a, b = np.random.default_rng(0).uniform(-4, 4, (2, 256)).astype(ml_dtypes.bfloat16)
    out, less = np.zeros((256, 2), a.dtype), np.zeros(256, bool)
    module.brains[1, 256](a, b, out, less)
    assert out.tobytes() == np.stack([a + b, a * b], axis=1).tobytes()
    assert (less == (a < b)).all()


def test_an_unsupported_instruction_is_refused_by_name_before_anything_runs(cpu):
    source = '__global__ void k(float* x, int n) { x[0] = 1; asm("multimem.st.f32 [%0], 0.0;" :: "l"(x)); }'
    x = np.zeros(2, "f4")
    with pytest.raises(cuore.UnsupportedError, match="multimem"):
        cuore.compile(source).k[1, 1](x, 0)
    assert not x.any()


def warnings_of(source, **options):
    logs = io.StringIO()
    Program(source, "c++", ProgramOptions(arch="sm_90", **options)).compile("ptx", logs=logs)
    return logs.getvalue()


@pytest.mark.parametrize("count", [0, 1, 2])
def test_each_item_of_a_list_option_takes_effect(count, tmp_path):
    untidy = "__global__ void k() { int unused; int set; set = 1; }"
    numbers, macros = [177, 550], ["A", "B"]
    assert warnings_of(untidy, diag_suppress=numbers[:count]).count("warning #") == 2 - count
    if count:
        with pytest.raises(cuore.CUDAError) as caught:
            warnings_of(untidy, diag_error=numbers[:count])
        assert len(re.findall(r"\): error", str(caught.value))) == count

    expect = "#if defined(A) + defined(B) != %d\n#error wrong\n#endif"
    headers = [tmp_path / f"{macro}.h" for macro in macros]
    for header in headers:
        header.write_text(f"#define {header.stem}\n")
    warnings_of(expect % count, pre_include=headers[:count])
    warnings_of(expect % (2 - count), define_macro=macros, undefine_macro=macros[:count])


@pytest.mark.parametrize("name", ["ftz", "prec_div", "prec_sqrt", "fma"])
def test_a_flag_that_is_false_is_not_dropped(name):
    source = "__global__ void k(float* x) { x[0] = sqrtf(x[1]) / x[2] * x[3] + x[4]; }"
    true, false, unset = (
        Program(source, "c++", ProgramOptions(arch="sm_90", **{name: value})).compile("ptx").code
        for value in (True, False, None)
    )
    assert true != false
    assert unset == (false if name == "ftz" else true)


def test_ptx_newer_than_the_driver_gives_both_versions_and_a_remedy(gpu):
    ptx = b".version 99.9\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n"
    with pytest.raises(cuore.CUDAError) as caught:
        cuore.ObjectCode.from_ptx(ptx).get_kernel("k")[1, 1]()
    version = cuore.driver_version()
    for words in ("99.9", f"{version // 1000}.{version % 1000 // 10}", "cubin"):
        assert words in str(caught.value)


def test_a_thread_makes_objects_on_a_device_that_is_not_its_current_one(run_python):
    program = """
        import threading, cuore
        first, second = cuore.Device.get_all_devices()
        second.set_current()
        first.set_current()
        def make():
            made = second.create_stream(), second.create_event()
            print([thing.device.device_id for thing in made], cuore.Device().device_id)
        threading.Thread(target=make).start()
        """
    assert run_python(program, CUORE_BACKEND="cpu", CUORE_CPU_DEVICES="2") == "[1, 1] 0\n"
