"""Host time of the calls that programs make most, beside the bare driver's and other libraries' in one run.

The kernel is empty and takes three pointers and two scalars. Each figure is the median of 60 batches of 200
calls, with the contenders' batches interleaved. A peer that is missing or fails is left out; without a GPU
only cuore's CPU device is timed. Exits 1 if a target is missed.
"""

import ctypes
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

os.environ["CUORE_CPU_TIER"] = "optimized"

import numpy as np

import cuore

SOURCE = 'extern "C" __global__ void empty(const float* a, const float* b, float* c, float scale, int n) {}'
BATCHES, CALLS = 60, 200
GRAPH_KERNELS = 100

LAUNCH = "launch with Buffers"
SUBSCRIPT = "kernel[grid, block] with Buffers"
OVER = "kernel.over(n) with Buffers"
TENSORS = "kernel[grid, block] with tensors"
CUPY_ARRAYS = "kernel[grid, block] with CuPy's"
ROUND_TRIP = "launch and sync"
ALLOCATE = "allocate and free 1 MiB"
RECORD = "stream.record()"
DEVICE = "Device()"
TENSOR_VIEW = "view of a PyTorch tensor"
ARRAY_VIEW = "view of a NumPy array"
REPLAY = "captured graph, per kernel"

# The most microseconds allowed, given the bare driver's.
GPU_TARGETS = {
    LAUNCH: lambda bare: bare + 0.25,
    TENSORS: lambda bare: bare + 0.8,
    ALLOCATE: lambda bare: 0.5,
    RECORD: lambda bare: 0.6,
    DEVICE: lambda bare: 0.1,
    TENSOR_VIEW: lambda bare: 0.3,
    ARRAY_VIEW: lambda bare: 0.3,
    REPLAY: lambda bare: bare * 1.05,
}
CPU_TARGETS = {ROUND_TRIP: lambda bare: 10.0, DEVICE: lambda bare: 0.1}


def is_installed(name):
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def batches(statements, names):
    """For each row, a function that runs one batch and returns its seconds."""

    def batch(row, statement):
        timer = timeit.Timer(statement, globals=names)
        return lambda: timer.timeit(1 if row == REPLAY else CALLS)

    return {row: batch(row, statement) for row, statement in statements.items()}


def tensors():
    import torch

    return [torch.zeros(256, device="cuda" if cuore.backend() == "gpu" else "cpu") for _ in range(3)]


def cupy_arrays():
    import cupy

    return [cupy.zeros(256, "f4") for _ in range(3)]


