"""What the CPU device says and refuses with the checker off too: a GPU's registers, and a fault's line."""

import numpy as np
import pytest

import cuore

MANY_REGISTERS = """
template <int Bound> __global__ void __launch_bounds__(Bound) mix(double* x, int rounds) {
    double r[60];
    #pragma unroll
    for (int i = 0; i < 60; ++i) r[i] = x[i];
    for (int n = 0; n < rounds; ++n) {
        #pragma unroll
        for (int i = 0; i < 60; ++i) r[i] = r[i] * r[(i + 7) % 60] + r[(i + 31) % 60];
    }
    #pragma unroll
    for (int i = 0; i < 60; ++i) x[60 + threadIdx.x * 60 + i] = r[i];
}"""
FAULTY = """\
__global__ void store(int* null, int* out) {
    *null = *out;
}
__global__ void stop(int* null, int* out) {
    if (!null) __trap();
}
__global__ void load(int* null, int* out) {
    *out = *null;
}
__global__ void overrun(int* null, int* out) { out[1] = 1; }
"""


@pytest.fixture(scope="module")
def unbounded():
    return cuore.compile(MANY_REGISTERS.replace("__launch_bounds__(Bound) ", ""))["mix<0>"]


def test_registers_limit_the_block_and_the_occupancy(device, unbounded):
    attributes = unbounded.attributes
    warps = 4 * (16384 // (-(-attributes.num_regs // 8) * 256))
    assert 120 < attributes.num_regs <= 255
    assert attributes.max_threads_per_block == 32 * warps
    assert unbounded.occupancy.max_active_blocks_per_multiprocessor(128, 0) == warps // 4
    with pytest.raises(cuore.InvalidValueError, match="1024"):
        unbounded[1, 1024](np.zeros(60 * 1025), 2)


def test_launch_bounds_make_the_assembler_spill_instead(device):
    attributes = cuore.compile(MANY_REGISTERS)["mix<1024>"].attributes
    assert (attributes.num_regs, attributes.max_threads_per_block) == (64, 1024)
    assert attributes.local_size_bytes > 0


def test_the_checker_reports_a_block_that_cannot_fit(cpu, unbounded):
    with pytest.raises(cuore.KernelCheckError, match="registers") as caught, cuore.check():
        unbounded[1, 1024](np.zeros(60 * 1025), 2)
    assert [each.kind for each in caught.value.findings] == ["limit"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("José 名") / "faulty.cu").write_text(FAULTY)
    return path


@pytest.mark.parametrize(("name", "line"), [("store", 2), ("stop", 5), ("load", 8)])
def test_a_fault_names_its_line(cpu, path, name, line):
    with pytest.raises(cuore.KernelFaultError) as caught:
        cuore.compile(path)[name][1, 1](None, np.zeros(1, "i4"))
    cpu.reset()
    assert f"{path}:{line}" in str(caught.value)


def test_a_finding_quotes_its_line_under_any_path(cpu, path):
    with pytest.raises(cuore.KernelCheckError, match=r"out\[1\] = 1") as caught, cuore.check():
        cuore.compile(path).overrun[1, 1](None, np.zeros(1, "i4"))
    assert caught.value.findings[0].file == str(path)
