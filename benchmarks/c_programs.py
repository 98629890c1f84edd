"""Whole CUDA programs on the CPU device: their start, their launches and their kernels, beside Python's.

Each figure is the best of several runs. It needs nvcc. Exits 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["CUORE_BACKEND"] = "cpu"

import cuore

PROGRAMS = Path(__file__).with_name("programs")
VECTOR_ADD = PROGRAMS / "vector_add.cu"


def run(*words, **variables):
    """The seconds that a `cuore` command took, and its output."""
    command, start = [sys.executable, "-m", "cuore", *map(str, words)], time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - start, done.stdout


def through_python(count, launches):
    """The microseconds of vector_add.cu's `best_microseconds`."""
    device, best = cuore.Device(), float("inf")
    add = cuore.compile(VECTOR_ADD.read_text().partition("// Host code")[0].partition("<vector>")[2]).add
    x, y = device.allocate(4 * count), device.allocate(4 * count)
    for buffer in (x, y):
        buffer.fill(0, stream=device.default_stream)
    for _ in range(15):
        start = time.perf_counter()
        for _ in range(launches):
            add[(count + 255) // 256, 256](x, y, count)
        device.sync()
        best = min(best, (time.perf_counter() - start) / launches)
    return best * 1e6


def report(row, value, target, detail=""):
    print(
        f"{row:44}{value:6.2f}  target {target} {'MISSED' if value > target else 'met'}  {detail}", flush=True
    )
    return value > target


def main():
    print(cuore.Device().name)
    missed = report(
        "warm vector add, start to exit (s)", min(run("run", VECTOR_ADD)[0] for _ in range(8)), 0.3
    )
    rounds = [
        (
            *map(float, run("run", VECTOR_ADD, "time")[1].split()),
            through_python(1, 2000),
            through_python(1 << 22, 10),
        )
        for _ in range(3)
    ]
    launch, kernel, own_launch, own_kernel = map(min, zip(*rounds, strict=True))
    missed |= report("a <<<>>> launch, over Python's", launch / own_launch, 3, f"{launch:.2f} us")
    missed |= report("a kernel, over the same from Python", kernel / own_kernel, 1.1, f"{kernel:.0f} us")
    with tempfile.TemporaryDirectory() as folder:
        built, _ = run(
            "nvcc", "-arch=compute_90", PROGRAMS / "thrust_algorithms.cu", "-o", f"{folder}/thrust"
        )
        cold = min(run("run", f"{folder}/thrust", CUORE_CACHE_MAX_MB="0")[0] for _ in range(2))
    missed |= report("Thrust's algorithms, with no cache (s)", cold, 8, f"after {built:.0f} s in nvcc")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
