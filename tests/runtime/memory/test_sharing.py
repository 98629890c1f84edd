"""Virtual and shared memory on the CPU device: the driver's rules, the guards, and peers that die."""

import gc
import os
import pickle
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cuore
from cuore import host
from cuore.backends.memory import Location
from cuore.backends.virtual import Access, Properties

GRANULE = 2 << 20
STORE = "__global__ void store(int* p, long i) { p[i] = 7; }"


@pytest.fixture(scope="module")
def store():
    return cuore.compile(STORE).store


def shared_files():
    gc.collect()
    if sys.platform == "win32":  # Handles are small multiples of 4.
        return (sum(host.file_name(handle) is not None for handle in range(4, 2048, 4)),)
    links = [path for path in Path("/proc/self/fd").iterdir() if path.exists()]
    files = [path for path in links if "cuore-" in str(path.readlink())]
    return len(files), Path("/proc/self/maps").read_text().count("memfd:cuore-")


@pytest.fixture(autouse=True)
def _leaves_nothing():
    before = shared_files()
    yield
    assert all(now <= earlier for now, earlier in zip(shared_files(), before, strict=True))


def test_a_buffer_grows_in_place_again_and_again(cpu, store):
    resource = cuore.VirtualMemoryResource(cpu)
    buffer = resource.allocate(1)
    address = buffer.handle
    for granules in range(2, 12):
        buffer = resource.modify_allocation(buffer, granules * GRANULE)
        assert (buffer.handle, buffer.size) == (address, granules * GRANULE)
    store[1, 1](address, buffer.size // 4 - 1)
    assert np.from_dlpack(buffer).view(np.int32)[-1] == 7
    buffer.close()
    store[1, 1](address, 0)
    with pytest.raises(cuore.KernelFaultError, match="illegal address"):
        cpu.sync()


@pytest.mark.parametrize("access", ["r", None])
def test_memory_without_write_access_refuses_writes(cpu, store, access):
    buffer = cuore.VirtualMemoryResource(cpu, {"self_access": access}).allocate(1)
    stream = cpu.default_stream
    with pytest.raises(cuore.InvalidValueError):
        buffer.fill(0, stream=stream)
    with pytest.raises(cuore.InvalidValueError):
        buffer.copy_from(np.zeros(GRANULE, np.uint8), stream=stream)
    store[1, 1](buffer, 0)
    with pytest.raises(cuore.KernelFaultError, match="illegal address"):
        cpu.sync()


def test_a_graph_cannot_fill_memory_that_has_lost_write_access(cpu):
    buffer = cuore.VirtualMemoryResource(cpu).allocate(1)
    definition = cuore.graph.GraphDefinition()
    definition.memset(buffer.handle, 1, 16)
    graph = definition.instantiate()
    cpu._state.memory.virtual.set_access(buffer.handle, buffer.size, {Location("device", 0): Access.READ})
    graph.launch(cpu.default_stream)
    with pytest.raises(cuore.KernelFaultError, match="virtual memory"):
        cpu.sync()


def test_arrays_can_live_in_virtual_and_shared_memory(cpu, store, monkeypatch):
    for resource in (
        cuore.VirtualMemoryResource(cpu),
        cuore.DeviceMemoryResource(cpu, {"ipc_enabled": True}),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(cpu, "memory_resource", resource)
            array = cuore.to_device(np.arange(3, dtype=np.int32))
        store[1, 1](array, 1)
        assert pickle.loads(pickle.dumps(array)).to_numpy().tolist() == [0, 7, 2]


def test_the_checker_takes_a_grown_buffer_as_one_and_knows_its_end(cpu, store):
    resource = cuore.VirtualMemoryResource(cpu)
    with cuore.check():
        buffer = resource.modify_allocation(resource.allocate(1), 2 * GRANULE)
        store[1, 1](buffer.handle, buffer.size // 4 - 1)
    with pytest.raises(cuore.KernelCheckError) as caught, cuore.check():
        store[1, 1](buffer, buffer.size // 4)
    assert [finding.kind for finding in caught.value.findings] == ["out-of-bounds"]
    del caught
    buffer.close()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"allocation_type": "managed"}, ValueError),
        ({"location_type": "host", "handle_type": "posix_fd"}, ValueError),
        ({"location_type": "host_numa"}, ValueError),
        ({"numa_id": 0}, ValueError),
        ({"self_access": "w"}, ValueError),
        ({"addr_align": 3}, ValueError),
        ({"peers": [99]}, cuore.InvalidDeviceError),
        ({"handle_type": "fabric"}, RuntimeError),
        ({"gpu_direct_rdma": True}, RuntimeError),
    ],
)
def test_bad_options_are_refused(cpu, options, error):
    with pytest.raises(error):
        cuore.VirtualMemoryResource(cpu, options)


