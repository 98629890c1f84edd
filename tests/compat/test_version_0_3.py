"""cuda.core.experimental: what 0.3 spells or means differently from 1.x."""

import ctypes
import dataclasses
import gc
import importlib.metadata
import pickle
import warnings

import numpy as np
import pytest

ONE = np.int32(1)
SET = 'extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);'


@pytest.fixture
def graph_nodes(is_real):
    if is_real and not importlib.metadata.version("cuda-bindings").startswith("12."):
        pytest.skip("cuda.core 0.3 adds nodes to a graph with CUDA 12's bindings only")


def test_the_system_is_an_object(old, old_bench):
    from cuda.core.experimental.system import devices, driver_version, num_devices

    assert num_devices == old.system.num_devices == len(devices) >= 1
    assert devices[0] is old.Device(0)
    assert driver_version >= (12, 0)


def test_private_modules_hold_the_rest(old, old_bench):
    from cuda.core.experimental._context import Context
    from cuda.core.experimental._module import Kernel
    from cuda.core.experimental._stream import IsStreamT, Stream
    from cuda.core.experimental._utils.cuda_utils import CUDAError, NVRTCError, handle_return, nvrtc

    assert isinstance(old_bench.device.context, Context)
    assert isinstance(old_bench.add, Kernel)
    assert Stream is old.Stream
    assert hasattr(IsStreamT, "__cuda_stream__")
    assert issubclass(NVRTCError, CUDAError)
    assert len(handle_return(nvrtc.nvrtcVersion())) == 2
    with pytest.raises(NVRTCError):
        handle_return((nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_INPUT,))


def test_objects_lead_to_objects_of_the_same_version(old, old_bench):
    device, stream = old_bench.device, old_bench.stream
    event = stream.record()
    assert stream.device is event.device is device
    assert isinstance(event, old.Event)
    assert isinstance(device.default_stream, old.Stream)
    assert isinstance(device.memory_resource, old.MemoryResource)
    assert isinstance(device.allocate(4).copy_to(stream=stream), old.Buffer)
    assert isinstance(stream.create_graph_builder(), old.GraphBuilder)


def test_event_spellings(old, old_bench):
    options = dataclasses.replace(old.EventOptions(enable_timing=True), busy_waited_sync=True)
    assert (options.enable_timing, options.busy_waited_sync, options.support_ipc) == (True, True, False)
    start, end = (
        old_bench.stream.record(options=options),
        old_bench.stream.record(options={"enable_timing": True}),
    )
    end.sync()
    assert end - start >= 0
    assert (start.is_timing_disabled, start.is_sync_busy_waited, end.is_sync_busy_waited) == (
        False,
        True,
        False,
    )
    assert old_bench.stream.record().is_timing_disabled


def test_the_grid_counts_blocks(old_bench):
    from cuda.core.experimental._utils.cuda_utils import CUDAError

    buffer, values = old_bench.pinned([0])
    kernel = old_bench.kernel("int* p", "*p = gridDim.x;")
    old_bench.launch(kernel, int(buffer.handle), grid=4, cluster=2)
    old_bench.stream.sync()
    assert values[0] == 4
    with pytest.raises(CUDAError):
        old_bench.launch(kernel, int(buffer.handle), grid=3, cluster=2)


def test_a_launch_config_is_a_dataclass(old, old_bench):
    config = dataclasses.replace(old.LaunchConfig(grid=2, block=(4, 2)), cooperative_launch=True)
    assert dataclasses.astuple(config) == ((2, 1, 1), None, (4, 2, 1), 0, True)
    assert pickle.loads(pickle.dumps(config)) == config
    with pytest.raises(ValueError, match="block"):
        old.LaunchConfig(grid=1, block=0)
    with pytest.raises(ValueError, match=r"cooperative|exceeds"):
        old_bench.launch(old_bench.add, 0, ONE, grid=1 << 20, cooperative_launch=True)


def test_kernel_attributes_are_methods(old, old_bench):
    kernel = old_bench.add
    assert kernel.attributes.max_threads_per_block() == 1024
    assert kernel.attributes.num_regs(device_id=0) == kernel.attributes.num_regs() > 0
    config = old.LaunchConfig(grid=4, cluster=2, block=32)
    assert kernel.occupancy.max_active_clusters(config) >= 1
    assert kernel.occupancy.max_potential_cluster_size(config, old_bench.stream) >= 2
    assert kernel.occupancy.max_potential_block_size(0, 64).max_block_size == 64


def test_no_stream_is_a_value_error(old, old_bench):
    first, second = old_bench.device.allocate(4), old_bench.device.allocate(4, old_bench.stream)
    with pytest.raises(ValueError, match="stream"):
        old.launch(None, old.LaunchConfig(grid=1, block=1), old_bench.add, first, ONE)
    with pytest.raises(ValueError, match="stream"):
        first.copy_from(second, stream=None)
    with pytest.raises(ValueError, match="stream"):
        first.copy_to(second, stream=None)


def test_a_foreign_stream_launches_quietly(old_bench):
    class Foreign:
        def __cuda_stream__(self):
            return old_bench.stream.__cuda_stream__()

    buffer, kernel = old_bench.upload([1]), old_bench.add
    with warnings.catch_warnings(action="error"):
        old_bench.launch(kernel, buffer, ONE, on=Foreign())
    assert old_bench.download(buffer) == [2]


