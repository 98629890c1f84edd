"""Exports, other libraries' arrays, graph replays and captures keep the ordering that launches have."""

import functools
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import cuore
from cuore.graph import GraphBuilder

SOURCE = r"""
__device__ void dawdle() {  // for 50 ms
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < 50000000);
}
__global__ void slow_append(int* x, int digit) { dawdle(); *x = *(volatile int*)x * 10 + digit; }
__global__ void append(int* x, int digit) { *x = *x * 10 + digit; }
__global__ void copy(const int* from, int* to) { *to = *from; }
"""


@functools.cache
def compiled(backend):
    """The kernels, loaded: loading one waits for the device, which would hide a race."""
    module, scratch = cuore.compile(SOURCE), np.zeros(1, "int32")
    module.slow_append[1, 1](scratch, 0)
    module.append[1, 1](scratch, 0)
    module.copy[1, 1](scratch, scratch)
    return module


@pytest.fixture
def module(device):
    return compiled(device.backend)


@pytest.fixture
def x(device):
    array = cuore.zeros(1, "int32")
    device.sync()
    return array


class Foreign:
    """Another library's array, whose work goes on `stream`."""

    def __init__(self, buffer, stream):
        self.buffer, self.stream = buffer, stream
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (buffer.handle, False),
            "shape": (1,),
            "typestr": "<i4",
            "stream": stream.handle,
        }


def launch_directly(kernel, stream, *arguments):
    kernel[1, 1, stream](*arguments)


def launch_by_graph(kernel, stream, *arguments):
    graph = cuore.capture(kernel[1, 1], *arguments)
    graph.launch(stream)


def launch_by_child_graph(kernel, stream, *arguments):
    cuore.capture(cuore.capture(kernel[1, 1], *arguments)).launch(stream)


every_route = pytest.mark.parametrize("launch", [launch_directly, launch_by_graph, launch_by_child_graph])


@every_route
def test_work_waits_for_an_arrays_writer_and_the_next_writer_for_it(device, module, stream, x, launch):
    module.slow_append[1, 1, device.create_stream()](x, 1)
    launch(module.slow_append, stream, x, 2)
    module.append[1, 1, device.create_stream()](x, 3)
    assert x.item() == 123


def test_a_replay_that_only_reads_does_not_wait_for_readers(device, module, stream, x, gate):
    graph = cuore.capture(module.copy[1, 1], x, cuore.zeros(1, "int32"))
    sink, other = cuore.zeros(1, "int32"), device.create_stream()
    gate.hold(stream)
    module.copy[1, 1, stream](x, sink)
    graph.launch(other)
    other.sync()
    assert not stream.record().is_done


@every_route
def test_a_producers_stream_is_ordered_both_ways(device, module, stream, x, launch):
    theirs = device.create_stream()
    module.slow_append[1, 1, theirs](x.ptr, 1)
    launch(module.slow_append, stream, Foreign(x.buffer, theirs), 2)
    module.append[1, 1, theirs](x.ptr, 3)
    device.sync()
    assert x.item() == 123


def test_a_producers_stream_waits_for_a_copy(device, module, stream, x):
    theirs, source = device.create_stream(), device.allocate(4)
    source.fill(0, stream=device.default_stream)
    device.sync()
    module.slow_append[1, 1, stream](source, 1)
    source.copy_to(Foreign(x.buffer, theirs), stream=stream)
    module.append[1, 1, theirs](x.ptr, 2)
    device.sync()
    assert x.item() == 12


@every_route
def test_a_foreign_array_goes_as_soon_as_its_work_ends(device, module, stream, x, gate, launch):
    foreign = Foreign(x.buffer, device.create_stream())
    watcher, other = weakref.ref(foreign), device.create_stream()
    gate.hold(stream)
    other.wait(stream)
    for _ in range(2):
        launch(module.append, other, foreign, 1)
    del foreign
    time.sleep(0.02)
    assert watcher() is not None
    gate.open()
    deadline = time.monotonic() + 20
    while watcher() is not None and time.monotonic() < deadline:
        time.sleep(0.002)
    assert watcher() is None


