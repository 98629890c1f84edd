"""PTX that Triton, Numba and nvcc made, against NumPy and the conformance recordings."""

import re

import conformance
import ml_dtypes
import numpy as np
import pytest

import cuore
from foreign import recorded

ELEMENTS = {
    "fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "i8": np.int8,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
}  # fmt: skip


def named(prefix):
    return [name for name in recorded() if name.startswith(prefix)]


def code_of(device, name):
    if device.backend == "gpu" and device.arch != "90":
        pytest.skip("some of this PTX is for compute capability 9.0 alone")
    ptx = recorded()[name]["ptx"]
    if (
        device.backend == "gpu"
    ):  # It declares a version that a CUDA 13.0 driver refuses, but needs nothing new.
        ptx = re.sub(r"\.version 9\.\d+", ".version 9.0", ptx)
    return cuore.ObjectCode.from_ptx(ptx.encode())


def run_triton(device, name, grid, *arguments):
    """Triton adds two pointers to scratch memory, which these kernels do not use."""
    facts, stream = recorded()[name], device.create_stream()
    config = cuore.LaunchConfig(grid=grid, block=facts["threads"], shmem_size=facts["shared_bytes"])
    cuore.launch(stream, config, code_of(device, name).get_kernel(facts["entry"]), *arguments, None, None)
    stream.sync()


def run_numba(device, name, grid, block, *arrays):
    """Numba spreads each array over several parameters."""
    arguments = []
    for array in arrays:
        arguments += None, None, array.size, array.itemsize, array, *array.shape, *array.strides
    code_of(device, name).get_kernel(recorded()[name]["entry"])[grid, block](*arguments)


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def softmax(scores):
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def test_triton_softmax(device):
    x, out = normal(5, 333), np.zeros((5, 333), "f4")
    run_triton(device, "triton_softmax_sm90", 5, x, out, 333)
    np.testing.assert_allclose(out, softmax(x.astype("f8")), rtol=1e-5)


def test_triton_layer_norm(device):
    x, (weight, bias) = normal(3, 1200, dtype=ml_dtypes.bfloat16), normal(2, 1200)
    out, exact = np.zeros_like(x), x.astype("f8")
    run_triton(device, "triton_layer_norm_sm90", 3, x, weight, bias, out, 1200)
    expected = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out.astype("f8"), expected * weight + bias, rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("name", named("triton_matmul"))
def test_triton_matmul(device, name):
    """Small whole numbers are exact in every element type, and so is their product."""
    element, rng = ELEMENTS[name.split("_")[2]], np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (128, 176)), rng.integers(-4, 5, (176, 192))
    out = np.zeros((128, 192), "i4" if element is np.int8 else "f4")
    run_triton(
        device, name, (2, 3), *(x.astype("f4").astype(element).view("u1") for x in (a, b)), out, 192, 176
    )
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize("name", named("triton_attention"))
def test_triton_attention(device, name):
    (q, k, v), out = normal(3, 192, 64, dtype="f2"), np.zeros((192, 64), "f4")
    run_triton(device, name, 3, q, k, v, out)
    scores = np.where(np.tri(192), q.astype("f8") @ k.astype("f8").T / 8, -np.inf)
    np.testing.assert_allclose(out, softmax(scores) @ v, atol=2e-3)


def test_triton_sort_scan_and_histogram(device):
    x = np.random.default_rng(0).integers(-999, 999, (3, 256), dtype="i4")
    ordered, sums, counts, best = np.zeros_like(x), np.zeros_like(x), np.zeros(32, "i4"), np.zeros(3, "i4")
    run_triton(device, "triton_integers_sm90", 3, x, ordered, sums, counts, best)
    np.testing.assert_array_equal([ordered, sums], [np.sort(x), x.cumsum(1)])
    assert (counts.tolist(), best.tolist()) == (np.bincount(x.ravel() & 31).tolist(), x.argmax(1).tolist())


@pytest.mark.parametrize("name", named("numba_tiled_product"))
def test_numba_tiled_product(device, name):
    a, b, out = normal(13, 21), normal(21, 10), np.zeros((13, 10), "f4")
    run_numba(device, name, (2, 2), (8, 8), a, b, out)
    np.testing.assert_allclose(out, a.astype("f8") @ b, atol=1e-5)


def test_numba_atomics_and_maths(device):
    x, counts, out = normal(500, dtype="f8"), np.zeros(8, "i8"), np.zeros(2)
    run_numba(device, "numba_statistics", 3, 64, x, counts, out)
    assert counts.tolist() == np.bincount(np.floor(x * 10).astype(int) // 3 % 8).tolist()
    np.testing.assert_allclose(out, [(np.exp(x) + np.arctan2(x, 2) ** 2).sum(), x.max()], rtol=1e-12)


@pytest.mark.parametrize("name", named("nvcc"))
def test_nvcc(cpu, name):
    conformance.check(cpu, recorded()[name]["case"], code_of(cpu, name))