def test_buffer_handles_are_as_allocated(old, old_bench):
    from cuda.bindings.driver import CUdeviceptr

    buffer = old_bench.device.allocate(4)
    assert isinstance(buffer.handle, CUdeviceptr)
    borrowed = old.Buffer.from_handle(int(buffer.handle), 4)
    assert borrowed.handle == int(buffer.handle)
    for name in ("is_device_accessible", "is_host_accessible", "device_id"):
        with pytest.raises(NotImplementedError):
            getattr(borrowed, name)
    buffer.close()
    assert (buffer.handle, buffer.memory_resource) == (0, None)
    memory = (ctypes.c_byte * 4)()
    assert old.Buffer.from_handle(ptr=memory, size=4).handle is memory


def test_pinned_memory_has_no_device(old, old_bench):
    resource = old.LegacyPinnedMemoryResource()
    buffer = resource.allocate(8)
    for each in (resource, buffer):
        with pytest.raises(RuntimeError):
            _ = each.device_id
    assert np.from_dlpack(buffer).shape == (8,)


def test_a_users_resource_gets_its_stream_by_position(old, old_bench):
    backing, freed = old_bench.upload([6]), []

    class Resource(old.MemoryResource):
        is_device_accessible, is_host_accessible, device_id = True, False, 0

        def __init__(self):
            pass

        def allocate(self, size, queue=None):
            return old.Buffer.from_handle(backing.handle, size, self)

        def deallocate(self, pointer, size, queue=None):
            freed.append((type(pointer), size, queue))

    with pytest.raises(TypeError, match="abstract"):
        old.MemoryResource()
    resource = Resource()
    buffer = resource.allocate(4)
    assert buffer.memory_resource is resource
    assert old_bench.download(buffer) == [6]
    buffer.close(old_bench.stream)
    device = old_bench.device
    usual, device.memory_resource = device.memory_resource, resource
    try:
        device.allocate(2, old_bench.stream)
    finally:
        device.memory_resource = usual
    gc.collect()
    assert freed == [(type(backing.handle), 4, old_bench.stream), (type(backing.handle), 2, None)]


def test_program_options(old, old_bench):
    assert old.ProgramOptions().name == "<default program>"
    by_position = old.ProgramOptions("name", *[None] * 20, True, "c++17")
    assert (by_position.no_source_include, by_position.std) == (True, "c++17")
    code = old.Program('extern "C" __global__ void k() {}', "c++").compile("cubin")
    assert code.name == "<default program>"
    for copy in (pickle.loads(pickle.dumps(code)), old.ObjectCode.from_cubin(code.code)):
        assert isinstance(copy, old.ObjectCode)
        assert copy.get_kernel("k").attributes.shared_size_bytes() == 0


def test_the_linker_names_its_backend(old, old_bench):
    part = old_bench.compile('extern "C" __global__ void k() {}', "ptx", relocatable_device_code=True)
    linker = old.Linker(part, options=old.LinkerOptions(arch=old_bench.arch))
    assert linker.backend == "nvJitLink"
    assert linker.link("cubin").get_kernel("k").attributes.shared_size_bytes() == 0


def test_views_are_constructed(old):
    @old.utils.args_viewable_as_strided_memory((0,))
    def view_of(array):
        return array.view(-1)

    array = np.zeros((2, 3))[:, ::2]
    with warnings.catch_warnings(action="error"):
        views = old.utils.StridedMemoryView(array, -1), view_of(array)
    for view in views:
        assert isinstance(view, old.utils.StridedMemoryView)
        assert (view.shape, view.strides) == ((2, 2), (3, 2))


@pytest.mark.usefixtures("graph_nodes")
def test_graph_spellings(old, old_bench):
    bench, buffer = old_bench, old_bench.upload([0])
    choose, add = bench.kernel("unsigned long long h", "cudaGraphSetConditional(h, 1);", SET), bench.add
    builder = bench.device.create_graph_builder().begin_building()
    handles = [builder.create_conditional_handle() for _ in range(2)]
    for handle in handles:
        bench.launch(choose, handle, on=builder)
    arms = builder.if_cond(handles[0]), *builder.if_else(handle=handles[1])
    for arm, amount in zip(arms, (1, 10, 100), strict=True):
        assert isinstance(arm, old.GraphBuilder)
        bench.launch(add, buffer, np.int32(amount), on=arm.begin_building())
        arm.end_building()
    graph = builder.end_building().complete(old.GraphCompleteOptions())
    assert isinstance(graph, old.Graph)
    graph.launch(bench.stream)
    assert bench.download(buffer) == [11]


@pytest.mark.usefixtures("graph_nodes")
def test_child_graphs_and_update(old_bench):
    bench, buffer, add = old_bench, old_bench.upload([0]), old_bench.add

    def parent_of(amount):
        child = bench.device.create_graph_builder().begin_building()
        bench.launch(add, buffer, np.int32(amount), on=child)
        child.end_building()
        parent = bench.device.create_graph_builder().begin_building()
        parent.add_child(child_graph=child)
        return parent.end_building()

    graph = parent_of(1).complete()
    graph.launch(bench.stream)
    graph.update(builder=parent_of(10))
    graph.launch(bench.stream)
    assert bench.download(buffer) == [11]
