"""PyTorch, CuPy and JAX arrays, as arguments and through views."""

import os

import ml_dtypes
import numpy as np
import pytest

import cuore
from cuore.utils import StridedMemoryView

SOURCE = r"""
#include <cuda_bf16.h>
__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void twice_bf16(__nv_bfloat16* x) { x[threadIdx.x] = __hadd(x[threadIdx.x], x[threadIdx.x]); }
__global__ void slow_fill(float* x, float value) {
    for (int i = 0; i < 100; ++i) __nanosleep(1000000);  // not clock64(), which may jump when GPUs are shared
    x[threadIdx.x] = value;
}
"""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def places(torch, device):
    return ("cpu", "cuda") if device.backend == "gpu" and torch.cuda.is_available() else ("cpu",)


@pytest.fixture
def on_gpu(gpu, compiled):
    """The kernels, loaded: loading one waits for the device, which would hide a race."""
    module = compiled("gpu")
    module.twice[1, 1](np.zeros(1, "f4"), np.zeros(1, "f4"))
    module.slow_fill[1, 1](np.zeros(1, "f4"), 0)
    return module


@pytest.fixture
def torch_cuda(torch, gpu):
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    return torch


def test_torch_bfloat16_and_parameters(device, torch, places, compiled):
    for place in places:
        x = torch.nn.Parameter(torch.tensor([1.5, -2], dtype=torch.bfloat16, device=place))
        compiled(device.backend).twice_bf16[1, 2](x)
        assert x.tolist() == cuore.to_device(x).to_numpy().tolist() == [3, -4]
        with pytest.raises(
            cuore.ArgumentError, match=r"bfloat16 array; convert it with .to\(torch.float32\)"
        ):
            compiled(device.backend).twice[1, 2](x, x)


def test_views_of_tensors(torch, places):
    for place in places:
        for dtype, expected in [
            (torch.bfloat16, ml_dtypes.bfloat16),
            (torch.complex64, "c8"),
            (torch.bool, "?"),
        ]:
            tensor = torch.zeros(4, 6, dtype=dtype, device=place)[1:, ::2].T
            view = StridedMemoryView.from_any_interface(tensor, -1)
            assert (view.ptr, view.shape, view.strides) == (tensor.data_ptr(), (3, 3), (2, 6))
            assert (view.dtype, view.device_id) == (expected, 0 if place == "cuda" else -1)
            assert torch.from_dlpack(view).data_ptr() == tensor.data_ptr()


def test_a_lazily_conjugated_tensor_is_refused_as_a_view_and_resolved_in_a_copy(cpu, torch):
    with pytest.raises((BufferError, RuntimeError), match="conjugate"):
        StridedMemoryView.from_dlpack(torch.ones(2, dtype=torch.complex64).conj(), -1)
    assert cuore.to_device(torch.tensor([1 + 2j]).conj().imag).item() == -2


def test_torch_shares_an_array_s_memory(device, torch, places):
    if device.backend == "gpu" and "cuda" not in places:
        pytest.skip("needs PyTorch for CUDA")
    array = cuore.zeros(4, torch.float32)
    tensor = torch.from_dlpack(array[1::2])
    tensor += 1
    assert array.to_numpy().tolist() == [0, 1, 0, 1]
    array.close()
    assert tensor.tolist() == [1, 1]


def test_a_launch_runs_on_torch_s_current_stream(on_gpu, torch_cuda):
    torch, side = torch_cuda, torch_cuda.cuda.Stream()
    with torch.cuda.stream(side):
        x, y = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda")
        (y + 1).tolist()
        torch.cuda._sleep(200_000_000)
        x.fill_(3)
        on_gpu.twice[1, 4](x, y)
        assert not side.query()
        assert y.tolist() == [6] * 4
        on_gpu.slow_fill[1, 4](y, 8)
        assert (y + 1).tolist() == [9] * 4


@pytest.mark.parametrize("through_a_view", [False, True])
def test_a_named_stream_waits_for_torch_s(gpu, on_gpu, torch_cuda, through_a_view):
    torch, stream, y = torch_cuda, gpu.create_stream(), cuore.zeros(4, "f4")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(4, device="cuda")
        torch.cuda._sleep(200_000_000)
        x.fill_(3)
        on_gpu.twice[1, 4, stream](StridedMemoryView.from_dlpack(x, stream).ptr if through_a_view else x, y)
    assert y.to_numpy().tolist() == [6] * 4


