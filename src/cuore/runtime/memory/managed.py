"""Managed memory, which the host and the devices share and which moves to whoever uses it."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any, cast

from cuore.backends.memory import Advice, Location, Memory
from cuore.errors import CUDAWarning, InvalidValueError
from cuore.runtime.device import Device
from cuore.runtime.memory.buffer import Buffer
from cuore.runtime.memory.host import Host, existing_numa_node
from cuore.runtime.memory.live_set import LiveSet
from cuore.runtime.memory.resources import PoolResource
from cuore.runtime.options import Options, read_options
from cuore.runtime.session import DeviceState, session
from cuore.runtime.stream import stream_of
from cuore.status import Status
from cuore.typing import IsStreamType, ManagedMemoryLocationType

_Place = Device | Host
_ANYWHERE = Location("host")  # For advice that takes no location.


class ManagedBuffer(Buffer):
    """Managed memory, with advice on where its pages should be. Advice changes speed, never results."""

    __slots__ = ()

    @property
    def read_mostly(self) -> bool:
        """Whether each reader should get a copy of its own."""
        return bool(self.size) and _memory(self).is_read_mostly(self._address, self.size)

    @read_mostly.setter
    def read_mostly(self, value: bool) -> None:
        self._advise("read_mostly", bool(value), None)

    @property
    def preferred_location(self) -> _Place | None:
        """Where the pages should stay, if others can reach them there."""
        return self._place(_memory(self).preferred_location(self._address, self.size)) if self.size else None

    @preferred_location.setter
    def preferred_location(self, place: _Place | None) -> None:
        self._advise("preferred_location", place is not None, place)

    @property
    def last_prefetch_location(self) -> _Place | None:
        """Where the last `prefetch` was told to move the pages."""
        if not self.size:
            return None
        return self._place(_memory(self).last_prefetch_location(self._address, self.size))

    @property
    def accessed_by(self) -> LiveSet[_Place]:
        """Who keeps the pages mapped wherever they are. Assign to it, or change it in place."""
        return LiveSet(self._accessors, _admit_accessor, lambda who, on: self._advise("accessed_by", on, who))

    @accessed_by.setter
    def accessed_by(self, places: Iterable[_Place]) -> None:
        self.accessed_by.replace(places)

    def prefetch(self, location: _Place, *, stream: IsStreamType) -> None:
        """Enqueue moving the pages to a Device or a Host."""
        prefetch_batch(stream, [self], location)

    def discard(self, *, stream: IsStreamType) -> None:
        """Enqueue giving up the contents, so that they need not be moved. They are then undefined."""
        discard_batch(stream, [self])

    def discard_prefetch(self, location: _Place, *, stream: IsStreamType) -> None:
        """`discard`, then `prefetch`."""
        discard_prefetch_batch(stream, [self], location)

    def _advise(self, advice: Advice, applies: bool, place: _Place | None) -> None:
        memory, location = _memory(self), _ANYWHERE if place is None else _location(place, self._home())
        if self.size:
            memory.advise(self._address, self.size, advice, applies, location)

    def _accessors(self) -> list[_Place]:
        locations = _memory(self).accessed_by(self._address, self.size) if self.size else []
        return [cast(_Place, self._place(location)) for location in locations]

    def _place(self, location: Location | None) -> _Place | None:
        if location is None:
            return None
        if location.kind == "device":
            return self._home().sibling(location.id).device
        return Host(location.id if location.kind == "host_numa" else None)


@dataclass
class ManagedMemoryResourceOptions(Options):
    """For a new pool of managed memory."""

    preferred_location: int | None = None
    """A device's ordinal, or a NUMA node if the type says so. With no type, -1 is the host."""
    preferred_location_type: ManagedMemoryLocationType | str | None = None
    """One of "device", "host" and "host_numa". The last with no node means the current device's."""


class ManagedMemoryResource(PoolResource):
    """Managed memory: from the shared pool or, given options, from a new one."""

    _kind = "managed"
    _buffer_type = ManagedBuffer

    def __init__(self, options: ManagedMemoryResourceOptions | Mapping[str, Any] | None = None) -> None:
        state = session().find(None)
        if not state.hardware.attribute("managed_memory"):
            raise Status.NOT_SUPPORTED.error(f"{state.device!r} has no managed memory")
        self._is_concurrent = bool(state.hardware.attribute("concurrent_managed_access"))
        if not self._is_concurrent:
            warnings.warn(
                f"{state.device!r} has no concurrent managed access: the process crashes if the host touches "
                "any managed memory while any kernel runs. Synchronise the device first",
                CUDAWarning,
                stacklevel=2,
            )
        self._preferred = _preferred_location(read_options(ManagedMemoryResourceOptions, options), state)
        self._open(state, self._preferred, None if options is None else 0)

    def allocate(self, size: int, stream: IsStreamType | None = None) -> ManagedBuffer:
        """A buffer for work that `stream`, or else the default stream, is given from now on."""
        buffer = cast(ManagedBuffer, super().allocate(size, stream))
        if self._preferred and size and self._is_concurrent:  # The driver takes no advice otherwise.
            self._state.memory.advise(buffer._address, size, "preferred_location", True, self._preferred)
        return buffer

    @property
    def device_id(self) -> int:
        """The preferred device's ordinal, or -1."""
        return self._preferred.id if self._preferred and self._preferred.kind == "device" else -1

    @property
    def preferred_location(self) -> tuple[ManagedMemoryLocationType, int | None] | None:
        """The kind and number of the place that its options prefer, or None."""
        if self._preferred is None:
            return None
        kind, number = self._preferred
        return ManagedMemoryLocationType(kind), None if kind == "host" else number


