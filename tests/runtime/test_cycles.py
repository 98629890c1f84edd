"""A cycle through a native object is collected, but never while something else still uses its memory."""

import gc
import weakref

import numpy as np
import pytest

import cuore
from cuore.utils import StridedMemoryView


@pytest.fixture(autouse=True)
def _no_earlier_garbage():
    """Freeing another test's pinned memory would wait for a stream that this one holds up."""
    gc.collect()


def is_collected(reference):
    gc.collect()
    return reference() is None


class Keeping(cuore.MemoryResource):
    """Pinned memory, of which it keeps a buffer for itself. `freed` gets the size of each one given back."""

    is_device_accessible, is_host_accessible, device_id = True, True, -1

    def __init__(self, freed, stream=None, buffer_type=cuore.Buffer):
        self.freed, self.blocks, self.buffer_type = freed, {}, buffer_type
        self.own = self.allocate(8, stream=stream)

    def allocate(self, size, *, stream=None):
        block = cuore.LegacyPinnedMemoryResource().allocate(size)
        self.blocks[block.handle] = block
        return self.buffer_type.from_handle(block.handle, size, self, stream=stream)

    def deallocate(self, ptr, size, *, stream=None):
        self.blocks.pop(ptr).close()
        self.freed.append(size)


class BufferWithFinaliser(cuore.Buffer):
    def __del__(self):
        pass


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("buffer_type", [cuore.Buffer, BufferWithFinaliser])
def test_a_resource_is_whole_when_it_takes_back_its_own_buffers(buffer_type):
    freed = []
    resource = Keeping(freed, buffer_type=buffer_type)
    resource.view = StridedMemoryView.from_buffer(resource.allocate(4), (1,), dtype="int32")
    resource = weakref.ref(resource)
    assert is_collected(resource)
    assert sorted(freed) == [4, 8]


@pytest.mark.parametrize("overrides", [False, True], ids=["plain", "with its own deallocate"])
def test_a_subclass_of_a_built_in_resource_is_collected(device, overrides):
    class Plain(cuore.DeviceMemoryResource):
        pass

    class Overriding(Plain):
        def deallocate(self, ptr, size, stream=None):
            super().deallocate(ptr, size, stream)

    shared = cuore.DeviceMemoryResource(device).attributes
    device.sync()
    before = shared.used_mem_current
    resource = (Overriding if overrides else Plain)(device)
    resource.own = resource.allocate(1 << 20)
    resource = weakref.ref(resource)
    assert is_collected(resource)
    device.sync()
    assert shared.used_mem_current == before


def test_a_stream_that_holds_memory_to_be_freed_on_it_is_collected(stream):
    class Owner:
        def __cuda_stream__(self):
            return stream.__cuda_stream__()

    freed, owner = [], Owner()
    owner.resource = Keeping(freed, owner)
    owner = weakref.ref(owner)
    assert is_collected(owner)
    assert freed == [8]


def test_an_object_that_holds_a_buffer_of_its_own_is_collected(device):
    class Owner:
        def __init__(self):
            self.memory = device.allocate(8)
            self.part = cuore.Buffer.from_handle(self.memory.handle, 4, owner=self)

    owner = weakref.ref(Owner())
    assert is_collected(owner)


def test_an_array_that_holds_a_used_view_of_itself_is_collected(kernels):
    class Holder(np.ndarray):
        pass

    array = np.zeros(1, "int32").view(Holder)
    array.own = StridedMemoryView.from_any_interface(array, -1)
    kernels.set[1, 1](array.own, 1)
    array = weakref.ref(array)
    assert is_collected(array)


def test_a_graph_that_calls_its_holder_is_collected_after_its_launches(device, gate, stream):
    class Model:
        def __init__(self):
            self.builder = device.create_graph_builder().begin_building()
            self.builder.callback(self.step)
            self.graph, self.calls = self.builder.end_building().complete(), calls

        def step(self):
            self.calls.append(1)

    calls = []
    model = Model()
    gate.hold(stream)
    model.graph.launch(stream)
    model = weakref.ref(model)
    assert not is_collected(model)
    gate.open()
    stream.sync()
    assert calls == [1]
    assert is_collected(model)


@pytest.mark.parametrize("user", ["launch", "graph", "export", "view"])
def test_a_resource_outlasts_a_user_of_its_own_buffer(kernels, gate, stream, user):
    freed, users = [], []
    resource = Keeping(freed)
    if user == "launch":
        gate.hold(stream)
        kernels.set[1, 1, stream](resource.own, 1)
    elif user == "graph":
        users.append(cuore.capture(kernels.set[1, 1], resource.own, 1))
    elif user == "export":
        users.append(np.from_dlpack(resource.own))
    else:
        users.append(StridedMemoryView.from_buffer(resource.own, (2,), dtype="int32"))
    resource = weakref.ref(resource)
    assert not is_collected(resource)
    assert not freed
    gate.open()
    stream.sync()
    users.clear()
    assert is_collected(resource)
    assert freed == [8]


def test_a_resource_is_not_called_once_python_is_ending(backend, run_python):
    program = """
        import cuore

        class Late(cuore.MemoryResource):
            def deallocate(self, ptr, size, *, stream=None):
                import decimal

        resource = Late()
        resource.own = cuore.Buffer.from_handle(256, 8, resource)
        """
    run_python(program, CUORE_BACKEND=backend)
