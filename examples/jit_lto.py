"""Link a library's kernel with a user's function at run time. Link-time optimisation inlines the call."""

import numpy as np

import cuore

LIBRARY = """
extern __device__ float transform(float x);

extern "C" __global__ void apply(float* data, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] = transform(data[i]);
}
"""


def to_ir(source):
    return cuore.Program(source, "c++", cuore.ProgramOptions(link_time_optimization=True)).compile("ltoir")


library = to_ir(LIBRARY)
x = np.linspace(0, 4, 1000, dtype=np.float32)
for expression, expected in {"x * x": x * x, "sqrtf(x)": np.sqrt(x)}.items():
    callback = to_ir(f"__device__ float transform(float x) {{ return {expression}; }}")
    linker = cuore.Linker(library, callback, options=cuore.LinkerOptions(link_time_optimization=True))
    data = x.copy()
    linker.link("cubin").get_kernel("apply").over(data.size)(data, data.size)
    np.testing.assert_array_equal(data, expected)
    print(f"linked and ran {expression}")
