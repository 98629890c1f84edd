"""A CUDA extension of PyTorch. It includes few headers, which take most of the time of its build."""

import subprocess
import sys

import pytest

from cuore.compiler import nvcc

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(
    not nvcc.find() or torch.backends.cuda.is_built(), reason="needs nvcc and PyTorch's CPU build"
)

KERNEL = """
__global__ void square_kernel(const float* x, float* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x];
}
void launch(const float* x, float* y, int n, cudaStream_t stream) {
    square_kernel<<<1, 64, 0, stream>>>(x, y, n);
}
"""
HOST = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>
void launch(const float*, float*, int, cudaStream_t);
at::Tensor square(const at::Tensor& x, int64_t extra) {
    TORCH_CHECK(x.is_cuda() && x.device().type() == at::kCUDA, "x must be a CUDA tensor");
    const c10::cuda::CUDAGuard guard(x.device());
    const c10::OptionalDeviceGuard general(x.device());
    at::Tensor y = at::empty(x.sizes(), x.options());
    launch(x.data_ptr<float>(), y.data_ptr<float>(), x.numel() + extra, c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    at::Tensor copy = y.cpu();
    TORCH_CHECK(copy.is_cpu() && y.cuda().is_same(y));
    return y.add(copy.data_ptr<float>()[1]);
}
TORCH_LIBRARY(squares, library) {
    library.def("square(Tensor x, int extra) -> Tensor");
    library.def("anywhere", square);
    library.def("unchecked", [](at::Tensor x, at::Tensor y) {
        launch(x.data_ptr<float>(), y.data_ptr<float>(), 1, nullptr);
    });
}
TORCH_LIBRARY_IMPL(squares, CUDA, library) { library.impl("square", square); }
"""
PROGRAM = f"""
import os, sys, cuore, cuore.compat, pytest
os.environ.update(CUORE_BACKEND="cpu", TORCH_EXTENSIONS_DIR=sys.argv[1])
os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)  # for ninja
cuore.compat.install()
import torch
from torch.utils.cpp_extension import load_inline

load_inline("squares", {HOST!r}, {KERNEL!r}, is_python_module=False, no_implicit_headers=True,
            extra_cuda_cflags=["-gencode", "arch=compute_80,code=sm_80"])
x = torch.arange(1.0, 21.0, device="cuda")
for square in (torch.ops.squares.square, torch.ops.squares.anywhere):
    torch.testing.assert_close(square(x, 0), x * x + 4)
with pytest.raises(RuntimeError, match="must be a CUDA tensor"):
    torch.ops.squares.anywhere(x.cpu(), 0)
with pytest.raises(NotImplementedError, match="CPU"):
    torch.ops.squares.square(x.cpu(), 0)
with pytest.raises(Exception, match=r"out-of-bounds in square_kernel[^$]*cuda.cu:3"), cuore.check():
    torch.ops.squares.square(x, 1)
with pytest.raises(Exception, match=r"out-of-bounds[^$]*4-byte read"), cuore.check():
    torch.ops.squares.square(x[:10], 1)
with cuore.check():
    torch.ops.squares.square(x[4:14], 0)
with pytest.raises(cuore.KernelFaultError):
    torch.ops.squares.unchecked(x.cpu(), x)
cuore.Device().reset()
"""


def test_an_extension_builds_runs_and_is_checked(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["squares-cuore"]
