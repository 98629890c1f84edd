"""Time the benchmark kernels with and without the checker, and measure its shadow memory."""

import argparse
import os
import time
from itertools import product

os.environ.update(CUORE_BACKEND="cpu", OPENBLAS_NUM_THREADS="1")
os.environ.setdefault("CUORE_CPU_THREADS", "1")

import numpy as np
from cases import CASES
from peers import with_cuore
from timing import geometric_mean, is_right

import cuore
from cuore import _native

# Each thread has the element at its own number times `step`.
PATTERNS = """
#define AT(flip) data[((blockIdx.x * blockDim.x + threadIdx.x) ^ flip) * step % (gridDim.x * blockDim.x)]
template <class T> __global__ void update(T* data, unsigned step) { AT(0) += 1; }
template <class T> __global__ void exchange(T* data, unsigned step) {
  T sum = AT(0) + AT(32) + AT(64);
  __syncthreads();
  AT(0) = sum;
}"""
STEPS = {"in order": 1, "scattered": 40_503}
ELEMENTS = {"char": "i1", "short": "i2", "int": "i4"}


def seconds(run, clock):
    start = clock()
    run()
    return clock() - start


def measure(case, rounds, clock):
    """Each checked run starts with no shadow, so it pays for making it."""
    run, plain, checked = with_cuore(case), [], []
    with cuore.check():
        if not is_right(case, run):
            raise SystemExit(f"{case.name} is wrong under the checker")
    for _ in range(rounds):
        plain += (seconds(run, clock) for _ in range(4))
        with cuore.check():
            checked.append(seconds(run, clock))
            shadow = _native.shadow_bytes()
    touched = sum(each.nbytes for each in case.arguments if isinstance(each, np.ndarray))
    return min(plain), min(checked), shadow / touched


def print_shadows():
    """In `exchange`, three warps read each element before one writes it, which takes the most shadow."""
    module = cuore.compile(PATTERNS)
    print(f"{'shadow of':24}" + "".join(f"{element:>7}" for element in ELEMENTS))
    for kernel, (order, step) in product(("update", "exchange"), STEPS.items()):
        ratios = []
        for element, dtype in ELEMENTS.items():
            data = np.zeros(1 << 20, dtype)
            with cuore.check():
                module[f"{kernel}<{element}>"][data.size // 256, 256](data, step)
                ratios.append(_native.shadow_bytes() / data.nbytes)
        print(f"{f'{kernel}, {order}':24}" + "".join(f"{ratio:7.1f}" for ratio in ratios))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(CASES), help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--wall", action="store_true", help="measure elapsed time, not processor time")
    options = parser.parse_args()
    clock, slowdowns, shadows = time.perf_counter if options.wall else time.process_time, [], []
    print(f"{'kernel':12}{'plain ms':>10}{'checked ms':>12}{'slowdown':>10}{'shadow':>8}")
    for name in options.kernels:
        plain, checked, shadow = measure(CASES[name](), options.rounds, clock)
        slowdowns.append(checked / plain)
        shadows.append(shadow)
        print(
            f"{name:12}{plain * 1e3:10.2f}{checked * 1e3:12.2f}{slowdowns[-1]:10.1f}{shadow:8.1f}", flush=True
        )
    print(f"geometric mean: {geometric_mean(slowdowns):.1f} times slower; at worst {max(slowdowns):.1f}")
    print(f"shadow: at most {max(shadows):.1f} times the memory touched")
    print_shadows()


if __name__ == "__main__":
    main()
