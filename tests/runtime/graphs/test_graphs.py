import ctypes
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuore
from cuore import CaptureError, LaunchConfig, launch
from cuore.graph import GraphBuilder, GraphCompleteOptions, GraphDebugPrintOptions

SOURCE = r"""
extern "C" {
__device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
__global__ void append(int* digits, int digit) { *digits = *digits * 10 + digit; }
__global__ void add(int* sum, const int* a, const int* b) { *sum = *a + *b; }
__global__ void choose(unsigned long long condition, const int* value) {
    cudaGraphSetConditional(condition, *value);
}
__global__ void count_down(unsigned long long condition, int* left) {
    cudaGraphSetConditional(condition, --*left);
}
}
"""


@pytest.fixture
def builder(device):
    with device.create_graph_builder() as made:
        yield made.begin_building()


def pinned(*values):
    """One array for each value, which both the host and the device reach."""
    memory = cuore.LegacyPinnedMemoryResource().allocate(4 * len(values))
    cells = np.from_dlpack(memory).view("int32")
    cells[:] = values
    return cells if len(values) == 1 else cells.reshape(-1, 1)


def run(graph, stream, times=1):
    for _ in range(times):
        graph.launch(stream)
    stream.sync()


def test_work_runs_at_launch_and_in_order(device, module, stream, builder, read):
    digits, out = device.allocate(4, stream=stream), device.allocate(4, stream=stream)
    digits.fill(0, stream=builder)
    launch(builder, LaunchConfig(grid=1, block=1), module.append, digits, 1)
    module.append[1, 1, builder.stream](digits, 2)
    digits.copy_to(out, stream=builder)
    out.fill(0, stream=stream)
    graph = builder.end_building().complete(GraphCompleteOptions(upload_stream=stream))
    assert read(out)[0] == 0
    run(graph, stream, times=2)
    assert read(out)[0] == 12


def test_a_builder_checks_its_state(device):
    builder = device.create_graph_builder()
    for misuse in (builder.complete, builder.end_building, builder.create_condition):
        with pytest.raises(CaptureError, match="building"):
            misuse()
    with pytest.raises(ValueError, match="mode"):
        builder.begin_building("eager")
    assert builder.begin_building("thread_local").is_building
    with pytest.raises(RuntimeError, match="not finished building"):
        builder.complete()
    graph = builder.end_building().complete({"use_node_priority": True})
    with pytest.raises(RuntimeError, match="only once"):
        builder.begin_building()
    for closed, use in ((builder, builder.complete), (graph, graph.launch)):
        closed.close()
        assert closed.is_closed
        with pytest.raises(cuore.CUDAError, match="closed"):
            use()
    with pytest.raises(CaptureError, match="default stream"):
        device.default_stream.create_graph_builder().begin_building()


def test_a_refusal_leaves_the_capture_usable(device, module, stream, builder):
    digits, outside = pinned(0), stream.record()
    for misuse in (
        builder.stream.sync,
        device.sync,
        builder.stream.record().sync,
        lambda: builder.stream.wait(outside),
        lambda: device.allocate(4, stream=builder),
    ):
        with pytest.raises(CaptureError):
            misuse()
    with pytest.raises(cuore.InvalidValueError, match="pageable"):
        module.append[1, 1, builder](np.zeros(1, "int32"), 1)
    module.append[1, 1, builder](digits, 7)
    run(builder.end_building().complete(), stream)
    assert digits[0] == 7


def test_a_dropped_builder_frees_its_stream(module, stream):
    digits = pinned(0)
    builder = stream.create_graph_builder().begin_building()
    module.append[1, 1, stream](digits, 1)
    del builder
    module.append[1, 1, stream](digits, 2)
    assert digits[0] == 2


def test_branches_split_and_join(device, module, stream, builder):
    a, b, total = pinned(0, 0, 0)
    module.append[1, 1, builder](b, 1)
    left, right, idle = builder.split(3)
    assert (left, left.is_join_required, right.is_join_required) == (builder, False, True)
    module.append[1, 1, left](a, 5)
    module.append[1, 1, right](b, 2)
    with pytest.raises(CaptureError, match="join"):
        right.end_building()
    assert GraphBuilder.join(right, idle, left) is builder
    assert right.is_closed
    module.add[1, 1, builder](total, a, b)
    run(builder.end_building().complete(), stream)
    assert total[0] == 17


def test_a_stream_joins_a_capture_by_waiting(device, module, stream, builder):
    digits, side = pinned(0), device.create_stream()
    module.append[1, 1, builder](digits, 1)
    side.wait(builder.stream.record())
    module.append[1, 1, side](digits, 2)
    graph = builder.end_building().complete()
    module.append[1, 1, side](digits, 9)
    run(graph, stream)
    assert digits[0] == 912