def prefetch_batch(
    stream: IsStreamType, buffers: Sequence[Buffer], locations: _Place | Sequence[_Place]
) -> None:
    """Enqueue moving managed buffers: all to one Device or Host, or each to its own."""
    _move(stream, buffers, _one_each(locations, buffers), discard=False)


def discard_batch(stream: IsStreamType, buffers: Sequence[Buffer]) -> None:
    """Enqueue giving up the contents of managed buffers."""
    _move(stream, buffers, None, discard=True)


def discard_prefetch_batch(
    stream: IsStreamType, buffers: Sequence[Buffer], locations: _Place | Sequence[_Place]
) -> None:
    """`discard_batch`, then `prefetch_batch`."""
    _move(stream, buffers, _one_each(locations, buffers), discard=True)


def _one_each(locations: _Place | Sequence[_Place], buffers: Sequence[Buffer]) -> Sequence[_Place]:
    _require_batch(buffers)
    if not isinstance(locations, Sequence):
        return [locations] * len(buffers)
    if len(locations) != len(buffers):
        raise InvalidValueError(f"there are {len(buffers)} buffers but {len(locations)} locations")
    return locations


def _require_batch(buffers: Sequence[Buffer]) -> None:
    if not isinstance(buffers, Sequence) or not all(isinstance(buffer, Buffer) for buffer in buffers):
        raise TypeError("expected a sequence of Buffers; for a single one, use its own method")
    if not buffers:
        raise InvalidValueError("a batch needs at least one buffer")


def _move(
    stream: IsStreamType, buffers: Sequence[Buffer], places: Sequence[_Place] | None, discard: bool
) -> None:
    """Everything is checked before anything is enqueued."""
    _require_batch(buffers)
    queue = stream_of(stream)
    state = queue.context._state
    locations = [_location(place, state) for place in places or ()]
    for buffer in buffers:
        if buffer._home().backend is not state.backend or not buffer.is_managed:
            raise InvalidValueError(f"{buffer!r} is not managed memory of the stream's backend")
    for i, buffer in enumerate(buffers):
        if buffer.size and discard:
            state.memory.discard(buffer._address, buffer.size, queue.handle)
        if buffer.size and locations:
            state.memory.prefetch(buffer._address, buffer.size, locations[i], queue.handle)
        buffer._track(queue)


def _memory(buffer: Buffer) -> Memory:
    return buffer._home().memory


def _location(place: _Place | None, home: DeviceState) -> Location:
    if isinstance(place, Device):
        return Location("device", home.sibling(place).ordinal)
    if isinstance(place, Host):
        if place.numa_id is not None:
            return Location("host_numa", existing_numa_node(place.numa_id))
        return Location("host_numa_current" if place.is_numa_current else "host")
    error = InvalidValueError if place is None else TypeError
    raise error(f"a location is required: a Device or a Host, not {type(place).__name__}")


def _admit_accessor(place: object) -> _Place:
    if not isinstance(place, Device | Host):
        raise TypeError(f"expected a Device or a Host, got {type(place).__name__}")
    if isinstance(place, Host) and place is not Host():
        raise InvalidValueError(f"accessed_by takes the whole host, Host(), and not {place!r}")
    return place


def _preferred_location(options: ManagedMemoryResourceOptions, state: DeviceState) -> Location | None:
    kind = options.preferred_location_type
    number = None if options.preferred_location is None else index(options.preferred_location)
    if kind is None and number is None:
        return None
    if (kind is None and number == -1) or (kind == "host" and number is None):
        return Location("host")
    if kind in (None, "device") and number is not None and number >= 0:
        return Location("device", state.sibling(number).ordinal)
    if kind == "host_numa" and number is None:
        return Location("host_numa", max(state.hardware.attribute("host_numa_id"), 0))
    if kind == "host_numa" and number is not None:
        return Location("host_numa", existing_numa_node(number))
    raise InvalidValueError(
        f"preferred_location {number} does not go with preferred_location_type {kind!r}: 'device' takes an "
        "ordinal, 'host_numa' a node or None, and 'host' only None"
    )
