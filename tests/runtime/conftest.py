"""Kernels and helpers that the runtime's tests share."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cuore
from cuore import host

SOURCE = r"""
struct Padded { char tag; double weight; short count; };
extern "C" {
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
__global__ void set(int* out, int value) { out[threadIdx.x] = value; }
__global__ void address(const void* pointer, unsigned long long* out) { *out = (unsigned long long)pointer; }
__global__ void fields(Padded p, double* out) { out[0] = p.tag; out[1] = p.weight; out[2] = p.count; }
__global__ void two_stores(int* a, int* b) { a[0] = 1; b[1] = 2; }
__global__ void shape(unsigned* out) {
    out[0] = gridDim.x; out[1] = gridDim.y; out[2] = gridDim.z;
    out[3] = blockDim.x; out[4] = blockDim.y; out[5] = blockDim.z;
}
__global__ void last_shared(int* out, int count) {
    __shared__ volatile int fixed[4];
    extern __shared__ volatile int dynamic[];
    fixed[3] = 2; dynamic[count - 1] = 40;
    *out = fixed[3] + dynamic[count - 1];
}
__global__ void __launch_bounds__(64) bounded() {}
// Waits for the host, but for no more than some seconds, so that a failing test cannot hang a device.
__global__ void gate(const volatile int* open) {
    for (long long turn = 0; !*open && turn < 20000000000LL / (1 + 4999 * (open[1] != 0)); ++turn) {}
}
}
"""


@functools.cache
def compile_once(source, backend):
    return cuore.compile(source)


@pytest.fixture
def compiled(request):
    """Gives the test file's SOURCE, compiled for the named backend, which must be the current one."""
    return functools.partial(compile_once, request.module.SOURCE)


@pytest.fixture
def module(device, compiled):
    """The test file's SOURCE, which all its tests share."""
    return compiled(device.backend)


@pytest.fixture
def kernels(device):
    return compile_once(SOURCE, device.backend)


@pytest.fixture
def stream(device):
    with device.create_stream() as created:
        yield created


@pytest.fixture
def read(stream):
    """Copy a Buffer to a NumPy array, after the work of `stream`."""

    def read_buffer(buffer, dtype="int32"):
        host = buffer.copy_to(cuore.LegacyPinnedMemoryResource().allocate(buffer.size), stream=stream)
        stream.sync()
        return np.from_dlpack(host).view(dtype)

    return read_buffer


class Gate:
    """Holds up a stream until `open` is called."""

    def __init__(self, device, kernels):
        self._kernel = kernels.gate
        self._buffer = cuore.LegacyPinnedMemoryResource().allocate(8)
        self._flags = np.from_dlpack(self._buffer).view("int32")
        self._flags[:] = 0, device.backend == "gpu"  # A GPU takes far longer over each look at host memory.

    def hold(self, stream):
        self._kernel[1, 1, stream](self._buffer)

    def open(self):
        self._flags[0] = 1


@pytest.fixture
def gate(device, kernels):
    kernels.set[1, 1](np.zeros(1, "int32"), 0)  # Loading a kernel may wait for the device.
    made = Gate(device, kernels)
    yield made
    made.open()
    device.sync()


@pytest.fixture(scope="session")
def model_driver(tmp_path_factory):
    """The path of model_driver.cpp as a library, which has the real driver's name."""
    if built := os.environ.get("CUORE_TEST_MODEL_DRIVER"):
        return built
    compiler = shutil.which("c++") or pytest.skip("needs a C++ compiler")
    library = tmp_path_factory.mktemp("driver") / host.DRIVER_LIBRARY
    options = ["-static"] if sys.platform == "win32" else ["-fPIC", "-pthread", f"-Wl,-soname,{library.name}"]
    source = Path(__file__).with_name("model_driver.cpp")
    subprocess.run([compiler, "-std=c++20", "-shared", *options, source, "-o", library], check=True)
    return str(library)
