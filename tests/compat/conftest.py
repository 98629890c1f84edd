"""These tests speak only cuda.core's API, so that they can be held against the real one too.

`pytest tests/compat` runs them on cuore through its compatibility layer, on each backend present.
`pytest tests/compat --cuda-core=real` runs them on the cuda.core that is installed, which needs a GPU.
"""

import ctypes
import functools
import importlib
from contextlib import nullcontext

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_header_directory as find_headers


def pytest_addoption(parser):
    parser.addoption("--cuda-core", choices=("cuore", "real"), default="cuore", help="what cuda.core means")


def pytest_ignore_collect(collection_path, config):
    is_about_cuore = collection_path.name in ("test_surface.py", "test_experimental.py")
    return (is_about_cuore and config.getoption("--cuda-core", "cuore") == "real") or None


@pytest.fixture
def is_real(request):
    return request.config.getoption("--cuda-core", "cuore") == "real"


@pytest.fixture
def redirected(request, backend, is_real):
    if is_real:
        if backend != "gpu":
            pytest.skip("cuda.core needs a GPU")
        redirection = nullcontext()
    else:
        import cuore.compat

        request.getfixturevalue("device")
        redirection = cuore.compat.Redirection()
    with redirection:
        yield


def api(name, *submodules):
    module = pytest.importorskip(name)
    if not hasattr(module, "Device"):
        pytest.skip(f"the installed cuda.core keeps its API elsewhere than {name}")
    for submodule in submodules:
        importlib.import_module(f"{name}.{submodule}")
    return module


@pytest.fixture
def core(redirected):
    """cuda.core 1.x."""
    return api("cuda.core", "graph", "system", "typing", "utils")


@pytest.fixture
def old(redirected):
    """cuda.core 0.3."""
    return api("cuda.core.experimental", "utils")


class Bench:
    """A current device and a stream, with the chores of compiling and of moving integers about."""

    def __init__(self, api):
        self.api = api
        self.device = api.Device()
        self.device.set_current()
        self.stream = self.device.create_stream()
        self.arch = "sm_{}{}".format(*self.device.compute_capability)

    def compile(self, source, target="cubin", name_expressions=(), **options):
        options = self.api.ProgramOptions(arch=self.arch, **options)
        program = self.api.Program(source, "c++", options)
        return program.compile(target, name_expressions=name_expressions)

    def kernel(self, parameters, body, prelude="", **options):
        if "#include" in prelude:
            options["include_path"] = [path for name in ("cudart", "cccl") if (path := find_headers(name))]
        source = f'{prelude}\nextern "C" __global__ void k({parameters}) {{ {body} }}'
        return self.compile(source, **options).get_kernel("k")

    @functools.cached_property
    def add(self):
        """`add(int* p, int n)` adds n to one element for each thread."""
        return self.kernel("int* p, int n", "p[blockIdx.x * blockDim.x + threadIdx.x] += n;")

    def launch(self, kernel, *arguments, on=None, grid=1, block=1, **config):
        config = self.api.LaunchConfig(grid=grid, block=block, **config)
        self.api.launch(on or self.stream, config, kernel, *arguments)

    def pinned(self, values, dtype=np.int32):
        """A pinned buffer holding `values`, and an array that views it."""
        values = np.asarray(values, dtype)
        buffer = self.api.LegacyPinnedMemoryResource().allocate(values.nbytes)
        array = self.array_at(buffer, dtype)
        array[:] = values
        return buffer, array

    @staticmethod
    def array_at(buffer, dtype=np.int32):
        memory = (ctypes.c_byte * buffer.size).from_address(int(buffer.handle))
        memory.buffer = buffer
        return np.frombuffer(memory, dtype)

    def upload(self, values, dtype=np.int32):
        source, _ = self.pinned(values, dtype)
        buffer = self.device.allocate(source.size, stream=self.stream)
        buffer.copy_from(source, stream=self.stream)
        self.stream.sync()
        return buffer

    def download(self, buffer, dtype=np.int32):
        target, array = self.pinned(np.zeros(buffer.size // np.dtype(dtype).itemsize), dtype)
        buffer.copy_to(target, stream=self.stream)
        self.stream.sync()
        return array.tolist()


@pytest.fixture
def bench(core):
    made = Bench(core)
    yield made
    made.device.sync()


@pytest.fixture
def old_bench(old):
    made = Bench(old)
    yield made
    made.device.sync()