def object_model(api):
    """cuore or cuda.core, running the same statements."""
    device = api.Device()
    device.set_current()
    stream = device.create_stream()
    options = api.ProgramOptions(arch=f"sm_{device.arch}")
    kernel = api.Program(SOURCE, "c++", options).compile("cubin").get_kernel("empty")
    a, b, c = (device.allocate(1024, stream=stream) for _ in range(3))
    config, scale, n = api.LaunchConfig(grid=1, block=32), np.float32(2), np.int32(256)
    builder = device.create_graph_builder().begin_building()
    for _ in range(GRAPH_KERNELS):
        api.launch(builder, config, kernel, a, b, c, scale, n)
    graph = builder.end_building().complete()
    view = importlib.import_module(f"{api.__name__}.utils").StridedMemoryView.from_any_interface
    names = locals() | {"launch": api.launch, "Device": api.Device, "array": np.zeros(256, "f4")}
    launch = "launch(stream, config, kernel, a, b, c, scale, n)"
    statements = {
        LAUNCH: launch,
        ROUND_TRIP: f"{launch}; stream.sync()",
        ALLOCATE: "device.allocate(1 << 20, stream=stream).close()",
        RECORD: "stream.record()",
        DEVICE: "Device()",
        ARRAY_VIEW: "view(array, -1)",
        REPLAY: "graph.launch(stream); " * (CALLS // GRAPH_KERNELS) + "stream.sync()",
    }
    if api is cuore:
        statements[SUBSCRIPT] = "kernel[1, 32, stream](a, b, c, 2.0, 256)"
        statements[OVER] = "kernel.over(32, stream)(a, b, c, 2.0, 256)"
    if is_installed("torch"):
        names |= zip("xyz", tensors(), strict=True)
        statements[TENSOR_VIEW] = "view(x, -1)"
        if api is cuore:
            statements[TENSORS] = "kernel[1, 32](x, y, z, 2.0, 256)"
    if api is cuore and cuore.backend() == "gpu" and is_installed("cupy"):
        names |= zip("uvw", cupy_arrays(), strict=True)
        statements[CUPY_ARRAYS] = "kernel[1, 32](u, v, w, 2.0, 256)"
    return batches(statements, names)


def bare_driver():
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("bare_driver.c"), Path(folder, "bare_driver.so")
        subprocess.run(
            [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", built], check=True
        )
        library = ctypes.CDLL(str(built))
    kernel = cuore.compile(SOURCE).empty

    def call(name, *arguments):
        if status := getattr(library, name)(*arguments):
            raise RuntimeError(f"{name} of {kernel.name} failed with CUDA error {status}")

    def batch(name, count=CALLS):
        return lambda: timeit.timeit(lambda: call(name, count), number=1)

    call("prepare", ctypes.c_void_p(kernel.handle), GRAPH_KERNELS)
    return dict.fromkeys((LAUNCH, SUBSCRIPT, OVER, TENSORS, CUPY_ARRAYS), batch("launch")) | {
        ROUND_TRIP: batch("launch_and_sync"),
        ALLOCATE: batch("allocate_and_free"),
        RECORD: batch("record"),
        REPLAY: batch("replay", CALLS // GRAPH_KERNELS),
    }


def cupy_calls():
    import cupy

    kernel, stream = cupy.RawKernel(SOURCE, "empty"), cupy.cuda.Stream(non_blocking=True)
    arguments = (*cupy_arrays(), np.float32(2), np.int32(256))
    statements = {
        LAUNCH: "kernel((1,), (32,), arguments, stream=stream)",
        CUPY_ARRAYS: "kernel((1,), (32,), arguments)",
        ALLOCATE: "alloc(1 << 20)",
        RECORD: "stream.record()",
    }
    return batches(statements, {"alloc": cupy.cuda.alloc, "kernel": kernel, "stream": stream} | locals())


def triton_calls():
    import triton

    @triton.jit
    def empty(a, b, c, scale, n):
        pass

    x, y, z = tensors()
    return batches({TENSORS: "empty[(1,)](x, y, z, 2.0, 256, num_warps=1)"}, locals())


def torch_calls():
    import torch

    return batches({TENSORS: "add(x, y, out=z)"}, dict(zip("xyz", tensors(), strict=True), add=torch.add))


@contextmanager
def left_out_on_failure(peer):
    try:
        yield
    except Exception as error:  # noqa: BLE001 - peers fail in their own ways
        print(f"{peer} is left out: {error!r}", flush=True)


def contenders():
    found = {"cuore": object_model(cuore)}
    if cuore.backend() == "gpu":
        found["C"] = bare_driver()
        for name, needs, prepare in (
            ("cuda.core", ["cuda.core"], lambda: object_model(importlib.import_module("cuda.core"))),
            ("CuPy", ["cupy"], cupy_calls),
            ("Triton", ["triton", "torch"], triton_calls),
            ("torch.add", ["torch"], torch_calls),
        ):
            if all(map(is_installed, needs)):
                found[name] = {}
                with left_out_on_failure(name):
                    for row, batch in prepare().items():
                        with left_out_on_failure(f"{name}'s {row}"):
                            batch()
                            found[name][row] = batch
    return found


def measure(rivals):
    """Each rival's median microseconds a call."""
    device, times = cuore.Device(), defaultdict(list)
    for _ in range(BATCHES + 1):
        for name, batch in rivals.items():
            times[name].append(batch() / CALLS * 1e6)
            device.sync()
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def main():
    found = contenders()
    targets = GPU_TARGETS if cuore.backend() == "gpu" else CPU_TARGETS
    print(f"{cuore.Device().name}: microseconds a call, and in brackets each peer's time over cuore's")
    missed = False
    for row in found["cuore"]:
        peers = measure({name: rows[row] for name, rows in found.items() if row in rows})
        ours = peers.pop("cuore")
        line = f"{row:34}{ours:6.2f}"
        line += "".join(f"  {name} {time:.2f} ({time / ours:.2f}x)" for name, time in peers.items())
        if row in targets:
            target = targets[row](peers.get("C"))
            line += f"  target {target:.2f} {'MISSED' if ours > target else 'met'}"
            missed |= ours > target
        print(line, flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
