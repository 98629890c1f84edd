"""On a GPU: PyTorch, CuPy and JAX are ordered with cuore's work, and get their memory back when it ends."""

import functools
import os
import time
import weakref

import numpy as np
import pytest

import cuore
from cuore.utils import StridedMemoryView

SOURCE = r"""
__global__ void increment(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] + 1; }
__global__ void slow_increment(const volatile float* x, float* y) {
    for (int i = 0; i < 100; ++i) __nanosleep(1000000);  // not clock64(), which may jump when GPUs are shared
    y[threadIdx.x] = x[threadIdx.x] + 1;
}
"""
MIB = 1 << 20


@functools.cache
def compiled():
    """The kernels, loaded: loading one waits for the device, which would hide a race."""
    module, scratch = cuore.compile(SOURCE), np.zeros(4, "f4")
    module.increment[1, 4](scratch, scratch)
    module.slow_increment[1, 4](scratch, scratch)
    return module


@pytest.fixture
def module(gpu):
    return compiled()


@pytest.fixture
def named(gpu):
    return gpu.create_stream()


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    (torch.ones(4, device="cuda") + 1).add_(1).fill_(0).tolist()  # This loads its kernels.
    return torch


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


def becomes_true(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()


@pytest.mark.parametrize("on_a_side_stream", [False, True])
@pytest.mark.parametrize("route", ["launch", "complex", "view", "graph"])
def test_torch_waits_for_work_on_a_named_stream(module, named, torch, route, on_a_side_stream):
    kernel = module.slow_increment
    with torch.cuda.stream(torch.cuda.Stream() if on_a_side_stream else None):
        x = torch.zeros(4, device="cuda")
        if route == "graph":
            cuore.capture(kernel[1, 4], x, x).launch(named)
        elif route == "complex":  # It is read through `__dlpack__`, which does not give the stream.
            pairs = torch.view_as_complex(x.view(2, 2))
            kernel[1, 4, named](source := cuore.zeros(4, "f4"), source)
            source.buffer.copy_to(pairs, stream=named)
        else:
            argument = StridedMemoryView.from_dlpack(x, named) if route == "view" else x
            kernel[1, 4, named](argument, argument)
        assert x.tolist() == [1] * 4


def test_cupy_waits_for_work_on_a_named_stream(module, named, cupy):
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(4, "f4")
        module.slow_increment[1, 4, named](x, x)
        assert x.tolist() == [1] * 4
        cuore.capture(module.slow_increment[1, 4], x, x)()
        assert x.tolist() == [2] * 4


def test_a_replay_waits_for_torchs_stream_of_that_time(module, torch):
    x, y = torch.zeros(4, device="cuda"), cuore.zeros(4, "f4")
    graph = cuore.capture(module.increment[1, 4], x, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(3)
        graph()
    assert y.to_numpy().tolist() == [4] * 4


@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_an_exported_tensor_is_ordered_with_later_launches(module, named, torch, on_a_side_stream):
    array = cuore.zeros(4, "f4")
    with torch.cuda.stream(torch.cuda.Stream() if on_a_side_stream else None):
        tensor = torch.from_dlpack(array)
        torch.cuda._sleep(400_000_000)
        tensor.fill_(3)
        module.slow_increment[1, 4, named](array, array)
        assert tensor.tolist() == [4] * 4
        torch.cuda._sleep(200_000_000)
        tensor.add_(1)
    assert array.to_numpy().tolist() == [5] * 4


@pytest.mark.parametrize("change", ["drop", "swap", "resize"])
def test_a_tensors_memory_outlives_its_launch(module, named, torch, change):
    x, y = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    module.slow_increment[1, 4, named](x, y)
    if change == "drop":
        del x
    elif change == "swap":
        x.data = torch.ones(4, device="cuda")
    else:
        x.resize_(4096)
    others = [torch.full((4,), 9.0, device="cuda") for _ in range(8)]
    assert (y.tolist(), len(others)) == ([2] * 4, 8)


def test_a_tensor_from_another_stream_outlives_its_launch(module, torch):
    x, y = torch.ones(4, device="cuda"), cuore.zeros(4, "f4")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        module.slow_increment[1, 4](x, y)
    del x
    others = [torch.full((4,), 9.0, device="cuda") for _ in range(8)]
    assert (y.to_numpy().tolist(), len(others)) == ([2] * 4, 8)


def test_a_launch_holds_the_storage_until_it_ends_and_never_the_tensor(module, named, torch):
    y, before = cuore.zeros(4, "f4"), torch.cuda.memory_allocated()
    x = torch.ones(MIB, device="cuda")[:4]
    module.slow_increment[1, 4, named](x, y)
    wrapper = weakref.ref(x)
    del x
    assert wrapper() is None
    assert becomes_true(lambda: torch.cuda.memory_allocated() <= before)
    module.slow_increment[1, 4](torch.ones(MIB, device="cuda"), y)
    assert torch.cuda.memory_allocated() <= before  # On the default stream, PyTorch's own order protects it.


def test_jax_can_donate_an_array_that_a_launch_has_read(module):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    step, x, y = jax.jit(lambda a: a + 5, donate_argnums=0), jax.numpy.zeros(4), cuore.zeros(4, "f4")
    step(jax.numpy.zeros(4))
    module.slow_increment[1, 4](x, y)
    assert step(x).tolist() == [5] * 4
    assert (x.is_deleted(), y.to_numpy().tolist()) == (True, [1] * 4)


@pytest.mark.parametrize("use", ["launch", "export", "interface", "named stream"])
def test_torchs_graph_takes_launches_and_keeps_their_arrays(gpu, module, named, torch, use):
    increment, side, graph = module.increment[1, 4], torch.cuda.Stream(), torch.cuda.CUDAGraph()
    x, y, unrelated = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda"), cuore.zeros(4, "f4")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        increment(x, unrelated)
    with torch.cuda.graph(graph, stream=side):
        scratch = cuore.zeros(4, "f4")
        increment(scratch, scratch)  # It has no tensor to show it the stream.
        if use == "export":
            torch.add(torch.from_dlpack(scratch), 1, out=y)
        elif use == "interface":
            torch.add(torch.as_tensor(scratch, device="cuda"), 1, out=y)
        else:
            module.increment[1, 4, named if use == "named stream" else None](scratch, y)
        del scratch, unrelated
    victims = [cuore.zeros(4, "f4") for _ in range(4)]
    for _ in range(2):
        y.zero_()
        graph.replay()
        assert y.tolist() == [2] * 4
    assert not any(victim.to_numpy().any() for victim in victims)


def test_torchs_graph_lets_go_of_its_arrays_and_reuses_its_temporaries(gpu, module, torch):
    with cuore.DeviceMemoryResource(gpu, {}) as pool:
        buffer, graph, before = pool.allocate(MIB), torch.cuda.CUDAGraph(), torch.cuda.memory_allocated()
        with torch.cuda.graph(graph):
            for _ in range(8):
                module.increment[1, 4](torch.ones(MIB, device="cuda"), buffer)
        buffer.close()
        assert torch.cuda.memory_allocated() - before < MIB
        assert pool.attributes.used_mem_current == MIB
        del graph
        assert becomes_true(lambda: pool.attributes.used_mem_current == 0)


def test_cupys_graph_keeps_a_launchs_arrays(module, cupy):
    y, scratch = cupy.zeros(4, "f4"), cuore.to_device(np.ones(4, "f4"))
    with cupy.cuda.Stream(non_blocking=True) as side:
        side.begin_capture()
        module.increment[1, 4](scratch, y)
        del scratch
        graph, victim = side.end_capture(), cuore.zeros(4, "f4")
        assert not victim.to_numpy().any()
        graph.launch()
        assert y.tolist() == [2] * 4


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_capture_objects_to_a_librarys_operations(module, request, library):
    found = request.getfixturevalue(library)
    x = found.ones(4, device="cuda") if library == "torch" else found.ones(4, "f4")
    (x + 1).tolist()
    with pytest.raises(cuore.CaptureError, match="operations of PyTorch or CuPy"):
        cuore.capture(lambda: module.increment[1, 4](x + 1, x))
    between = []

    def step():
        between.append(found.empty_like(x))
        module.increment[1, 4](x[:], between[0])
        module.increment[1, 4](between.pop(), x)

    cuore.capture(step)()
    assert (x + 1).tolist() == [4] * 4