def test_torch_waits_for_an_array_s_writer(gpu, on_gpu, torch_cuda):
    array = cuore.zeros(4, "f4")
    on_gpu.slow_fill[1, 4, gpu.create_stream()](array, 5)
    with torch_cuda.cuda.stream(torch_cuda.cuda.Stream()):
        assert torch_cuda.from_dlpack(array).tolist() == [5] * 4


def test_cupy_s_current_stream_orders_both_ways(gpu, on_gpu):
    cupy = pytest.importorskip("cupy")
    slow_fill = cupy.RawKernel('extern "C" ' + SOURCE[SOURCE.index("__global__ void slow") :], "slow_fill")
    with cupy.cuda.Stream(non_blocking=True) as side:
        x, y, z = cupy.zeros(4, "f4"), cupy.zeros(4, "f4"), cuore.zeros(4, "f4")
        slow_fill((1,), (4,), (x, np.float32(3)))
        on_gpu.twice[1, 4](x, y)
        on_gpu.twice[1, 4, gpu.create_stream()](y, z)
        assert not side.done
        assert (z.to_numpy().tolist(), y.tolist()) == ([12] * 4, [6] * 4)
        on_gpu.slow_fill[1, 4](y, 8)
        assert y.tolist() == [8] * 4
        on_gpu.slow_fill[1, 4, gpu.create_stream()](z, 1)
        assert cupy.from_dlpack(z).tolist() == [1] * 4
        on_gpu.slow_fill[1, 4, gpu.create_stream()](z, 2)
        assert cupy.asarray(z[::2]).tolist() == [2] * 2
        assert cuore.to_device(cupy.arange(4)[::-1]).to_numpy().tolist() == [3, 2, 1, 0]
        assert gpu.create_stream(side).handle == side.ptr


def test_cupy_arrays_are_checked_like_any_other(gpu, on_gpu, compiled):
    cupy = pytest.importorskip("cupy")
    x, y = cupy.arange(8, dtype="f4"), cupy.zeros(8, "f4")
    on_gpu.twice[1, 4](x[4:], y[2:6])
    on_gpu.twice[1, 1](x[7], y[7:])
    assert y.tolist() == [0, 0, 8, 10, 12, 14, 0, 14]
    with pytest.raises(cuore.ArgumentError, match="not C-contiguous"):
        on_gpu.twice[1, 4](x[::2], y)
    with pytest.raises(cuore.ArgumentError, match="not C-contiguous"):
        on_gpu.twice[1, 4](x.reshape(2, 4).T, y)
    with pytest.raises(cuore.ArgumentError, match=r'a float64 array; convert it with .astype\("float32"\)'):
        on_gpu.twice[1, 4](x.astype("f8"), y)
    with pytest.raises(cuore.ArgumentError, match="on a GPU, but the launch is on the CPU device"):
        compiled("cpu").twice[1, 4, cuore.Device("cpu").default_stream](x, y)
    cuore.compile("__global__ void k(float*) {}").k[1, 1](cupy.empty(0, "f4"))


def test_a_cupy_array_outlives_its_launch(gpu, on_gpu):
    cupy = pytest.importorskip("cupy")
    stream, x = gpu.create_stream(), cupy.zeros(4, "f4")
    on_gpu.slow_fill[1, 4, stream](x, 5)
    del x  # CuPy's pool would hand its memory to the next array.
    y = cupy.zeros(4, "f4")
    stream.sync()
    assert y.tolist() == [0] * 4


def test_a_launch_waits_for_jax(device, compiled):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if device.backend == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    size, stream, y = 2048 if device.backend == "gpu" else 64, device.create_stream(), cuore.zeros(4, "f4")
    twice = compiled(device.backend).twice
    twice[1, 4](y, y)
    with jax.default_device(jax.devices(device.backend)[0]):
        slow = jax.jit(lambda a: jax.lax.fori_loop(0, 200, lambda _, b: b @ a, 3 * a).diagonal()[:4])
        x = slow(jax.numpy.eye(size))
    twice[1, 4, stream](x, y)
    assert y.to_numpy().tolist() == [6] * 4
    assert StridedMemoryView.from_any_interface(x, -1).shape == (4,)
    assert jax.numpy.from_dlpack(y).tolist() == [6] * 4
