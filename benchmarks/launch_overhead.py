"""Host time of the calls that programs make most, beside cuda.core's in the same run.

The kernel is empty and takes three pointers and two scalars. Each figure is the median of 60 batches of 200
calls, with the libraries' batches interleaved. Exits 1 if `launch` costs more than cuda.core's. Without a
GPU, or without cuda.core, it times cuore alone.
"""

import importlib
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from types import ModuleType

import numpy as np

import cuore

SOURCE = 'extern "C" __global__ void empty(const float* a, const float* b, float* c, float scale, int n) {}'
BATCHES, CALLS = 60, 200

Calls = dict[str, Callable[[], object]]


def prepare(api: ModuleType) -> tuple[Calls, Callable[[], None]]:
    """The calls to time, and the wait that ends a batch."""
    device = api.Device()
    device.set_current()
    stream = device.create_stream()
    options = api.ProgramOptions(arch=f"sm_{device.arch}")
    kernel = api.Program(SOURCE, "c++", options).compile("cubin").get_kernel("empty")
    a, b, c = (device.allocate(1024, stream=stream) for _ in range(3))
    config, scale, n = api.LaunchConfig(grid=1, block=32), np.float32(2), np.int32(256)
    launch, make_device = api.launch, api.Device
    calls: Calls = {
        "launch": lambda: launch(stream, config, kernel, a, b, c, scale, n),
        "launch and sync": lambda: (launch(stream, config, kernel, a, b, c, scale, n), stream.sync()),
        "allocate and free 1 MiB": lambda: device.allocate(1 << 20, stream=stream).close(),
        "stream.record()": stream.record,
        "Device()": make_device,
    }
    if api is cuore:
        calls["kernel[grid, block](...)"] = lambda: kernel[1, 32, stream](a, b, c, 2.0, 256)
    return calls, device.sync


def time_batch(call: Callable[[], object], wait: Callable[[], None]) -> float:
    """Microseconds a call."""
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    elapsed = time.perf_counter() - start
    wait()
    return elapsed / CALLS * 1e6


def main() -> int:
    libraries = {"cuore": prepare(cuore)}
    if cuore.backend() == "gpu" and importlib.util.find_spec("cuda.core"):
        libraries["cuda.core"] = prepare(importlib.import_module("cuda.core"))
    print(cuore.Device().name)
    ratios = {}
    for name in libraries["cuore"][0]:
        rivals = {who: (calls[name], wait) for who, (calls, wait) in libraries.items() if name in calls}
        rounds = [{who: time_batch(*rival) for who, rival in rivals.items()} for _ in range(BATCHES + 1)]
        medians = {who: statistics.median(times[who] for times in rounds[1:]) for who in rivals}
        line = "".join(f"  {who} {median:6.2f} us" for who, median in medians.items())
        if "cuda.core" in medians:
            ratios[name] = medians["cuore"] / medians["cuda.core"]
            line += f"  ratio {ratios[name]:.2f}"
        print(f"{name:26}{line}")
    return int(ratios.get("launch", 0) >= 1)


if __name__ == "__main__":
    sys.exit(main())
