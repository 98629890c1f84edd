"""The ways to run a case: cuore, OpenCL and plain C. Each gives a function that runs it to the end."""

import ctypes
import subprocess
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import cuore

HERE = Path(__file__).parent
# Each is found by these words in its platform's name.
OPENCL_RUNTIMES = {"PoCL": "Portable", "Intel": "Intel"}
# A runtime is held to the best of these for each kernel. cuore keeps IEEE arithmetic throughout.
OPENCL_OPTIONS = ("", "-DFORCE_UNROLL", "-cl-fast-relaxed-math", "-cl-fast-relaxed-math -DFORCE_UNROLL")
_PORTABLE = "everyday.cu"


def _source(file):
    return (HERE / "portable.h").read_text() * (file == _PORTABLE) + (HERE / file).read_text()


@cache
def _module(file):
    return cuore.compile(_source(file))


def with_cuore(case, *, guarded=True):
    """A launch that is given a bare address runs without the store guard."""
    kernel = getattr(_module(case.source), case.name)
    launch, device = kernel[case.grid, case.block], cuore.Device()
    arguments = [a if guarded or not isinstance(a, np.ndarray) else a.ctypes.data for a in case.arguments]

    def run():
        launch(*arguments)
        device.sync()

    return run


@cache
def _c_library():
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/loops.so"
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, HERE / "loops.c", "-o", library, "-lm"], check=True)
        return ctypes.CDLL(library)


def with_gcc(case):
    def convert(value):
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.c_float(value) if isinstance(value, float) else value

    function, arguments = getattr(_c_library(), case.loop or case.name), list(map(convert, case.arguments))
    return lambda: function(*arguments)


@cache
def _context(runtime):
    """None where the runtime is missing."""
    if not find_spec("pyopencl"):
        return None
    import pyopencl as cl

    try:
        platform = next(p for p in cl.get_platforms() if OPENCL_RUNTIMES[runtime] in p.name)
        return cl.Context(platform.get_devices(cl.device_type.CPU)[:1])
    except (cl.Error, StopIteration):
        return None


@cache
def _programs(runtime, file):
    """One for each set of options that can change the code. pyopencl and PoCL keep them on disk."""
    import pyopencl as cl

    source = _source(file)
    options = [each for each in OPENCL_OPTIONS if "FORCE_UNROLL" in source or "FORCE_UNROLL" not in each]
    return [cl.Program(_context(runtime), source).build(each) for each in options]


def with_opencl(case, runtime):
    """One function for each set of options. The buffers are the case's own arrays, not copies."""
    if (context := _context(runtime)) is None:
        return []
    import pyopencl as cl

    def convert(value):
        if isinstance(value, np.ndarray):
            return cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=value)
        return np.float32(value) if isinstance(value, float) else np.int32(value)

    queue, arguments = cl.CommandQueue(context), list(map(convert, case.arguments))
    size = tuple(blocks * threads for blocks, threads in zip(case.grid, case.block, strict=True))

    def runner(kernel):
        kernel.set_args(*arguments)
        return lambda _=arguments: cl.enqueue_nd_range_kernel(queue, kernel, size, case.block).wait()

    programs = _programs(runtime, case.source if case.source == _PORTABLE else "kernels.cl")
    return [runner(cl.Kernel(program, case.name)) for program in programs]