def test_graphs_nest(device, module, stream, builder):
    digits = pinned(0)
    with device.create_graph_builder().begin_building() as child:
        module.append[1, 1, child](digits, 2)
        module.append[1, 1, builder](digits, 1)
        builder.embed(child.end_building())
        module.append[1, 1, builder](digits, 3)
        child.complete().launch(builder)
    gc.collect()
    run(builder.end_building().complete(), stream)
    assert digits[0] == 1232


@pytest.mark.parametrize(
    ("bodies", "outcomes"),
    [
        (lambda builder, condition: [builder.if_then(condition)], [9, 19, 19, 19]),
        (lambda builder, condition: builder.if_else(condition), [29, 19, 19, 19]),
        (lambda builder, condition: builder.switch(condition, 3), [19, 29, 39, 9]),
    ],
    ids=["if_then", "if_else", "switch"],
)
def test_a_kernel_chooses_the_branch(module, stream, builder, bodies, outcomes):
    digits, value = pinned(0, 0)
    condition = builder.create_condition()
    module.choose[1, 1, builder](condition, value)
    for digit, body in enumerate(bodies(builder, condition), 1):
        module.append[1, 1, body.begin_building()](digits, digit)
        body.end_building()
    module.append[1, 1, builder](digits, 9)
    graph = builder.end_building().complete()
    for choice, outcome in enumerate(outcomes):
        digits[0], value[0] = 0, choice
        run(graph, stream)
        assert digits[0] == outcome


def test_a_loop_holds_a_branch_and_starts_from_its_default(module, stream, builder):
    digits, left = pinned(0, 0)
    again = builder.create_condition(default_value=1)
    loop = builder.while_loop(again).begin_building()
    module.count_down[1, 1, loop](again, left)
    not_last = loop.create_condition()
    module.choose[1, 1, loop](not_last, left)
    for digit, body in enumerate(loop.if_else(not_last), 1):
        module.append[1, 1, body.begin_building()](digits, digit)
        body.end_building()
    with pytest.raises(CaptureError, match="still building"):
        builder.end_building()
    loop.end_building()
    graph = builder.end_building().complete()
    for turns, outcome in ((4, 1112), (1, 2)):
        digits[0], left[0] = 0, turns
        run(graph, stream)
        assert digits[0] == outcome


def test_what_a_gpu_forbids_is_refused_everywhere(device, builder):
    condition = builder.create_condition(0)
    body = builder.if_then(condition).begin_building()
    with pytest.raises(CaptureError, match="callbacks"):
        body.callback(print)
    with pytest.raises(CaptureError, match="cannot allocate"):
        cuore.GraphMemoryResource(device).allocate(4, stream=body)
    with pytest.raises(cuore.InvalidValueError, match="one node"):
        builder.if_then(condition)
    body.end_building()
    with builder.end_building().complete(), pytest.raises(CaptureError, match="one graph at a time"):
        builder.complete()
    with device.create_graph_builder().begin_building() as parent:
        with pytest.raises(CaptureError, match="child graph"):
            parent.embed(builder)
        parent.create_condition()
        with pytest.raises(CaptureError, match="never given"):
            parent.end_building().complete()


def test_a_wrong_condition_is_a_fault(cpu, compiled):
    with pytest.raises(cuore.KernelFaultError, match="no graph's condition"):
        compiled("cpu").choose[1, 1](2**40, np.ones(1, "int32"))


def test_a_fault_stops_the_graph_and_is_sticky(cpu, compiled):
    append, digits = compiled("cpu").append[1, 1], pinned(0)
    graph = cuore.capture(lambda: (append(digits, 1), append(None, 2), append(digits, 3)))
    graph.launch()
    for use in (cpu.sync, graph.launch):
        with pytest.raises(cuore.KernelFaultError, match="append"):
            use()
    assert digits[0] == 1


def test_a_graph_belongs_to_its_builders_device(run_python):
    program = """
        import cuore
        first, second = cuore.Device(0), cuore.Device(1)
        first.set_current()
        builder = second.create_graph_builder().begin_building()
        builder.callback(lambda: print("ran"))
        graph = builder.end_building().complete()
        graph.launch()
        second.sync()
        print(builder.stream.device is second, cuore.Device() is first)
        try:
            graph.launch(first.default_stream)
        except cuore.InvalidValueError:
            print("refused")
    """
    assert run_python(program, CUORE_BACKEND="cpu", CUORE_CPU_DEVICES="2") == "ran\nTrue True\nrefused\n"


