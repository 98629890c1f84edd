import time

import numpy as np
import pytest

import cuore


def test_capture_replays_launches_that_name_no_stream(kernels):
    x, y = cuore.to_device(np.ones(100, "f4")), cuore.zeros(100, "f4")

    def step(scale):
        twice = cuore.zeros(100, "f4")
        kernels.saxpy.over(100)(2.0, x, twice, 100)
        kernels.saxpy.over(100)(scale, twice, y, 100)

    with cuore.capture(step, 3.0) as graph:
        assert not y.to_numpy().any()
        graph()
        graph.launch()
    assert (y.to_numpy() == 12).all()


def test_a_graph_keeps_arrays_that_are_closed(kernels):
    x, y = cuore.to_device(np.ones(200, "f4")), cuore.zeros(100, "f4")
    graph = cuore.capture(kernels.saxpy.over(100), 2.0, x[100:], y, 100)
    x.close()
    cuore.zeros(200, "f4")
    graph()
    assert (y.to_numpy() == 2).all()


def test_capture_takes_the_stream_that_a_function_uses(device, kernels, stream, read):
    out = device.allocate(4, stream=stream)
    with pytest.raises(cuore.CaptureError, match="ran on another stream"):
        cuore.capture(lambda: kernels.set[1, 1, stream](out, 1))
    graph = cuore.capture(lambda: kernels.set[1, 1, stream](out, 2), stream=stream)
    assert read(out)[0] == 1
    graph.launch(stream)
    assert read(out)[0] == 2


def test_a_failed_capture_leaves_nothing_behind(device, kernels):
    out = np.zeros(1, "int32")
    with pytest.raises(cuore.CaptureError, match="synchronised"):
        cuore.capture(device.default_stream.sync)
    with pytest.raises(cuore.CaptureError, match="nested"):
        cuore.capture(cuore.capture, print)
    kernels.set[1, 1](out, 4)
    device.sync()
    assert out[0] == 4


def test_capture_takes_cuda_tensors(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    kernel = cuore.compile("__global__ void twice(float* x) { x[threadIdx.x] *= 2; }").twice
    x = torch.ones(4, device="cuda")
    graph = cuore.capture(kernel[1, 4], x)
    graph()
    graph()
    assert x.tolist() == [4] * 4


def test_benchmark_times_the_stream_that_the_work_is_on(device, stream):
    calls = []

    def work():
        calls.append(None)
        cuore.host_launch(stream, lambda: time.sleep(0.002))

    timing = cuore.benchmark(work, warmup=2, repeats=4)
    assert len(timing.samples) == 4
    assert len(calls) >= 2 + 4 * timing.calls_per_sample
    assert 1.9 < timing.min <= timing.median <= timing.max
    assert 0 <= timing.spread <= timing.max - timing.min
    assert device.name in repr(timing)


def test_benchmark_takes_a_launch_and_its_arguments(device, kernels):
    assert cuore.benchmark(kernels.set[1, 1], device.allocate(4), 1, repeats=3).median > 0
    assert cuore.benchmark(kernels.set[1, 1], np.zeros(1, "int32"), 1, repeats=3).median > 0
    with pytest.raises(ValueError, match="at least 1"):
        cuore.benchmark(print, repeats=0)
