"""The ways to run a case: cuore, PoCL and plain C. Each gives a function that runs it to the end."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import cuore

HERE = Path(__file__).parent
# PoCL is held to the best of these for each kernel. cuore keeps IEEE arithmetic throughout.
POCL_OPTIONS = ("", "-DFORCE_UNROLL", "-cl-fast-relaxed-math", "-cl-fast-relaxed-math -DFORCE_UNROLL")


@cache
def _module(file):
    return cuore.compile((HERE / file).read_text())


def with_cuore(case, *, guarded=True):
    """A launch that is given a bare address runs without the store guard."""
    kernel = getattr(_module("block_sort.cu" if case.name == "block_sort" else "kernels.cu"), case.name)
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
def _pocl():
    """A queue and the program built with each set of options, or None where PoCL is missing."""
    try:
        import pyopencl as cl
    except ImportError:
        return None
    try:
        platform = next(p for p in cl.get_platforms() if "Portable" in p.name)
    except (cl.Error, StopIteration):
        return None
    context, source = cl.Context(platform.get_devices()[:1]), (HERE / "kernels.cl").read_text()
    return cl, cl.CommandQueue(context), [cl.Program(context, source).build(o) for o in POCL_OPTIONS]


def with_pocl(case):
    """One function for each set of options. The buffers are the case's own arrays, not copies."""
    if _pocl() is None:
        return []
    cl, queue, programs = _pocl()

    def convert(value):
        if isinstance(value, np.ndarray):
            return cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=value)
        return np.float32(value) if isinstance(value, float) else np.int32(value)

    arguments = list(map(convert, case.arguments))
    size = tuple(blocks * threads for blocks, threads in zip(case.grid, case.block, strict=True))

    def runner(kernel):
        kernel.set_args(*arguments)
        return lambda _=arguments: cl.enqueue_nd_range_kernel(queue, kernel, size, case.block).wait()

    return [runner(cl.Kernel(program, case.name)) for program in programs]
