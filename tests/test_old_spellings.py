"""`import cuore` takes the spellings of cuda.core 0.3 that conflict with nothing, and otherwise means 1.x."""

import numpy as np
import pytest

import cuore
import cuore.compat

SOURCE = """
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);
extern "C" __global__ void choose(unsigned long long handle) { cudaGraphSetConditional(handle, 1); }
extern "C" __global__ void count(int* p) { if (blockIdx.x == 0) *p += gridDim.x; }
"""


def test_options_take_either_name_but_not_both(device):
    options = cuore.EventOptions(enable_timing=True)
    options.busy_waited_sync = True
    assert options == cuore.EventOptions(timing_enabled=True, blocking_sync=True)
    event = device.create_event(options)
    assert (event.is_timing_disabled, event.is_sync_busy_waited, event.is_ipc_supported) == (
        False,
        True,
        False,
    )

    config = cuore.LaunchConfig(grid=1, block=1, cooperative_launch=True)
    assert (config.is_cooperative, config.cooperative_launch) == (True, True)
    with pytest.raises(TypeError, match="cooperative_launch is the old name of is_cooperative"):
        cuore.LaunchConfig(grid=1, block=1, cooperative_launch=True, is_cooperative=False)
    with pytest.raises(TypeError, match="blocks"):
        cuore.LaunchConfig(grid=1, blocks=1)


def test_graph_spellings(device):
    module, stream, total = cuore.compile(SOURCE), device.create_stream(), cuore.zeros(1, np.int32)
    choose, count, one = module.choose, module.count, cuore.LaunchConfig(grid=1, block=1)
    device.sync()
    builder = device.create_graph_builder().begin_building()
    handle = builder.create_conditional_handle()
    cuore.launch(builder, one, choose, handle)
    arm = builder.if_cond(handle=handle).begin_building()
    cuore.launch(arm, one, count, total)
    arm.end_building()
    graph = builder.end_building().complete(cuore.GraphCompleteOptions())
    assert isinstance(graph, cuore.Graph)
    graph.launch(stream)
    stream.sync()
    assert total.to_numpy() == [1]


def test_each_version_keeps_its_meaning_in_one_process(device):
    blocks = {}
    with cuore.compat.install():
        import cuda.core.experimental

        for api in (cuore, cuda.core, cuda.core.experimental):
            total = np.zeros(1, np.int32)
            kernel = api.Program(SOURCE, "c++").compile("cubin").get_kernel("count")
            api.launch(api.Device().default_stream, api.LaunchConfig(4, 2, 1), kernel, total)
            blocks[api.__name__] = total[0], callable(kernel.attributes.num_regs)
    assert blocks == {"cuore": (8, False), "cuda.core": (8, False), "cuda.core.experimental": (4, True)}


@pytest.mark.parametrize(
    "program",
    [
        "from cuore.system import num_devices, devices; assert num_devices == len(devices) == 2",
        "from cuore import Device; Device().create_event({'enable_timing': True}).is_timing_disabled",
        "import cuore; assert cuore.system.driver_version >= (12, 0)",
    ],
)
def test_they_are_there_whatever_is_imported_first(run_python, program):
    run_python(program, CUORE_BACKEND="cpu", CUORE_CPU_DEVICES="2")
