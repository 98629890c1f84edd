"""An autograd function from one kernel source, which passes gradcheck on CPU and on CUDA tensors."""

import torch
from torch.autograd.function import once_differentiable

import cuore

module = cuore.compile("""
// silu(gate) * x
template <typename T>
__global__ void forward(const T* gate, const T* x, T* y, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = gate[i] / (1 + exp(-gate[i])) * x[i];
}

template <typename T>
__global__ void backward(const T* gate, const T* x, const T* d_y, T* d_gate, T* d_x, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    T sigmoid = 1 / (1 + exp(-gate[i]));
    d_gate[i] = d_y[i] * x[i] * sigmoid * (1 + gate[i] * (1 - sigmoid));
    d_x[i] = d_y[i] * gate[i] * sigmoid;
}
""")
C_TYPES = {torch.float32: "float", torch.float64: "double"}


def run(name, *tensors):
    """Run a kernel where its tensors are, rather than copy CPU tensors to a GPU and back."""
    first, previous = tensors[0], cuore.Device()
    cuore.Device(f"gpu:{first.device.index}" if first.is_cuda else "cpu").set_current()
    try:
        module[f"{name}<{C_TYPES[first.dtype]}>"].over(first.numel())(*tensors, first.numel())
    finally:
        previous.set_current()


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, x):
        gate, x = gate.contiguous(), x.contiguous()
        y = torch.empty_like(x)
        run("forward", gate, x, y)
        ctx.save_for_backward(gate, x)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, d_y):
        gate, x = ctx.saved_tensors
        d_gate, d_x = torch.empty_like(gate), torch.empty_like(x)
        run("backward", gate, x, d_y.contiguous(), d_gate, d_x)
        return d_gate, d_x


for where in ["cpu", "cuda"] if cuore.backend() == "gpu" and torch.cuda.is_available() else ["cpu"]:
    gate, x = (torch.randn(5, 9, dtype=torch.float64, device=where, requires_grad=True) for _ in range(2))
    torch.testing.assert_close(SwiGLU.apply(gate, x), torch.nn.functional.silu(gate) * x)
    torch.autograd.gradcheck(SwiGLU.apply, (gate, x))
    print(f"gradcheck passed on {where} tensors")
