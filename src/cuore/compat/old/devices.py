"""0.3's devices, and the streams, events and graph builders that lead back to them."""

from dataclasses import make_dataclass
from typing import Any

from cuore.compat import helpers, spellings
from cuore.compat.old.adoption import CONVERSIONS, counterpart
from cuore.compat.old.memory import DeviceMemoryResource, SynchronousMemoryResource
from cuore.loader import LOADER
from cuore.runtime import device, event, graph_builder, stream
from cuore.runtime.buffer import Buffer, MemoryResource
from cuore.typing import IsStreamType


@counterpart("create_event", "create_graph_builder", "create_stream", "default_stream", "get_all_devices")
class Device(device.Device):
    """A second face of cuore's device, with a default memory resource of its own."""

    __slots__ = ()

    def __new__(cls, device_id: Any = None) -> "Device":
        state = device.Device(device_id)._state
        if state not in _devices:
            _devices.setdefault(state, cls._create(state))
            LOADER.at_teardown(_devices.clear)
        found: Device = _devices[state]
        return found

    @property
    def memory_resource(self) -> MemoryResource:
        if self._memory_resource is None:
            has_pools = self.properties.memory_pools_supported
            self._memory_resource = (DeviceMemoryResource if has_pools else SynchronousMemoryResource)(self)
        return self._memory_resource

    @memory_resource.setter
    def memory_resource(self, resource: MemoryResource) -> None:
        vars(device.Device)["memory_resource"].__set__(self, resource)

    def allocate(self, size: int, stream: IsStreamType | None = None) -> Buffer:
        resource: Any = self.memory_resource
        buffer: Buffer = resource.allocate(size, self.default_stream if stream is None else stream)
        return buffer

    def __reduce__(self) -> tuple[type["Device"], tuple[str]]:
        return Device, super().__reduce__()[1]


_devices: dict[object, Any] = {}
CONVERSIONS[device.Device] = Device  # The one object of a device stays as it is, for 1.x.


@counterpart("create_graph_builder", "device", "from_handle", "record")
class Stream(stream.Stream):
    __slots__ = ()


class EventOptions(event.EventOptions):
    # The inherited constructor and properties take the old names; this shows them to `dataclasses.replace`.
    __dataclass_fields__ = vars(make_dataclass("Fields", spellings.EVENT_OPTIONS))["__dataclass_fields__"]


@counterpart("device")
class Event(event.Event):
    __slots__ = ()


@counterpart("if_cond", "if_else", "if_then", "join", "split", "stream", "switch", "while_loop")
class GraphBuilder(graph_builder.GraphBuilder):
    __slots__ = ()


def default_stream() -> stream.Stream:
    return Stream._default(helpers.default_stream().handle)
