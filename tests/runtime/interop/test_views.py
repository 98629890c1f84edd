import ctypes
import gc
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import cuore
from cuore.utils import StridedMemoryView, args_viewable_as_strided_memory

Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2), ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p), ("strides", ctypes.c_void_p), ("byte_offset", ctypes.c_uint64),
        ("manager", ctypes.c_void_p), ("deleter", Deleter),
    )  # fmt: skip


class HandMade:
    """Gives legacy capsules of five elements from index 3, whatever version it is asked for."""

    def __init__(self, code=0, bits=32, device=(1, 0)):
        self.values, self.shape = np.arange(8, dtype="int32"), np.array([5], "int64")
        self.deletions, self.streams, self.device = [], [], device
        self.tensor = ManagedTensor(
            self.values.ctypes.data, device, 1, code, bits, 1, self.shape.ctypes.data, None, 12, None,
            Deleter(self.deletions.append),
        )  # fmt: skip

    def __dlpack__(self, stream=None, max_version=None):
        self.streams.append(stream)
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor", None)

    def __dlpack_device__(self):
        return self.device


def view_of(array):
    return StridedMemoryView.from_any_interface(array, -1)


def device_view(device, stream, values):
    buffer = device.allocate(values.nbytes, stream=stream)
    buffer.copy_from(values, stream=stream)
    return StridedMemoryView.from_buffer(buffer, values.shape, dtype=values.dtype)


def values_of(view, stream):
    result = np.empty(view.shape, view.dtype)
    view.copy_to(view_of(result), stream)
    return result


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex64", "bool", ml_dtypes.bfloat16, "i1,f8"])
def test_a_view_describes_a_numpy_array(dtype):
    array = np.zeros((4, 6), dtype)[1:, ::-2]
    for view in (view_of(array), StridedMemoryView(array, 0), StridedMemoryView.from_array_interface(array)):
        assert (view.ptr, view.shape, view.strides, view.size) == (array.ctypes.data, (3, 3), (6, -2), 9)
        assert (view.dtype, view.device_id, view.is_device_accessible) == (array.dtype, -1, False)
        assert (view.readonly, view.exporting_obj is array) == (False, True)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,) * 9])
def test_odd_shapes_round_trip(shape):
    assert np.from_dlpack(view_of(np.ones(shape))).shape == shape


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_a_negative_stride_round_trips(dtype):
    view = view_of(view_of(np.arange(5, dtype=dtype)[::-1]))
    assert (view.strides, list(np.from_dlpack(view))) == ((-1,), [4, 3, 2, 1, 0])


def test_the_byte_offset_holds_on_every_path(kernels):
    producer = HandMade()
    view = StridedMemoryView.from_dlpack(producer, -1)
    assert (view.ptr, view.strides) == (producer.values[3:].ctypes.data, None)
    assert np.from_dlpack(view)[0] == cuore.to_device(producer)[0].item() == 3
    kernels.set[1, 1](producer, -1)
    kernels.set[1, 2](view_of(producer), -2)
    assert list(producer.values[2:6]) == [2, -2, -2, 5]
    del view


def test_each_capsule_is_released_once_and_only_after_its_view():
    producer = HandMade()
    views = [view_of(producer) for _ in range(100)]
    unconsumed = views[0].__dlpack__()
    assert not producer.deletions
    views.clear()
    assert len(producer.deletions) == 99
    del unconsumed
    assert len(producer.deletions) == 100


def test_an_array_that_holds_its_own_view_is_collected():
    array = np.zeros(3).view(type("Tagged", (np.ndarray,), {}))
    array.view_of_itself, watcher = view_of(array), weakref.ref(array)
    del array
    gc.collect()
    assert watcher() is None


def test_a_producer_may_refuse_the_version_keyword():
    array = np.arange(3)
    old = SimpleNamespace(__dlpack__=lambda stream=None: array.__dlpack__(), __dlpack_device__=lambda: (1, 0))
    assert view_of(old).ptr == array.ctypes.data