def test_threads_capture_at_once(device, module):
    append = module.append[1, 1]

    def work(digit):
        device.set_current()
        digits = pinned(0)
        for _ in range(5):
            cuore.capture(append, digits, digit).launch()
        device.default_stream.sync()
        return digits

    with ThreadPoolExecutor(4) as pool:
        assert [digits[0] for digits in list(pool.map(work, (1, 2, 3, 4)))] == [11111, 22222, 33333, 44444]


def test_reset_ends_an_endless_loop(cpu):
    builder = cpu.create_graph_builder().begin_building()
    builder.while_loop(builder.create_condition(1))
    builder.end_building().complete().launch()
    done = cpu.default_stream.record()
    assert not done.is_done
    with pytest.raises(cuore.KernelFaultError, match="cancelled work that had not ended"):
        cpu.reset()
    assert done.is_done


def test_an_update_changes_later_launches_only(device, module, stream, gate):
    digits = pinned(0)

    def build(*appended):
        builder = device.create_graph_builder().begin_building()
        for digit in appended:
            module.append[1, 1, builder](digits, digit)
        return builder.end_building()

    graph, other = build(1, 2).complete(), build(3, 4)
    gate.hold(stream)
    graph.launch(stream)
    graph.update(other)
    other.close()
    with pytest.raises(cuore.InvalidValueError, match="nodes or their dependencies differ"):
        graph.update(build(5))
    gate.open()
    run(graph, stream)
    assert digits[0] == 1234


def test_launches_of_one_graph_do_not_overlap(device, module, stream, builder, gate):
    module.append[1, 1, builder](pinned(0), 1)
    graph, other = builder.end_building().complete(), device.create_stream()
    gate.hold(stream)
    graph.launch(stream)
    graph.launch(other)
    assert not other.record().is_done


def test_a_graph_owns_its_kernel_and_arguments(device, stream, gate):
    class Resource(cuore.MemoryResource):
        def deallocate(self, ptr, size, stream=None):
            freed.append(ptr)

    freed, digits = [], pinned(0)
    scratch = device.allocate(4, stream=stream)
    scratch.fill(1, stream=stream)
    lent = cuore.Buffer.from_handle(digits.ctypes.data, 4, Resource())
    kernel = cuore.compile('extern "C" __global__ void copy(int* to, int* from) { *to = *from; }').copy
    with device.create_graph_builder().begin_building() as builder:
        kernel[1, 1, builder](lent, scratch)
        graph = builder.end_building().complete()
    lent.close()
    del kernel, scratch, builder
    gc.collect()
    device.allocate(4, stream=stream).fill(2, stream=stream)
    gate.hold(stream)
    graph.launch(stream)
    graph.close()
    assert not freed
    gate.open()
    stream.sync()
    assert (digits[0], freed) == (0x01010101, [digits.ctypes.data])


def test_memory_dropped_during_a_capture_stays_out_of_it(device, module, stream):
    digits, unrelated = pinned(0), device.allocate(4, stream=stream)
    unrelated.fill(0, stream=stream)
    with stream.create_graph_builder().begin_building() as builder:
        del unrelated
        module.append[1, 1, stream](digits, 3)
        run(builder.end_building().complete(), stream, times=2)
    assert digits[0] == 33


def test_a_graph_allocates(device, module, stream, builder, read, tmp_path):
    resource, one = cuore.GraphMemoryResource(device), pinned(1)
    with pytest.raises(RuntimeError, match="graph is building"):
        resource.allocate(4, stream=stream)
    out = resource.allocate(4, stream=builder)
    with resource.allocate(4, stream=builder) as temporary:
        module.add[1, 1, builder](temporary, one, one)
        module.add[1, 1, builder.split(2)[1]](out, temporary, one)
    graph = builder.end_building().complete()
    for value in (1, 5):
        one[0] = value
        graph.launch(stream)
        assert read(out)[0] == 3 * value
    builder.debug_dot_print(tmp_path / "graph.dot")
    text = (tmp_path / "graph.dot").read_text()
    assert (text.count("MEM_ALLOC"), text.count("MEM_FREE")) == (2, 1)
    assert resource.attributes.used_mem_high >= resource.attributes.used_mem_current > 0
    for owner in (out, graph, builder):
        owner.close()
    gc.collect()
    device.sync()
    resource.trim()
    resource.attributes.reserved_mem_high = 0
    assert resource.attributes.reserved_mem_high == resource.attributes.reserved_mem_current == 0


