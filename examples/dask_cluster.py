"""Map a kernel over a Dask array on a cluster. It needs `pip install "dask[array,distributed]"`.

A pickled kernel reloads or recompiles for the device that each worker has, so GPU and CPU machines can mix.
Give a scheduler's address to use that cluster; with none, this starts two workers on loopback.
"""

import sys
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import dask
import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import cuore

SOURCE = """
__global__ void count_bits(const unsigned long long* x, unsigned char* bits, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) bits[i] = __popcll(x[i]);
}
"""


def apply(chunk, kernel):
    result = np.empty(chunk.shape, np.uint8)
    kernel.over(chunk.size)(np.ascontiguousarray(chunk), result, chunk.size)
    return result


def local_cluster(stack):
    stack.enter_context(dask.config.set(temporary_directory=stack.enter_context(TemporaryDirectory())))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": None}
    return stack.enter_context(LocalCluster(n_workers=2, threads_per_worker=1, **loopback))


def main():
    kernel = cuore.compile(SOURCE).count_bits
    numbers = da.arange(1_000_000, chunks=125_000, dtype=np.uint64) * 0x9E3779B97F4A7C15
    bits = numbers.map_blocks(apply, kernel=kernel, meta=np.empty(0, np.uint8))
    with ExitStack() as stack, Client(sys.argv[1] if len(sys.argv) > 1 else local_cluster(stack)) as client:
        np.testing.assert_array_equal(bits.compute(), np.bitwise_count(numbers.compute()))
        backends = sorted(client.run(cuore.backend).values())
    print(f"mapped {bits.npartitions} chunks over workers on {', '.join(backends)}")


if __name__ == "__main__":
    main()
