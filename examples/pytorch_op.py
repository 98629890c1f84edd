"""A kernel as a PyTorch operator. Tensors are passed as they are, and it runs on PyTorch's current stream."""

import torch

import cuore

module = cuore.compile("""
#include <cuda_bf16.h>

template <typename T>
__global__ void squared_relu(const T* x, T* y, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float positive = fmaxf(x[i], 0.0f);
    y[i] = positive * positive;
}
""")
C_TYPES = {torch.float32: "float", torch.bfloat16: "__nv_bfloat16"}
torch.library.define("example::squared_relu", "(Tensor x) -> Tensor")


@torch.library.impl("example::squared_relu", ["cpu", "cuda"])
def squared_relu(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    module[f"squared_relu<{C_TYPES[x.dtype]}>"].over(x.numel())(x, y, x.numel())
    return y


where = "cuda" if cuore.backend() == "gpu" and torch.cuda.is_available() else "cpu"
for dtype in C_TYPES:
    x = torch.randn(64, 100, dtype=dtype, device=where)
    torch.testing.assert_close(torch.ops.example.squared_relu(x), torch.relu(x).square())
    print(f"squared_relu matches PyTorch for {dtype} tensors on {where}")
