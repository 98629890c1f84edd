"""Compare the CPU device with the machine's limits: BLAS, memory bandwidth, its cores, and doing nothing."""

import argparse
import os
import resource
import statistics
import time
from pathlib import Path

os.environ.update(CUORE_BACKEND="cpu", OPENBLAS_NUM_THREADS="1")

import cases
import numpy as np
from peers import with_cuore, with_gcc
from timing import best_times, is_right

import cuore

STREAM_ELEMENTS = 64_000_000


def use_threads(count):
    """Starts the device afresh, as the number is read when it opens."""
    os.environ["CUORE_CPU_THREADS"] = str(count)
    cuore.deinit()
    cuore.init()


def checked(case, run=with_cuore):
    function = run(case)
    if not is_right(case, function):
        raise SystemExit(f"wrong results on {case.name}")
    return function


def against_blas():
    tilings = ("sgemm16", 16, 16), ("sgemm32", 32, 32), ("sgemm_tiled", 64, 16)
    runs = {name: checked(case := cases.sgemm(name, 448, tile, block)) for name, tile, block in tilings}
    a, b, c = (matrix.reshape(448, 448) for matrix in case.arguments[1:])
    times = best_times(runs | {"OpenBLAS": lambda: np.matmul(a, b, out=c)})
    for name, seconds in times.items():
        print(
            f"{name}: {case.flops / seconds / 1e9:.0f} GFLOP/s, {times['OpenBLAS'] / seconds:.0%} of OpenBLAS"
        )


def against_bandwidth():
    """The C loop moves the same bytes, on arrays far larger than any cache."""
    case = cases.saxpy(n=STREAM_ELEMENTS)
    runs = {"C loop": checked(case, with_gcc), "a thread an element": checked(case)}
    for name in ("grid_stride", "grid_stride_unrolled"):
        for blocks in (case.grid[0], 1024, 32):
            runs[f"{name}, {blocks} blocks"] = checked(case._replace(name=name, grid=(blocks, 1)))
    times = best_times(runs, 3)
    for name, seconds in times.items():
        print(
            f"{name}: {12 * STREAM_ELEMENTS / seconds / 1e9:.1f} GB/s, "
            f"{times['C loop'] / seconds:.0%} of the C loop, "
            f"{seconds / times['a thread an element']:.2f} times a thread an element's time"
        )


def physical_cores():
    """Two hardware threads of one core share its vector units, which is all that these kernels use."""
    folders = (Path(f"/sys/devices/system/cpu/cpu{number}/topology") for number in os.sched_getaffinity(0))
    try:
        return len({(folder / "thread_siblings_list").read_text() for folder in folders})
    except OSError:
        return "an unknown number of"


def scaling():
    cores = len(os.sched_getaffinity(0))
    heavy = cases.mandel(1500), cases.nbody(8192), cases.sgemm("sgemm32", 1024, 32, 32)
    best = {}
    for _ in range(3):
        for threads in (1, cores):
            use_threads(threads)
            for name, seconds in best_times({case.name: checked(case) for case in heavy}, 2).items():
                best[name, threads] = min(seconds, best.get((name, threads), seconds))
    for case in heavy:
        efficiency = best[case.name, 1] / best[case.name, cores] / cores
        print(f"{case.name}: {efficiency:.0%} efficiency on {cores} threads of {physical_cores()} cores")


def doing_nothing():
    launch, device = cuore.compile("__global__ void nothing() {}").nothing, cuore.Device()
    batches = []
    for _ in range(50):
        start = time.perf_counter()
        for _ in range(200):
            launch[1, 32]()
            device.sync()
        batches.append((time.perf_counter() - start) / 200)
    print(f"a tiny launch and sync: {statistics.median(batches) * 1e6:.1f} us")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    launch[10_000_000, 32]()
    device.sync()
    print(
        f"ten million blocks: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before} KiB more memory"
    )
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(1)
    print(f"an idle second: {(time.process_time() - start) * 1e3:.2f} ms of CPU time")


def main():
    parts = {"idle": doing_nothing, "scaling": scaling, "blas": against_blas, "bandwidth": against_bandwidth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    cuore.init()
    for name in parser.parse_args().parts:
        use_threads(len(os.sched_getaffinity(0)) if name == "idle" else 1)
        parts[name]()


if __name__ == "__main__":
    main()
