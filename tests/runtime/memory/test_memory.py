import numpy as np
import pytest

import cuore


class Counting(cuore.MemoryResource):
    is_device_accessible, is_host_accessible, device_id = True, False, 0

    def __init__(self, device):
        self.device, self.backing, self.freed = device, [], []

    def allocate(self, size, *, stream=None):
        self.backing.append(self.device.allocate(size, stream=stream))
        return cuore.Buffer.from_handle(self.backing[-1].handle, size, self, stream=stream)

    def deallocate(self, ptr, size, *, stream=None):
        self.freed.append((ptr, size, stream))


def test_a_buffer_describes_itself(device, stream):
    with device.allocate(100, stream=stream) as buffer:
        assert (buffer.size, buffer.handle % 256, buffer.device_id) == (100, 0, 0)
        assert (buffer.is_device_accessible, buffer.is_host_accessible) == (True, False)
        assert buffer.memory_resource is device.memory_resource
        assert cuore.Buffer.from_handle(buffer.handle, 100).is_device_accessible
    assert (buffer.is_closed, buffer.handle) == (True, 0)
    with pytest.raises(cuore.InvalidValueError, match="closed"):
        buffer.fill(0, stream=stream)
    pinned = cuore.LegacyPinnedMemoryResource().allocate(0)
    assert (pinned.is_host_accessible, pinned.device_id, np.from_dlpack(pinned).size) == (True, -1, 0)


@pytest.mark.parametrize(("value", "expected"), [(7, 0x07070707), (b"\1\2", 0x02010201), (np.int32(-5), -5)])
def test_fill_and_copy(device, stream, read, value, expected):
    buffer = device.allocate(12, stream=stream)
    buffer.fill(value, stream=stream)
    assert list(read(buffer.copy_to(stream=stream))) == [expected] * 3


def test_bad_copies_are_refused(device, stream):
    buffer = device.allocate(6, stream=stream)
    with pytest.raises(ValueError, match="equal size"):
        buffer.copy_from(device.allocate(8, stream=stream), stream=stream)
    with pytest.raises(TypeError, match="Stream"):
        buffer.copy_from(buffer, stream=None)
    with pytest.raises(ValueError, match="multiples"):
        buffer.fill(np.int32(1), stream=stream)


def test_running_out_of_memory_is_survivable(device, stream):
    with pytest.raises(cuore.PoolError, match=f"allocating {2**50} bytes") as caught:
        device.allocate(2**50, stream=stream)
    assert isinstance(caught.value, cuore.OutOfMemoryError)
    assert (caught.value.code, caught.value.name) == (2, "CUDA_ERROR_OUT_OF_MEMORY")
    with pytest.raises(cuore.InvalidValueError):
        device.allocate(-1, stream=stream)
    assert device.allocate(1, stream=stream).size == 1


@pytest.mark.parametrize("elsewhere", [False, True])
def test_memory_is_not_reused_under_pending_work(device, kernels, stream, read, gate, elsewhere):
    user = device.create_stream() if elsewhere else stream
    other = device.create_stream()
    buffer = device.allocate(128, stream=stream)
    stream.sync()
    gate.hold(user)
    kernels.set[1, 32, user](buffer, 1)
    buffer.close()
    fresh = device.allocate(128, stream=other)
    kernels.set[1, 32, other](fresh, 2)
    gate.open()
    device.sync()
    assert set(read(fresh)) == {2}


def test_a_resource_gets_the_recorded_stream_or_the_default_one(device, stream):
    resource = Counting(device)
    resource.allocate(4, stream=stream).close()
    resource.allocate(5)
    resource.allocate(6).close(stream)
    assert [freed[1:] for freed in resource.freed] == [
        (4, stream),
        (5, cuore.LEGACY_DEFAULT_STREAM),
        (6, stream),
    ]


def test_a_dropped_buffer_waits_for_its_launch(device, kernels, stream, gate):
    resource = Counting(device)
    buffer = resource.allocate(4, stream=stream)
    gate.hold(stream)
    kernels.set[1, 1, stream](buffer, 1)
    del buffer
    assert not resource.freed
    gate.open()
    stream.sync()
    assert len(resource.freed) == 1


def test_an_export_keeps_the_memory(device):
    resource = Counting(device)
    buffer = resource.allocate(4)
    capsules = [buffer.__dlpack__(), buffer.__dlpack__(max_version=(1, 0))]
    assert ['"dltensor"' in repr(capsules[0]), "versioned" in repr(capsules[1])] == [True, True]
    buffer.close()
    assert not resource.freed
    capsules.clear()
    assert len(resource.freed) == 1


def test_an_export_comes_after_pending_work(device, stream):
    buffer = device.allocate(1 << 26, stream=stream)
    buffer.fill(3, stream=stream)
    library = np if device.backend == "cpu" else pytest.importorskip("torch")
    if library is not np and not library.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    assert library.from_dlpack(buffer)[-1] == 3
