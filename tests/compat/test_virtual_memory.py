"""`VirtualMemoryResource`."""

import numpy as np
import pytest


@pytest.fixture
def resource(core, bench):
    return core.VirtualMemoryResource(bench.device, core.VirtualMemoryResourceOptions())


def contents(bench, buffer):
    target, array = bench.pinned(np.zeros(buffer.size // 4))
    buffer.copy_to(target, stream=bench.stream)
    bench.stream.sync()
    return array


def test_a_size_is_rounded_up_and_all_of_it_is_usable(bench, resource):
    buffer = resource.allocate(4097)
    assert buffer.size > 4097
    assert buffer.size % 4096 == int(buffer.handle) % 4096 == 0
    assert (buffer.is_device_accessible, buffer.is_host_accessible, buffer.is_mapped) == (True, False, False)
    assert buffer.device_id == resource.device_id == bench.device.device_id
    buffer.fill(0, stream=bench.stream)
    bench.launch(bench.add, buffer, np.int32(3), grid=buffer.size // 1024, block=256)
    assert (contents(bench, buffer) == 3).all()
    buffer.close(bench.stream)


def test_a_buffer_grows_and_keeps_its_contents(bench, resource):
    small = resource.allocate(1)
    size = small.size
    small.fill(1, stream=bench.stream)
    bench.stream.sync()
    grown = resource.modify_allocation(small, 3 * size)
    assert grown.size == 3 * size
    bench.launch(bench.add, grown, np.int32(1), grid=grown.size // 1024, block=256)
    assert (contents(bench, grown)[: size // 4] == 0x01010102).all()
    grown.close()


def test_buffers_that_grow_from_one_share_its_memory_and_outlive_it(core, bench, resource):
    if not hasattr(core, "VirtualMemoryBuffer"):
        pytest.skip("before 1.3, growing changed the buffer itself")
    small = resource.allocate(1)
    first, second, same = (resource.modify_allocation(small, n * small.size) for n in (2, 3, 1))
    assert int(second.handle) != int(first.handle)  # Only one can have the addresses that follow.
    assert (int(same.handle), same.size) == (int(small.handle), small.size)
    small.fill(0, stream=bench.stream)
    bench.launch(bench.add, second, np.int32(7), block=2)
    assert contents(bench, small)[:3].tolist() == [7, 7, 0]
    for buffer in (small, same, second):
        buffer.close()
    assert contents(bench, first)[:3].tolist() == [7, 7, 0]
    with pytest.raises(RuntimeError, match="closed"):
        resource.modify_allocation(small, 1)
    with pytest.raises(TypeError):
        resource.modify_allocation(bench.upload([1]), 1)
    other = None if resource.config.handle_type else "posix_fd"
    with pytest.raises(ValueError, match="handle_type"):
        resource.modify_allocation(first, 1, core.VirtualMemoryResourceOptions(handle_type=other))


def test_an_alignment_is_kept(core, bench):
    options = core.VirtualMemoryResourceOptions(addr_align=1 << 28, handle_type=None, granularity="minimum")
    buffer = core.VirtualMemoryResource(bench.device, options).allocate(1)
    assert int(buffer.handle) % (1 << 28) == 0
    buffer.close()
