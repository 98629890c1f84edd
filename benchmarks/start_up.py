"""Wall time of a new process: to import each library, and to get a first kernel's result with a warm cache.

Each figure is the median of the runs, interleaved, after one that warms the caches. The argument is their
number. A peer that is not installed, or has no GPU, is left out. Exits 1 if a target is missed.
"""

import statistics
import subprocess
import sys
import time

from launch_overhead import is_installed

import cuore

SOURCE = """source = 'extern "C" __global__ void answer(int* out) { *out = 42; }'\n"""

IMPORTS = {
    "cuore": "import cuore",
    "Python": "pass",
    "cuda.core": "import cuda.core",
    "CuPy": "import cupy",
}
FIRST_RESULTS = {
    "cuore": """
import cuore, numpy as np
out = np.zeros(1, "int32")
cuore.compile(source).answer[1, 1](out)
assert out[0] == 42""",
    "cuore without NumPy": """
import cuore
out = cuore.zeros(1, "int32")
cuore.compile(source).answer[1, 1](out)
assert out.item() == 42""",
    "context alone": """
import ctypes
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0""",
    "cuda.core": """
import cuda.core as core, numpy as np
device = core.Device()
device.set_current()
code = core.Program(source, "c++", core.ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin")
buffer, stream = core.LegacyPinnedMemoryResource().allocate(4), device.create_stream()
core.launch(stream, core.LaunchConfig(grid=1, block=1), code.get_kernel("answer"), buffer)
stream.sync()
assert np.from_dlpack(buffer).view("int32")[0] == 42""",
    "CuPy": """
import cupy
out = cupy.empty(1, "int32")
cupy.RawKernel(source, "answer")((1,), (1,), (out,))
assert out.get()[0] == 42""",
}
PACKAGES = {"cuda.core": "cuda.core", "CuPy": "cupy"}


def measure(programs, runs):
    """Each program's median milliseconds."""
    times = {name: [] for name in programs if name not in PACKAGES or is_installed(PACKAGES[name])}
    for _ in range(runs + 1):
        for name, samples in times.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", SOURCE + programs[name]], check=True)
            samples.append((time.perf_counter() - start) * 1e3)
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def report(row, times, target):
    """Print a row, and return whether it misses its target."""
    ours = times.pop("cuore")
    missed = target is not None and ours > target
    peers = "".join(f"  {name} {time:.0f}" for name, time in times.items())
    verdict = "" if target is None else f"  target {target:.0f} {'MISSED' if missed else 'met'}"
    print(f"{row:34}{ours:6.0f}{peers}{verdict}", flush=True)
    return missed


def main(runs=7):
    print(f"{cuore.Device().name}: milliseconds")
    imports = measure(IMPORTS, runs)
    bare = imports.pop("Python")
    missed = report("import, over bare Python", {name: time - bare for name, time in imports.items()}, 20)
    is_gpu = cuore.backend() == "gpu"
    results = measure({name: each for name, each in FIRST_RESULTS.items() if is_gpu or "cuore" in name}, runs)
    half = results["cuda.core"] / 2 if "cuda.core" in results else None
    return int(report("new process to first result", results, half) or missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
