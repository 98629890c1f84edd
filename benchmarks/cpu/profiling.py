"""Time the benchmark kernels with and without `cuore.profiler.counters`, and see how its memory grows."""

import argparse
import os
import resource
import time
from functools import partial

os.environ.update(CUORE_BACKEND="cpu", OPENBLAS_NUM_THREADS="1")
os.environ.setdefault("CUORE_CPU_THREADS", "1")

from cases import CASES
from peers import with_cuore
from timing import geometric_mean, is_right

import cuore

TINY = "tiny_launches"
# Each thread reads somewhere else in a small table, so hardly any pattern of addresses comes twice.
SCATTER = """__global__ void scatter(const float* table, float* out) {
    unsigned i = (blockIdx.x * blockDim.x + threadIdx.x) * 2654435761u;
    if (table[(i ^ i >> 15) * 2654435761u >> 20] > 0) *out = 1;
}"""


def seconds(run):
    start = time.process_time()
    run()
    return time.process_time() - start


def measure(run, check, rounds):
    """A counted run includes making its report."""
    plain, counted = [], []

    def profile():
        with cuore.profiler.counters() as report:
            run()
        return report.launches

    if not (check(run) and check(profile)):
        raise SystemExit("a result is wrong")
    for _ in range(rounds):
        plain += (seconds(run) for _ in range(3))
        counted.append(seconds(profile))
    return min(plain), min(counted)


def tiny_launches(count=5000):
    kernel = cuore.compile("__global__ void add_one(int* x) { x[threadIdx.x] += 1; }").add_one
    x = cuore.zeros(256, "i4")

    def run():
        for _ in range(count):
            kernel[1, 256](x)
        cuore.Device().sync()

    def adds_up(run):
        before = x.to_numpy()
        run()
        return (x.to_numpy() == before + count).all()

    return run, adds_up


def contenders(name):
    if name == TINY:
        return tiny_launches()
    case = CASES[name]()
    return with_cuore(case), partial(is_right, case)


def peak_growth():
    """In KiB, from a grid of 2**10 blocks to one of 2**17."""
    kernel, table, peaks = cuore.compile(SCATTER).scatter, cuore.zeros(4096, "f4"), []
    for blocks in (1 << 10, 1 << 17):
        with cuore.profiler.counters() as report:
            kernel[blocks, 256](table, table)
        assert report.launches[0].counters["global_load_requests"] == 8 * blocks
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return peaks[1] - peaks[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=[*CASES, TINY], help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    options, slowdowns = parser.parse_args(), []
    print(f"peak memory grows by {peak_growth()} KiB when the grid grows 128 times")
    print(f"{'kernel':16}{'plain ms':>10}{'counted ms':>12}{'slowdown':>10}")
    for name in options.kernels:
        plain, counted = measure(*contenders(name), options.rounds)
        slowdowns.append(counted / plain)
        print(f"{name:16}{plain * 1e3:10.2f}{counted * 1e3:12.2f}{slowdowns[-1]:10.1f}", flush=True)
    print(f"{geometric_mean(slowdowns):.1f} times slower in the geometric mean, at most {max(slowdowns):.1f}")


if __name__ == "__main__":
    main()
