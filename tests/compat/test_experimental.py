"""`cuore.experimental` is cuda.core 0.3, and shares a process with 1.x without changing it."""

import importlib
import pickle
import pkgutil

import numpy as np
import pytest

import cuore
import cuore.compat
from cuore import experimental

COUNT = 'extern "C" __global__ void count(int* p) { if (blockIdx.x == 0) *p += gridDim.x; }'


def test_the_redirection_gives_the_same_modules():
    names = [each.name for each in pkgutil.walk_packages(experimental.__path__, "cuore.experimental.")]
    assert "cuore.experimental._utils.cuda_utils" in names
    with cuore.compat.install():
        for name in ("cuore.experimental", *names):
            module = importlib.import_module(name.replace("cuore", "cuda.core"))
            assert module is importlib.import_module(name)
            assert module.__spec__.name == name
        with pytest.raises(ModuleNotFoundError, match=r"cuda\.core\.experimental\.absent"):
            importlib.import_module("cuda.core.experimental.absent")


def test_each_version_keeps_its_meaning_in_one_process(device):
    seen = []
    for api in (cuore, experimental, cuore):
        total = np.zeros(1, np.int32)
        kernel = api.Program(COUNT, "c++").compile("cubin").get_kernel("count")
        kernel = pickle.loads(pickle.dumps(kernel))
        api.launch(api.Device().default_stream, api.LaunchConfig(4, 2, 1), kernel, total)
        seen.append((total[0], callable(kernel.attributes.num_regs)))
    assert seen == [(8, False), (4, True), (8, False)]


@pytest.mark.parametrize(("maker", "user"), [(cuore, experimental), (experimental, cuore)])
def test_objects_keep_their_class_in_the_other_version(device, maker, user):
    event, stream = maker.Device().create_event(), maker.Device().create_stream()
    other = user.Device().create_stream()
    assert other.record(event) is event
    other.wait(event)
    assert user.Device().create_stream(stream) == stream
    builder = maker.Device().create_graph_builder().begin_building()
    joined = experimental.GraphBuilder.join(*builder.split(2))
    joined.end_building()
    assert (type(event), type(stream), type(joined.stream)) == (maker.Event, maker.Stream, maker.Stream)
    assert event.device is stream.device is maker.Device()
    assert cuore.zeros(2, device=user.Device(), stream=stream).to_numpy().tolist() == [0, 0]


def test_each_version_refuses_the_keywords_of_the_other(device):
    with pytest.raises(TypeError, match="cooperative_launch"):
        cuore.LaunchConfig(grid=1, block=1, cooperative_launch=True)
    with pytest.raises(TypeError, match="enable_timing"):
        device.create_event({"enable_timing": True})
    with pytest.raises(TypeError, match="timing_enabled"):
        experimental.Device().create_event({"timing_enabled": True})


def test_untimed_events_name_the_option_of_their_version(device):
    stream = experimental.Device().default_stream
    with pytest.raises(RuntimeError, match="enable_timing=True"):
        stream.record() - stream.record()


def test_event_options_pickle():
    options = experimental.EventOptions(busy_waited_sync=True)
    assert pickle.loads(pickle.dumps(options)) == options


def test_the_private_modules_are_there_from_the_start(run_python):
    run_python("""
        from cuore import experimental as old
        old._context.Context, old._dlpack.DLDeviceType, old._memoryview.StridedMemoryView
        assert old._utils.cuda_utils.handle_return(old._utils.cuda_utils.nvrtc.nvrtcVersion())
    """)
