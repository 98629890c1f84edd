"""`Device`."""

from typing import Any

from cuore import stored
from cuore.experimental._event import Event
from cuore.experimental._graph import GraphBuilder
from cuore.experimental._memory import DeviceMemoryResource, SynchronousMemoryResource
from cuore.experimental._stream import Stream
from cuore.loader import LOADER
from cuore.runtime import device
from cuore.runtime.device import ComputeCapability
from cuore.runtime.device_properties import DeviceProperties
from cuore.runtime.memory.buffer import Buffer, MemoryResource
from cuore.runtime.session import DeviceState
from cuore.typing import IsStreamType

__all__ = ["ComputeCapability", "Device", "DeviceProperties"]

_devices: dict[DeviceState, "Device"] = {}


class Device(device.Device):
    """The same device as `cuore.Device(device_id)`, with a default memory resource of its own."""

    __slots__ = ()

    def __new__(cls, device_id: Any = None) -> "Device":
        state = device.Device(device_id)._state
        if state not in _devices:
            _devices.setdefault(state, cls._create(state))  # type: ignore[arg-type]
            LOADER.at_teardown(_devices.clear)
        return _devices[state]

    @classmethod
    def get_all_devices(cls) -> tuple["Device", ...]:
        return tuple(map(Device, super().get_all_devices()))

    @property
    def default_stream(self) -> Stream:
        stream = super().default_stream
        if not isinstance(stream, Stream):
            stream = self._default_stream = Stream._sharing(stream)
        return stream

    @property
    def memory_resource(self) -> MemoryResource:
        if self._memory_resource is None:
            has_pools = self.properties.memory_pools_supported
            self._memory_resource = (DeviceMemoryResource if has_pools else SynchronousMemoryResource)(self)
        return self._memory_resource

    @memory_resource.setter
    def memory_resource(self, resource: MemoryResource) -> None:
        vars(device.Device)["memory_resource"].__set__(self, resource)

    def create_stream(self, obj: IsStreamType | None = None, options: Any = None) -> Stream:
        return Stream._sharing(super().create_stream(obj, options))

    def create_event(self, options: Any = None) -> Event:
        return Event._create_on(self.default_stream, options)

    def create_graph_builder(self) -> GraphBuilder:
        return GraphBuilder._create(self.create_stream(), owns_stream=True)

    def allocate(self, size: int, stream: IsStreamType | None = None) -> Buffer:
        resource: Any = self.memory_resource
        buffer: Buffer = resource.allocate(size, self.default_stream if stream is None else stream)
        return buffer

    def __reduce__(self) -> tuple[object, ...]:
        return stored.reduce(Device, device_id=f"{self.backend}:{self.device_id}")
