"""The built-in resources for device and pinned memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import index
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, TypeVar

from cuore import _native
from cuore.backends.memory import Location, MemoryKind, Pool
from cuore.errors import InvalidValueError, UnsupportedError
from cuore.runtime.buffer import Buffer, MemoryResource
from cuore.runtime.closing import Closeable
from cuore.runtime.host import existing_numa_node
from cuore.runtime.live_set import LiveSet
from cuore.runtime.options import read_options
from cuore.runtime.session import DeviceState, session
from cuore.runtime.stream import Stream, as_stream
from cuore.typing import DevicePointerType, IsStreamType

if TYPE_CHECKING:
    from cuore.runtime.device import Device

_Value = TypeVar("_Value", bool, int)


@dataclass
class DeviceMemoryResourceOptions:
    """For a new pool of a device's memory."""

    ipc_enabled: bool = False
    """Must be False: memory is not shared between processes."""
    max_size: int = 0
    """The most bytes that the pool holds, which the device rounds up. 0 sets no limit."""


@dataclass
class PinnedMemoryResourceOptions:
    """For a new pool of page-locked host memory."""

    ipc_enabled: bool = False
    """Must be False: memory is not shared between processes."""
    max_size: int = 0
    """The most bytes that the pool holds, which the device rounds up. 0 sets no limit."""
    numa_id: int | None = None
    """The NUMA node to take memory from. None leaves that to the system."""


class _Attribute(Generic[_Value]):
    def __init__(self, kind: type[_Value]) -> None:
        self._kind: type[_Value] = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, attributes: "PoolAttributes | None", owner: type) -> _Value:
        if attributes is None:
            return self  # type: ignore[return-value]
        return self._kind(attributes._resource._open_pool.attribute(self._name))

    def __set__(self, attributes: "PoolAttributes", value: _Value) -> None:
        if self._name.endswith("_current"):
            raise AttributeError(f"{self._name} is read-only")
        if self._name.endswith("_high") and value != 0:
            raise InvalidValueError(f"{self._name} can only be set to 0, which resets it")
        number = int(bool(value)) if self._kind is bool else _byte_count(value, self._name)
        attributes._resource._open_pool.set_attribute(self._name, number)


class PoolAttributes:
    """A pool's settings, and its counters in bytes. Setting a `_high` one to 0 resets it."""

    __slots__ = ("_resource",)

    reuse_follow_event_dependencies = _Attribute(bool)
    reuse_allow_opportunistic = _Attribute(bool)
    reuse_allow_internal_dependencies = _Attribute(bool)
    release_threshold = _Attribute(int)
    """How much the pool keeps at a synchronisation, rather than giving it back to the system."""
    reserved_mem_current = _Attribute(int)
    reserved_mem_high = _Attribute(int)
    used_mem_current = _Attribute(int)
    used_mem_high = _Attribute(int)

    def __init__(self, resource: "PoolResource") -> None:
        self._resource = resource

    def __repr__(self) -> str:
        names = (name for name, member in vars(PoolAttributes).items() if isinstance(member, _Attribute))
        return f"PoolAttributes({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


class BuiltInResource(_native.Resource, MemoryResource):
    """A resource whose buffers free their own memory, unless a subclass has a `deallocate` of its own."""

    _kind: ClassVar[MemoryKind] = "device"
    _buffer_type: ClassVar[type[Buffer]] = Buffer
    _state: DeviceState
    _pool: Pool

    def deallocate(self, ptr: DevicePointerType, size: int, stream: IsStreamType | None = None) -> None:
        """Give back the memory at `ptr` in the order of `stream`. Its Buffer, if it has one, is closed."""
        address = int(ptr or 0)
        if address and not _native.deallocate(address, size, stream):
            self._free_foreign(address, stream)
        vars(self).get("_lent", {}).pop(address, None)

    @property
    def is_device_accessible(self) -> bool:
        return True

    @property
    def is_host_accessible(self) -> bool:
        return self._kind != "device"

    @property
    def is_managed(self) -> bool:
        return self._kind == "managed"

    @property
    def device_id(self) -> int:
        return self._state.ordinal if self._kind == "device" else -1

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled; its memory stays in this process")

    def _use(self, state: DeviceState, pool: Pool) -> None:
        self._state, self._pool = state, pool
        self._attach(pool.native, self._buffer_type, type(self).deallocate is not BuiltInResource.deallocate)

    def _lend(self, buffer: Buffer, stream: IsStreamType | None) -> Buffer:
        """A Buffer for the same memory, whose end goes through the subclass's `deallocate`."""
        vars(self).setdefault("_lent", {})[buffer._address] = buffer
        return self._buffer_type.from_handle(buffer._address, buffer.size, self, stream=stream)

    def _free_foreign(self, address: int, stream: IsStreamType | None) -> None:
        handle = (self._state.device.default_stream if stream is None else as_stream(stream)).handle
        self._state.memory.free_foreign(self._pool, address, handle)


class SynchronousMemoryResource(BuiltInResource):
    """Device memory that is allocated and freed at once: the default on a device that has no pools."""

    def __init__(self, device_id: "Device | int | str") -> None:
        state = state_of(device_id)
        self._use(state, Pool(state.context._native, "device", 0))


