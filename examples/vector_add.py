"""Add two vectors: first with the high-level API, then with the objects underneath it."""

import numpy as np

import cuore

SOURCE = """
template <typename T>
__global__ void add(const T* a, const T* b, T* sum, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}
"""
n = 50_000
a, b = np.random.default_rng(0).random((2, n), np.float32)

result = np.empty_like(a)
cuore.compile(SOURCE)["add<float>"].over(n)(a, b, result, n)
np.testing.assert_array_equal(result, a + b)

device = cuore.Device()
stream = device.create_stream()
code = cuore.Program(SOURCE, "c++").compile("cubin", name_expressions=["add<float>"])
a_buffer, b_buffer, sum_buffer = (device.allocate(a.nbytes, stream=stream) for _ in range(3))
a_buffer.copy_from(a, stream=stream)
b_buffer.copy_from(b, stream=stream)
config = cuore.LaunchConfig(grid=(n + 255) // 256, block=256)
cuore.launch(stream, config, code.get_kernel("add<float>"), a_buffer, b_buffer, sum_buffer, n)
result = np.empty_like(a)
sum_buffer.copy_to(result, stream=stream)
stream.sync()
np.testing.assert_array_equal(result, a + b)

print(f"added {n} floats on {device.name}")
