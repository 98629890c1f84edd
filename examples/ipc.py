"""Two processes take turns on one buffer, with no copy: an event tells each stream when to go on."""

import multiprocessing

import numpy as np

import cuore

N = 1 << 16
SOURCE = """
__global__ void count(int* x) { int i = blockIdx.x * blockDim.x + threadIdx.x; x[i] = i; }
__global__ void triple(int* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 3; }
"""


def worker(buffer: cuore.Buffer, filled: cuore.Event) -> None:
    stream = cuore.Device().create_stream()
    stream.wait(filled)
    cuore.compile(SOURCE).triple[N // 256, 256, stream](buffer)
    stream.sync()
    buffer.close()  # An importer closes a buffer before its exporter does.


if __name__ == "__main__":
    device = cuore.Device()
    stream = device.create_stream()
    pool = cuore.DeviceMemoryResource(device, {"ipc_enabled": True})
    buffer = pool.allocate(4 * N, stream=stream)
    cuore.compile(SOURCE).count[N // 256, 256, stream](buffer)
    filled = stream.record(options={"ipc_enabled": True})

    process = multiprocessing.get_context("spawn").Process(target=worker, args=(buffer, filled), daemon=True)
    process.start()
    process.join(timeout=120)
    assert process.exitcode == 0

    np.testing.assert_array_equal(buffer.copy_to(np.empty(N, np.int32), stream=stream), 3 * np.arange(N))
    print(f"another process tripled {N} values in place")
