"""`Device`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, SupportsIndex

from cuore import _native
from cuore.backends.base import BackendDevice, BackendName
from cuore.errors import InvalidValueError
from cuore.runtime.buffer import Buffer, MemoryResource
from cuore.runtime.context import Context
from cuore.runtime.device_properties import DeviceProperties
from cuore.runtime.event import Event, EventOptions
from cuore.runtime.memory_resources import DeviceMemoryResource, SynchronousMemoryResource
from cuore.runtime.options import read_options
from cuore.runtime.session import DeviceState, session
from cuore.runtime.stream import Stream, StreamOptions, as_stream
from cuore.typing import IsStreamType

if TYPE_CHECKING:
    from cuore.runtime.graph_builder import GraphBuilder


class ComputeCapability(NamedTuple):
    major: int
    minor: int


class Device:
    """A GPU, or the CPU presented as one. There is one object for each.

    `device_id` is an ordinal of the active backend, or a name such as "cpu" or "gpu:1". None is the calling
    thread's current device. A device's methods work on that device, whichever is current.
    """

    __slots__ = ("__weakref__", "_default_stream", "_memory_resource", "_state")
    _state: DeviceState
    _default_stream: Stream | None
    _memory_resource: MemoryResource | None

    def __new__(cls, device_id: "Device | SupportsIndex | str | None" = None) -> "Device":
        if device_id is None and (context := _native.chosen_context()):
            return context._state.device
        return device_id if isinstance(device_id, Device) else session().find(device_id).device

    @classmethod
    def _create(cls, state: DeviceState) -> "Device":
        self = object.__new__(cls)
        self._state = state
        self._default_stream = None
        self._memory_resource = None
        return self

    @classmethod
    def get_all_devices(cls) -> tuple["Device", ...]:
        """The devices of the active backend."""
        present = session()
        return tuple(state.device for state in present.devices(present.default_backend))

    @property
    def device_id(self) -> int:
        """Its number among the devices of its backend."""
        return self._state.ordinal

    @property
    def backend(self) -> BackendName:
        """Whether this is a "gpu" or a "cpu" device."""
        return self._state.backend.name

    @property
    def code_type(self) -> Literal["cubin", "ptx"]:
        """The target to compile to for the quickest start on this device."""
        return self._state.backend.code_type

    @property
    def name(self) -> str:
        """The model of the GPU or of the processor."""
        return self._hardware.name

    @property
    def uuid(self) -> str:
        """Its identifier, as hexadecimal digits in five groups."""
        digits = self._hardware.uuid.hex()
        return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))

    @property
    def pci_bus_id(self) -> str:
        """Its PCI address, as domain:bus:device.function."""
        return self._hardware.pci_bus_id

    @property
    def properties(self) -> DeviceProperties:
        """Its limits and features, by the names of the driver's attributes."""
        return DeviceProperties(self._hardware)

    @property
    def compute_capability(self) -> ComputeCapability:
        """The major and minor version, such as (9, 0), which is also the CPU device's."""
        properties = self.properties
        return ComputeCapability(properties.compute_capability_major, properties.compute_capability_minor)

    @property
    def arch(self) -> str:
        """The compute capability as a compiler spells it after "sm_", such as "90"."""
        return "".join(map(str, self.compute_capability))

    @property
    def context(self) -> Context:
        """Its primary context."""
        return self._state.context

    @property
    def default_stream(self) -> Stream:
        """This device's legacy default stream, which launches that name no stream use."""
        context = self.context
        if self._default_stream is None:
            self._default_stream = Stream._borrow(0, context=context)
        return self._default_stream

    @property
    def memory_resource(self) -> MemoryResource:
        """Where `allocate` takes memory from."""
        if self._memory_resource is None:
            has_pools = self._hardware.attribute("memory_pools_supported")
            self._memory_resource = (DeviceMemoryResource if has_pools else SynchronousMemoryResource)(self)
        return self._memory_resource

    @memory_resource.setter
    def memory_resource(self, resource: MemoryResource) -> None:
        if not isinstance(resource, MemoryResource):
            raise TypeError(f"expected a MemoryResource, got {type(resource).__name__}")
        self._memory_resource = resource

    def set_current(self, ctx: Context | None = None) -> Context | None:
        """Make this the calling thread's device. Given its context, return the one it replaces."""
        if ctx is not None and not isinstance(ctx, Context):
            raise TypeError(f"expected a Context, got {type(ctx).__name__}")
        if ctx is not None and ctx is not self.context:
            raise InvalidValueError(f"{ctx!r} is not the context of {self!r}")
        previous = _native.chosen_context()
        self.context._native.make_current()
        return None if ctx is None else previous

    def create_stream(
        self, obj: IsStreamType | None = None, options: StreamOptions | Mapping[str, Any] | None = None
    ) -> Stream:
        """A new stream or, given `obj`, a Stream for another library's."""
        if obj is None:
            return Stream._create(self.context, read_options(StreamOptions, options))
        if isinstance(obj, StreamOptions | Mapping):
            raise TypeError(
                "the first parameter is another library's stream; write create_stream(options=...)"
            )
        if options is not None:
            raise InvalidValueError("an existing stream cannot be given options")
        return as_stream(obj, self.context)

    def create_event(self, options: EventOptions | Mapping[str, Any] | None = None) -> Event:
        """An event that is not yet recorded."""
        return self.default_stream._create_event(options)

    def create_graph_builder(self) -> "GraphBuilder":
        """A builder that captures a new stream of its own."""
        from cuore.runtime.graph_builder import GraphBuilder

        return GraphBuilder._create(self.create_stream(), owns_stream=True)

    def allocate(self, size: int, stream: IsStreamType | None = None) -> Buffer:
        """`size` bytes from `memory_resource`, for work that `stream` is given from now on."""
        resource = self._memory_resource or self.memory_resource
        if stream is None:
            stream = self._default_stream or self.default_stream
        return resource.allocate(size, stream=stream)

    def can_access_peer(self, peer: "Device | int") -> bool:
        """Whether this device's kernels can be given `peer`'s memory, by `peer_accessible_by`."""
        if isinstance(peer, Device) and peer.backend != self.backend:
            return False
        other = self._state.sibling(peer)
        return other is self._state or self._hardware.can_access_peer(other.ordinal)

    def sync(self) -> None:
        """Wait for all the device's work, and raise any fault in it."""
        self.context._native.synchronize()

    def reset(self) -> None:
        """Recover from a kernel's fault.

        The CPU device abandons its pending work and clears the fault; its buffers, streams and code stay
        valid. A GPU's context is shared with other libraries and is never reset, so there this waits for
        pending work and raises any fault again: only a new process clears it.
        """
        self._state.backend.reset(self.context._native)

    @property
    def _hardware(self) -> BackendDevice:
        self._state.session.require_live()
        return self._state.hardware

    def __int__(self) -> int:
        return self.device_id

    def __index__(self) -> int:
        return self.device_id

    def __reduce__(self) -> tuple[type["Device"], tuple[str]]:
        return Device, (f"{self.backend}:{self.device_id}",)

    def __repr__(self) -> str:
        return f"<Device {self.device_id} ({self._state.hardware.name})>"


DeviceState.make_device = Device._create
_native.shortcut_current_device(Device)
