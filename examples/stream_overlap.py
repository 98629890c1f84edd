"""Overlap copies with kernels, by dealing chunks to several streams. Give a path to write a trace there."""

import sys
from contextlib import nullcontext

import numpy as np

import cuore

CHUNKS, LENGTH, STEPS = 8, 1 << 18, 64
collatz = cuore.compile("""
__global__ void collatz(unsigned* x, int n, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned value = x[i];
    while (steps--) value = value % 2 ? 3 * value + 1 : value / 2;
    x[i] = value;
}
""").collatz

device = cuore.Device()
# Only copies of pinned memory run beside the host.
hosts = [cuore.LegacyPinnedMemoryResource().allocate(4 * LENGTH) for _ in range(CHUNKS)]
arrays = [np.from_dlpack(host).view(np.uint32) for host in hosts]
inputs = np.arange(CHUNKS * LENGTH, dtype=np.uint32).reshape(CHUNKS, LENGTH)


def process(streams):
    for array, values in zip(arrays, inputs, strict=True):
        array[:] = values
    start = cuore.profiler.now_ns()
    for number, host in enumerate(hosts):
        stream = streams[number % len(streams)]
        with device.allocate(host.size, stream=stream) as chunk:
            chunk.copy_from(host, stream=stream)
            collatz[LENGTH // 256, 256, stream](chunk, LENGTH, STEPS)
            chunk.copy_to(host, stream=stream)
    for stream in streams:
        stream.sync()
    return cuore.profiler.elapsed_ms(start, cuore.profiler.now_ns())


expected = inputs[:, ::1000]
for _ in range(STEPS):
    expected = np.where(expected % 2, 3 * expected + 1, expected // 2)

streams = [device.create_stream() for _ in range(4)]
process(streams)  # The first run compiles, and fills the memory pool.
with cuore.profiler.trace(sys.argv[1]) if len(sys.argv) > 1 else nullcontext():
    for count in (1, 4):
        print(f"{count} of the streams: {process(streams[:count]):.2f} ms")
        np.testing.assert_array_equal([array[::1000] for array in arrays], expected)