def test_unusual_types_give_a_view_or_an_error():
    assert view_of(HandMade(code=4, bits=16)).dtype == ml_dtypes.bfloat16
    unknown, packed, foreign = HandMade(code=99), HandMade(code=17, bits=4), HandMade(device=(10, 0))
    with pytest.raises(TypeError, match="code 99"):
        _ = view_of(unknown).dtype
    for producer in (packed, foreign):
        with pytest.raises(BufferError):
            view_of(producer)
    assert [len(producer.deletions) for producer in (unknown, packed, foreign)] == [1, 1, 1]


def test_bfloat16_without_ml_dtypes_is_a_catchable_error(run_python):
    pytest.importorskip("torch")
    assert "pip install ml_dtypes" in run_python("""
        import sys, torch
        from cuore.utils import StridedMemoryView
        sys.modules["ml_dtypes"] = None
        view = StridedMemoryView.from_dlpack(torch.ones(2, dtype=torch.bfloat16), -1)
        try:
            view.dtype
        except NotImplementedError as error:
            print(error)
    """)


def test_read_only_survives_a_versioned_export_and_refuses_a_legacy_one():
    view = view_of(np.frombuffer(bytes(8), "int32"))
    assert (view.readonly, np.from_dlpack(view).flags.writeable) == (True, False)
    with pytest.raises(BufferError, match="read-only"):
        view.__dlpack__()


def test_the_default_stream_is_sent_as_1(device, stream):
    producer = HandMade(device=(2, 0))
    for consumer in (0, device.default_stream, cuore.PER_THREAD_DEFAULT_STREAM, -1, stream):
        view = StridedMemoryView.from_dlpack(producer, consumer)
    assert producer.streams == [1, 1, 2, -1, stream.handle]
    assert (view.device_id, view.is_device_accessible) == (0, True)
    del view


@pytest.mark.parametrize("consumer", [None, 0, 1, 2])
def test_an_export_orders_its_consumer_after_pending_writes(device, stream, consumer):
    buffer = device.allocate(1 << 26, stream=stream)
    for value in (1, 2, 3):
        buffer.fill(value, stream=stream)
    buffer.__dlpack__(stream=consumer)
    last = cuore.Buffer.from_handle(buffer.handle + buffer.size - 1, 1)
    assert last.copy_to(bytearray(1), stream=cuore.Stream.from_handle(consumer or 1)) == b"\3"


def test_minus_one_skips_ordering(device, stream, gate):
    buffer = device.allocate(8, stream=stream)
    gate.hold(stream)
    buffer.__dlpack__(stream=-1)
    view_of(buffer)
    assert not stream.record().is_done


@pytest.mark.parametrize("protocol", ["interface", "buffer"])
def test_a_view_orders_its_stream_after_the_producer(device, kernels, stream, read, gate, protocol):
    producer = device.create_stream()
    buffer = device.allocate(8, stream=producer)
    interface = {"shape": (2,), "typestr": "<i4", "data": (buffer.handle, False), "stream": producer.handle}
    gate.hold(producer)
    kernels.set[1, 2, producer](buffer, 1)
    source = buffer if protocol == "buffer" else SimpleNamespace(__cuda_array_interface__=interface)
    view = StridedMemoryView.from_any_interface(source, stream.handle)
    kernels.set[1, 1, stream](view.ptr, 2)
    gate.open()
    assert (list(read(buffer)), view.device_id, view.is_device_accessible) == ([2, 1], 0, True)


@pytest.mark.parametrize(
    "flaw",
    [{"mask": 1}, {"stream": 0}, {"strides": (3,)}, {"strides": (4, 4)}, {"shape": (-1,)}, {"data": None}],
)
def test_a_flawed_interface_is_refused(flaw):
    interface = {"shape": (2,), "typestr": "<i4", "data": (0, False)} | flaw
    with pytest.raises(BufferError):
        view_of(SimpleNamespace(__cuda_array_interface__=interface))


def test_the_decorator_wraps_the_chosen_arguments():
    @args_viewable_as_strided_memory((1,))
    def shape_of(plain, array, stream_ptr=None):
        return plain, array.view(stream_ptr).shape

    assert shape_of("x", np.ones((2, 3)), stream_ptr=-1) == ("x", (2, 3))
    with pytest.raises(BufferError, match="ambiguous"):
        shape_of("x", np.ones(2))
    with pytest.raises(BufferError, match="list"):
        shape_of("x", [1])