class LegacyPinnedMemoryResource(BuiltInResource):
    """Page-locked host memory, which kernels and asynchronous copies reach in place."""

    _kind = "pinned"

    def allocate(self, size: int, stream: IsStreamType | None = None) -> Buffer:
        """A buffer that is ready at once, for the backend of `stream` or else of the current device."""
        buffer = self._pool_for(stream)[1].native.allocate(size, self._buffer_type, self)
        return buffer if type(self).deallocate is BuiltInResource.deallocate else self._lend(buffer, stream)

    def _free_foreign(self, address: int, stream: IsStreamType | None) -> None:
        state, pool = self._pool_for(stream)
        state.memory.free_foreign(pool, address, 1 if stream is None else as_stream(stream).handle)

    @staticmethod
    def _pool_for(stream: IsStreamType | None) -> tuple[DeviceState, Pool]:
        context = stream.context if isinstance(stream, Stream) else _native.current_context()
        return context._state, Pool(context._native, "pinned", 0)


class PoolResource(BuiltInResource, Closeable):
    """Memory that is allocated and freed in stream order."""

    _is_owned = False
    _is_closed = False

    @property
    def handle(self) -> int:
        """The CUmemoryPool, or 0 once closed."""
        return 0 if self._is_closed else self._pool.handle

    @property
    def is_handle_owned(self) -> bool:
        """Whether the pool is this resource's own, as it is where options were given."""
        return self._is_owned

    @property
    def is_closed(self) -> bool:
        """Whether it has been closed."""
        return self._is_closed

    @property
    def attributes(self) -> PoolAttributes:
        """The pool's usage and settings."""
        return PoolAttributes(self)

    def trim(self, min_bytes_to_keep: int = 0) -> None:
        """Give spare memory back to the system. This may wait for streams that have freed some."""
        self._open_pool.trim(_byte_count(min_bytes_to_keep, "min_bytes_to_keep"))

    def close(self) -> None:
        """End a pool that is this resource's own. Its buffers stay valid until they are closed."""
        if self._is_owned and not self._is_closed:
            self._is_closed = True
            self._attach(None, self._buffer_type, False)
            self._pool.destroy()

    @property
    def _open_pool(self) -> Pool:
        if self._is_closed:
            raise InvalidValueError("the memory resource is closed")
        self._pool.context.require_open()
        return self._pool

    def _open(self, state: DeviceState, location: Location | None, max_size: int | None) -> None:
        """Use a new pool of at most `max_size` bytes or, if that is None, the shared one."""
        if max_size is None:
            self._use(state, state.memory.shared_pool(self._kind, location))
        else:
            self._use(state, state.memory.create_pool(self._kind, location, max_size))
            self._is_owned = True


class DeviceMemoryResource(PoolResource):
    """A device's memory: from its current pool or, given options, from a new one."""

    def __init__(
        self,
        device_id: "Device | int | str",
        options: DeviceMemoryResourceOptions | Mapping[str, Any] | None = None,
    ) -> None:
        state = state_of(device_id)
        if not state.hardware.attribute("memory_pools_supported"):
            raise UnsupportedError(
                f"{state.device!r} has no memory pools; use its memory_resource",
                code=801,
                name="CUDA_ERROR_NOT_SUPPORTED",
            )
        max_size = _max_size(read_options(DeviceMemoryResourceOptions, options))
        self._open(state, Location("device", state.ordinal), None if options is None else max_size)

    @property
    def peer_accessible_by(self) -> LiveSet["Device"]:
        """The other devices whose kernels may use this pool's memory. Assign to it, or change it in place."""
        return LiveSet(self._peers, self._admit_peer, self._change_peer)

    @peer_accessible_by.setter
    def peer_accessible_by(self, devices: Iterable["Device | int"]) -> None:
        self.peer_accessible_by.replace(
            [peer for peer in devices if self._state.sibling(peer) is not self._state]
        )

    def _is_open_to(self, ordinal: int) -> bool:
        return self._is_closed or self._pool.is_open_to(ordinal)

    def _peers(self) -> list["Device"]:
        pool, states = self._open_pool, self._state.session.devices(self._state.backend.name)
        return [peer.device for peer in states if peer is not self._state and pool.is_open_to(peer.ordinal)]

    def _admit_peer(self, device: "Device | int") -> "Device":
        peer = self._state.sibling(device).device
        if peer is self._state.device or not peer.can_access_peer(self._state.device):
            raise InvalidValueError(f"{peer!r} cannot be a peer of {self._state.device!r}")
        return peer

    def _change_peer(self, peer: "Device", allowed: bool) -> None:
        self._open_pool.open_to(peer.device_id, allowed)


class PinnedMemoryResource(PoolResource):
    """Page-locked host memory for the current device: from the shared pool or, given options, a new one.

    The memory is the host's to use once the stream that allocated it has been synchronised.
    """

    _kind = "pinned"

    def __init__(self, options: PinnedMemoryResourceOptions | Mapping[str, Any] | None = None) -> None:
        chosen = read_options(PinnedMemoryResourceOptions, options)
        max_size = _max_size(chosen)
        self._numa_id = -1 if chosen.numa_id is None else existing_numa_node(index(chosen.numa_id))
        location = Location("host") if chosen.numa_id is None else Location("host_numa", self._numa_id)
        self._open(session().find(None), location, None if options is None else max_size)

    @property
    def numa_id(self) -> int:
        """The NUMA node that the memory is on, or -1 if the system chooses."""
        return self._numa_id


def state_of(device: "Device | int | str") -> DeviceState:
    return getattr(device, "_state", None) or session().find(device)


def _max_size(options: DeviceMemoryResourceOptions | PinnedMemoryResourceOptions) -> int:
    if options.ipc_enabled:
        raise UnsupportedError("cuore does not share memory between processes; leave ipc_enabled False")
    return _byte_count(options.max_size, "max_size")


def _byte_count(value: int, name: str) -> int:
    if not 0 <= index(value) < 2**64:
        raise InvalidValueError(f"{name} must be from 0 to 2**64 - 1, not {value}")
    return index(value)
