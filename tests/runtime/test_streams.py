import pickle

import pytest

import cuore

TIMED = cuore.EventOptions(timing_enabled=True)


def test_a_device_describes_itself(device):
    assert cuore.Device() is device is pickle.loads(pickle.dumps(device)) is device.context.device
    assert device.arch == "{}{}".format(*device.compute_capability)
    assert (len(device.uuid), len(device.pci_bus_id)) == (36, 12)
    values = {name: getattr(device.properties, name) for name in dir(device.properties) if name[0] != "_"}
    assert (len(values), values["warp_size"], values["unified_addressing"]) == (143, 32, True)


@pytest.mark.parametrize("name", [-1, 99, "tpu", "cpu:9", "cpu:x"])
def test_a_missing_device_is_refused(name):
    with pytest.raises(cuore.InvalidDeviceError):
        cuore.Device(name)


@pytest.mark.parametrize("name", ["Stream", "Event", "Buffer", "Kernel", "Context"])
def test_objects_come_from_factories(name):
    with pytest.raises(RuntimeError, match="cannot be made directly"):
        getattr(cuore, name)()


def test_stream_options(device, stream):
    assert (stream.is_nonblocking, stream.priority, stream.device) == (True, 0, device)
    other = device.create_stream(options={"nonblocking": False, "priority": -1})
    assert (other.is_nonblocking, other.priority) == (False, -1)
    with pytest.raises(ValueError, match="priority"):
        device.create_stream(options=cuore.StreamOptions(priority=-100))


def test_streams_are_shared_by_protocol(device, stream):
    foreign = type("Foreign", (), {"__cuda_stream__": lambda self: (0, stream.handle)})()
    assert {device.create_stream(foreign), cuore.Stream.from_handle(stream.handle)} == {stream}
    assert device.default_stream == cuore.LEGACY_DEFAULT_STREAM != stream
    cuore.PER_THREAD_DEFAULT_STREAM.record().sync()


def test_closed_objects_say_so(stream):
    event, hashed = stream.record(), hash(stream)
    for closed in (event, stream):
        closed.close()
        closed.close()
        with pytest.raises(cuore.InvalidValueError, match="closed"):
            closed.sync()
    assert hash(stream) == hashed


def test_streams_run_beside_the_host_and_each_other(device, stream, gate):
    free, waiting = device.create_stream(), device.create_stream()
    gate.hold(stream)
    held = stream.record()
    waiting.wait(held)
    behind = waiting.record()
    free.record().sync()
    assert (held.is_done, behind.is_done) == (False, False)
    gate.open()
    waiting.sync()
    assert (held.is_done, behind.is_done) == (True, True)


def test_the_default_stream_waits_for_blocking_streams(device, gate):
    gate.hold(device.create_stream(options={"nonblocking": False}))
    behind = device.default_stream.record()
    assert not behind.is_done
    gate.open()
    behind.sync()


def test_timing_errors_name_the_event(device, stream, gate):
    start = stream.record(options=TIMED)
    with pytest.raises(RuntimeError, match="start event is untimed"):
        start - stream.record()
    with pytest.raises(RuntimeError, match="end event is unrecorded"):
        device.create_event(TIMED) - start
    gate.hold(stream)
    end = stream.record(device.create_event(TIMED))
    with pytest.raises(RuntimeError, match="end event is pending"):
        end - start
    gate.open()
    end.sync()
    assert end - start > 0
    assert end.device is device