@every_route
def test_a_view_on_the_host_shows_later_work(cpu, launch):
    array = cuore.zeros(1, "int32")
    view = np.from_dlpack(array)
    launch(compiled("cpu").slow_append, cpu.create_stream(), array, 7)
    assert view[0] == 7


def test_a_view_on_the_host_shows_fills_and_buffers_on_the_default_stream(cpu):
    buffer, other = cpu.allocate(4), cuore.zeros(1, "int32")
    view = np.from_dlpack(buffer).view("int32")
    compiled("cpu").slow_append[1, 1](other, 1)
    buffer.fill(np.int32(4), stream=cpu.default_stream)
    assert view[0] == 4
    compiled("cpu").slow_append[1, 1](buffer, 2)
    assert view[0] == 42
    compiled("cpu").slow_append[1, 1](buffer.handle, 3)
    assert view[0] == 423


def test_launches_return_at_once_again_when_the_view_is_gone(cpu):
    array, waiting = cuore.zeros(1, "int32"), [True]
    assert np.from_dlpack(array)[0] == 0
    cuore.host_launch(cpu.default_stream, lambda: [time.sleep(0.001) for _ in range(5000) if waiting])
    compiled("cpu").append[1, 1](array, 1)
    assert not cpu.default_stream.record().is_done
    waiting.clear()


def test_the_array_interfaces_stream_is_ordered_with_later_launches(device, module, stream, x):
    address = x.__cuda_array_interface__["data"][0]
    module.slow_append[1, 1](address, 1)
    module.slow_append[1, 1, stream](x, 2)
    module.append[1, 1](address, 3)
    assert x.item() == 123


def test_branches_that_share_an_array_are_ordered(device, module, x):
    builder = device.create_graph_builder().begin_building()
    left, right = builder.split(2)
    module.slow_append[1, 1, right](x, 1)
    module.slow_append[1, 1, left](x, 2)
    module.append[1, 1, right](x, 3)
    GraphBuilder.join(left, right).end_building().complete().launch()
    assert x.item() == 123


@pytest.mark.parametrize("work", ["launch", "fill", "host function", "graph"])
def test_a_capture_objects_to_work_that_it_would_lack(device, module, stream, x, work):
    other = cuore.zeros(1, "int32")
    device.sync()  # Work on its bare buffer would not wait for the zeros.
    graph = cuore.capture(module.append[1, 1], other, 1)
    outside = {
        "launch": lambda: module.append[1, 1, stream](x, 2),
        "fill": lambda: other.buffer.fill(0, stream=stream),
        "host function": lambda: cuore.host_launch(stream, int),
        "graph": lambda: graph.launch(stream),
    }[work]
    with pytest.raises(cuore.CaptureError, match="ran on another stream"):
        cuore.capture(lambda: (module.append[1, 1](x, 1), outside()))


def test_a_stream_that_waits_for_a_capture_is_part_of_it(device, module, stream, x):
    def step():
        stream.wait(device.default_stream)
        module.slow_append[1, 1](x, 1)
        module.append[1, 1, stream](x, 2)
        module.copy[1, 1, stream](x, cuore.empty(1, "int32", stream=stream))

    graph = cuore.capture(step)
    graph()
    graph()
    assert x.item() == 1212


def test_an_array_passes_through_many_streams(device, module, x):
    streams = [device.create_stream() for _ in range(8)]
    module.slow_append[1, 1, streams[0]](x, 9)
    for digit, each in enumerate(streams[1:], 1):
        module.append[1, 1, each](x, digit)
    assert x.item() == 91234567


@pytest.mark.skip_on("windows", reason="counts threads in /proc")
def test_streams_that_wait_for_others_hold_no_threads(device, module, gate):
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    x, streams = cuore.zeros(1, "int32"), [device.create_stream() for _ in range(200)]
    device.sync()
    gate.hold(streams[0])
    before = threads()
    for number, stream in enumerate(streams):
        module.append[1, 1, stream](x, number % 10 if number > 194 else 0)
    assert threads() < before + 10
    gate.open()
    assert x.item() == 56789
