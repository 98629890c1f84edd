import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuore
from cuore import LaunchConfig, launch


def test_a_config_pads_its_dimensions():
    config = LaunchConfig(grid=4, block=(2, 3))
    assert (config.grid, config.cluster, config.block, config.shmem_size) == ((4, 1, 1), None, (2, 3, 1), 0)
    assert {pickle.loads(pickle.dumps(config))} == {config}


@pytest.mark.parametrize("grid", [0, -1, (), (1, 0), (1, 1, 1, 1), 2.0, "2", [2], None, 2**32])
def test_a_bad_dimension_is_refused(grid):
    with pytest.raises(ValueError, match="grid must be"):
        LaunchConfig(grid=grid, block=1)


def test_the_shape_reaches_the_kernel(kernels, stream):
    out = np.zeros(6, "uint32")
    kernels.shape[[2, np.int64(3)], (4, 5, 6)](out)
    assert list(out) == [2, 3, 1, 4, 5, 6]
    launch(stream, LaunchConfig(grid=7, block=(1, 2)), kernels.shape, out)
    assert list(out) == [7, 1, 1, 1, 2, 1]


def test_a_grid_counts_clusters(device, kernels, stream):
    if not device.properties.cluster_launch:
        pytest.skip("needs clusters")
    out = np.zeros(6, "uint32")
    launch(stream, LaunchConfig(grid=3, cluster=2, block=1), kernels.shape, out)
    assert out[0] == 6


@pytest.mark.parametrize(
    ("shape", "complaint"),
    [
        ({"grid": 1, "block": (32, 33)}, "1056 threads; the device's limit is 1024"),
        ({"grid": 1, "block": (1, 1, 65)}, "65 threads in z"),
        ({"grid": 1, "block": 65}, "allow 64"),
        ({"grid": (1, 65536), "block": 1}, "65536 blocks in y"),
        ({"grid": 1, "block": 1, "cluster": 32}, "cluster"),
        ({"grid": 10**6, "block": 64, "is_cooperative": True}, "cooperative launch of 1000000 blocks"),
    ],
)
def test_limits_are_enforced(kernels, stream, shape, complaint):
    with pytest.raises(cuore.InvalidValueError, match=f"bounded: .*{complaint}"):
        launch(stream, LaunchConfig(**shape), kernels.bounded)


def test_large_shared_memory_needs_no_extra_step(device, kernels):
    most = device.properties.max_shared_memory_per_block_optin
    for size in (49152, most - 16, 64):
        out = np.zeros(1, "int32")
        kernels.last_shared[1, 1, None, size](out, size // 4)
        assert out[0] == 42
    with pytest.raises(cuore.InvalidValueError, match=f"{most + 1} bytes .* limit is {most}"):
        kernels.last_shared[1, 1, None, most - 15](out, 1)


def test_misuse_is_a_type_error(kernels, stream):
    config = LaunchConfig(grid=1, block=1)
    for misuse in (
        lambda: launch(None, config, kernels.bounded),
        lambda: launch(stream, (1, 1), kernels.bounded),
        lambda: launch(stream, config, "bounded"),
        lambda: launch(stream, config),
        lambda: kernels.bounded[1],
        lambda: kernels.bounded(),  # noqa: PLW0108
        lambda: kernels.bounded[1, 1](n=1),
    ):
        with pytest.raises(TypeError):
            misuse()


def test_arguments_live_until_the_device_is_done(device, kernels, stream, gate):
    memory = device.allocate(4, stream=stream)
    interface = {"shape": (1,), "typestr": "<i4", "data": (memory.handle, False)}
    array = type("Array", (), {"__cuda_array_interface__": interface})()
    alive = weakref.ref(array)
    gate.hold(stream)
    kernels.set[1, 1, stream](array, 1)
    del array
    gc.collect()
    assert alive() is not None
    gate.open()
    stream.sync()
    assert alive() is None


def test_arguments_do_not_pile_up_without_a_sync(device, kernels, stream):
    memory = device.allocate(4, stream=stream)
    interface = {"shape": (1,), "typestr": "<i4", "data": (memory.handle, False)}
    kind, alive = type("Array", (), {"__cuda_array_interface__": interface}), weakref.WeakSet()
    for _ in range(1000):
        alive.add(array := kind())
        kernels.set[1, 1, stream](array, 1)
        stream.record().sync()
    assert len(alive) < 200


def test_threads_launch_at_once(device, kernels):
    def work(value):
        device.set_current()
        out = np.zeros(32, "int32")
        with device.create_stream() as stream:
            for _ in range(50):
                kernels.set[1, 32, stream](device.allocate(128, stream=stream), value)
            kernels.set[1, 32, stream](out, value)
        return set(out)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{value} for value in range(8)]


def test_a_kernel_takes_more_shapes_than_it_keeps_plans_for(kernels):
    out = np.zeros(1, "int32")
    for count in (*range(1, 80), 1):
        out[0] = 0
        kernels.last_shared[1, 1, None, 4 * count](out, count)
        assert out[0] == 42