def test_a_buffer_is_viewed_within_its_bounds(device, stream):
    values = np.arange(12, dtype="int32").reshape(3, 4)
    view = device_view(device, stream, values)
    np.testing.assert_array_equal(values_of(view.view(dtype="int16"), stream), values.view("int16"))
    np.testing.assert_array_equal(values_of(view.view((2, 6)), stream), values.reshape(2, 6))
    for shape, strides in [((13,), None), ((2,), (12,)), ((2,), (-1,)), ((2, 2), (1,))]:
        with pytest.raises(ValueError, match="layout"):
            StridedMemoryView.from_buffer(view.exporting_obj, shape, strides, itemsize=4)
    view.exporting_obj.close()
    with pytest.raises(ValueError, match="closed"):
        values_of(view, stream)


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128", "V3"])
@pytest.mark.parametrize("source_on_device", [False, True])
@pytest.mark.parametrize("target_on_device", [False, True])
def test_strided_copies_match_numpy(device, stream, dtype, source_on_device, target_on_device):
    def placed(values, on_device):
        return cuore.to_device(values) if on_device else values.copy()

    noise = np.random.default_rng(0).integers(0, 100, 2 * 120 * np.dtype(dtype).itemsize, "int8")
    first, second = noise.view(dtype).reshape(2, 4, 5, 6)
    for pick_target, pick_source in [
        (lambda a: a, lambda a: a),
        (lambda a: a[::-1, 1:4, ::2], lambda a: a[:, :3, 3:]),
        (lambda a: a[:, :4, :4], lambda a: a[:, 1:, 2:].T),
        (lambda a: a[1], lambda a: a[2, ::-1, :1]),
    ]:
        target, source = placed(first, target_on_device), placed(second, source_on_device)
        view_of(pick_target(target)).copy_from(view_of(pick_source(source)), stream)
        expected = first.copy()
        pick_target(expected)[...] = pick_source(second)
        assert np.asarray(target).tobytes() == expected.tobytes()


def test_bad_strided_copies_are_refused(device, stream):
    view = device_view(device, stream, np.zeros(4, "int32"))
    for other, complaint in [(np.zeros(3, "int32"), "shape"), (np.zeros(4, "float32"), "convert")]:
        with pytest.raises(ValueError, match=complaint):
            view.copy_from(view_of(other), stream)
    with pytest.raises(ValueError, match="read-only"):
        view.copy_to(view_of(np.frombuffer(bytes(16), "int32")), stream)


def test_streams_pass_both_ways(device, kernels, stream, read):
    foreign = SimpleNamespace(__cuda_stream__=stream.__cuda_stream__)
    buffer = device.allocate(4, stream=foreign)
    kernels.set[1, 1, foreign](buffer, 9)
    assert (device.create_stream(foreign), list(read(buffer))) == (stream, [9])
    with pytest.raises(ValueError, match=r"\(0, handle\)"):
        device.create_stream(SimpleNamespace(__cuda_stream__=lambda: (1, 0)))


def test_a_negative_stride_that_was_divided_as_unsigned():
    """As CuPy exports one."""
    producer, strides = HandMade(), np.array([(2**64 - 4) // 4], "int64")
    producer.tensor.strides, producer.tensor.byte_offset = strides.ctypes.data, 16
    assert view_of(producer).strides == (-1,)


def test_a_copy_uses_its_allocator_even_if_that_is_an_empty_container(device, stream):
    class Listing(cuore.MemoryResource, list):
        def allocate(self, size, *, stream=None):
            self.append(size)
            return device.allocate(size, stream=stream)

    array, allocator = cuore.to_device(np.arange(4)), Listing()
    forward, backward = (StridedMemoryView.from_any_interface(each, stream) for each in (array, array[::-1]))
    backward.copy_from(forward, stream, allocator)
    assert (array.to_numpy().tolist(), allocator) == ([3, 2, 1, 0], [array.nbytes])