@pytest.mark.parametrize("spell", [str, bytes, lambda path: path], ids=["str", "bytes", "Path"])
def test_dot_names_the_kernels(module, builder, tmp_path, spell):
    module.append[1, 1, builder](pinned(0), 1)
    module.add[7, 1, builder](*pinned(0, 0, 0))
    builder.end_building()
    path = tmp_path / "gráph.dot"
    builder.debug_dot_print(spell(path), GraphDebugPrintOptions(verbose=True))
    text = path.read_text()
    assert text.startswith("digraph")
    assert ("append" in text, text.count("->")) == (True, 1)
    with pytest.raises(FileNotFoundError):
        builder.debug_dot_print(spell(tmp_path / "missing" / "graph.dot"))


def test_callbacks_run_between_kernels(module, stream, builder):
    digits, seen = pinned(0), []

    def look():
        seen.append(int(digits[0]))

    alive = weakref.ref(look)
    module.append[1, 1, builder](digits, 1)
    builder.callback(look)
    del look
    graph = builder.end_building().complete()
    builder.close()
    run(graph, stream, times=3)
    assert seen == [1, 11, 111]
    graph.close()
    assert alive() is None


def test_host_launch_is_ordered_and_copies_its_data(stream, gate):
    seen, data = [], bytearray(b"ab")
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda at: seen.append(ctypes.string_at(at, 2)))
    gate.hold(stream)
    cuore.host_launch(stream, lambda: seen.append("first"))
    cuore.host_launch(stream, function, user_data=data)
    data[:], copied = b"cd", bytearray(2)
    cuore.host_launch(stream, cuore.HOST_COPY_FN, user_data=cuore.pack_host_copy_args(copied, data, 2))
    del function
    assert not seen
    gate.open()
    stream.sync()
    assert (seen, copied) == (["first", b"ab"], b"cd")


def test_host_functions_may_fill_their_stream(backend, run_python):
    program = """
        import time, cuore
        device, seen = cuore.Device(), []
        stream = device.create_stream()
        cuore.host_launch(stream, lambda: time.sleep(0.3))
        for turn in range(5000):
            cuore.host_launch(stream, lambda turn=turn: seen.append(turn))
            stream.record()
        stream.sync()
        assert seen == list(range(5000))
    """
    run_python(program, CUORE_BACKEND=backend)


def test_a_host_function_cannot_use_the_device(device, kernels, stream):
    array = cuore.zeros(1, "int32")
    launch = kernels.set[1, 1]
    uses = stream.sync, device.sync, device.reset, array.to_numpy, lambda: launch(array, 1)
    for use in uses:
        cuore.host_launch(stream, use)
        with pytest.raises(cuore.HostFunctionError, match="cannot use the device, which is waiting for it"):
            stream.sync()


def test_bad_host_functions_are_refused(stream):
    data = bytearray(4)
    for error, misuse in (
        (TypeError, lambda: cuore.host_launch(stream, 3)),
        (TypeError, lambda: cuore.host_launch(stream, ctypes.CFUNCTYPE(ctypes.c_int)(int))),
        (ValueError, lambda: cuore.host_launch(stream, print, user_data=b"x")),
        (ValueError, lambda: cuore.host_launch(stream, cuore.HOST_COPY_FN)),
        (ValueError, lambda: cuore.pack_host_copy_args(data, b"abc", 4)),
        (ValueError, lambda: cuore.pack_host_copy_args(data, data, 4)),
        (BufferError, lambda: cuore.pack_host_copy_args(b"abcd", data, 4)),
        (OverflowError, lambda: cuore.pack_host_copy_args(data, -1, 4)),
    ):
        with pytest.raises(error):
            misuse()


@pytest.mark.parametrize("ending", ["", "cuore.deinit()"])
def test_a_process_may_end_with_graphs_alive(backend, run_python, ending):
    program = f"""
        import cuore
        cuore.init()
        device = cuore.Device()
        kernel = cuore.compile("__global__ void set(int* out) {{ *out = 1; }}").set
        builder = device.create_graph_builder().begin_building()
        out = cuore.GraphMemoryResource(device).allocate(4, stream=builder)
        kernel[1, 1, builder](out)
        builder.callback(lambda: print("ran"))
        cycle = [builder.end_building().complete(), out]
        cycle.append(cycle)
        cycle[0].launch(device.create_stream())
        unfinished = device.create_graph_builder().begin_building()
        body = unfinished.if_then(unfinished.create_condition()).begin_building()
        {ending}
    """
    assert run_python(program, CUORE_BACKEND=backend) == "ran\n"