def test_sizes_at_the_limits(device):
    resource = cuore.VirtualMemoryResource(device)
    assert resource.modify_allocation(resource.allocate(0), 1).size >= 1
    for size, error in [(-1, ValueError), (1 << 46, cuore.CUDAError), (2**64 - 1, OverflowError)]:
        with pytest.raises(error):
            resource.allocate(size)


def test_calls_out_of_the_drivers_order_are_refused(device):
    memory, here = device._state.memory.virtual, Location("device", 0)
    unit = memory.granularity(Properties(here), False)
    address, physical = memory.reserve(2 * unit, 0, 0), memory.create(unit, Properties(here))
    memory.map(address, unit, physical)
    memory.set_access(address, unit, {here: Access.READ})
    assert (memory.get_access(address, here), memory.properties(physical)) == (Access.READ, Properties(here))
    for call, *arguments in [
        (memory.create, unit + 1, Properties(here)),
        (memory.map, address, unit, physical),
        (memory.set_access, address + unit, unit, {here: Access.READ}),
        (memory.free_addresses, address, unit),
        (memory.export_handle, physical),
    ]:
        with pytest.raises(cuore.CUDAError):
            call(*arguments)
    memory.release(physical)
    memory.unmap(address, unit)
    memory.free_addresses(address, 2 * unit)


def test_a_shared_pool_reuses_its_memory_and_keeps_to_its_limit(cpu):
    with cuore.DeviceMemoryResource(cpu, {"ipc_enabled": True, "max_size": GRANULE}) as pool:
        if os.name == "posix":
            assert stat.S_IMODE(os.fstat(int(pool.allocation_handle)).st_mode) == 0o600
        for size in (GRANULE // 8, GRANULE, GRANULE // 4, GRANULE) * 2:
            blocks = [pool.allocate(size) for _ in range(GRANULE // size)]
            assert len({block.handle // size for block in blocks}) == len(blocks)
            with pytest.raises(cuore.PoolExhaustedError):
                pool.allocate(1)
            del blocks
        last = pool.allocate(4)
    last.fill(1, stream=cpu.default_stream)
    assert last.copy_to(np.empty(4, np.uint8), stream=cpu.default_stream).tolist() == [1] * 4


def test_wrong_handles_and_descriptors_are_refused(cpu):
    one, other = (cuore.DeviceMemoryResource(cpu, {"ipc_enabled": True}) for _ in range(2))
    mapped = cuore.DeviceMemoryResource.from_allocation_handle(cpu, int(one.allocation_handle))
    own, foreign = one.allocate(4), other.allocate(4)
    good = own.ipc_descriptor
    for descriptor in (foreign.ipc_descriptor, good._init(good._payload, 5), good._init(b"short", 4)):
        with pytest.raises(cuore.InvalidValueError, match="descriptor"):
            cuore.Buffer.from_ipc_descriptor(mapped, descriptor)
    with Path(__file__).open() as file, pytest.raises(cuore.InvalidValueError, match="no export"):
        cuore.DeviceMemoryResource.from_allocation_handle(cpu, file.fileno())


PEER = """
import ctypes, pickle, sys, time, cuore
event, handle = pickle.load(sys.stdin.buffer)
stream, sharing = cuore.Device().create_stream(), cuore.Device()._state.memory.sharing
if handle:
    ctypes.c_int.from_address(sharing.open_allocation(handle)).value += 1
cuore.host_launch(stream, lambda: time.sleep(60))
stream.record(event)
own = cuore.Device().create_event({"ipc_enabled": True})
sys.stdout.buffer.write(pickle.dumps(own))
sys.stdout.flush()
time.sleep(60)
"""


def test_a_peer_that_dies_gives_errors_and_no_hang(cpu):
    from cuore.runtime.memory.resources import SynchronousMemoryResource

    event, stream = cpu.create_event({"ipc_enabled": True}), cpu.create_stream()
    buffer = SynchronousMemoryResource(cpu).allocate(4)
    buffer.copy_from(np.int32([41]), stream=stream)
    # Only compiled programs export a plain allocation.
    handle = None if host.HOST_CODE_PROBLEM else cpu._state.memory.sharing.export_allocation(buffer.handle)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", PEER], env=os.environ | {"CUORE_BACKEND": "cpu"}, **pipes
    ) as peer:
        try:
            peer.stdin.write(pickle.dumps((event, handle)))
            peer.stdin.flush()
            theirs = pickle.load(peer.stdout)
            assert buffer.copy_to(np.int32([0]), stream=stream).tolist() == [42 if handle else 41]
            assert not event.is_done
            stream.wait(event)
        finally:
            peer.kill()
        with pytest.raises(cuore.DriverError, match="has ended"):
            event.sync()
        with pytest.raises(cuore.KernelFaultError, match="another process"):
            stream.sync()
    with pytest.raises(cuore.InvalidValueError, match="has ended"):
        cuore.Event.from_ipc_descriptor(theirs.ipc_descriptor)
    cpu.reset()
