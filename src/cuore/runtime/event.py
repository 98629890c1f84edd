"""`Event`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from cuore import _native
from cuore.backends.sharing import HANDLE_BYTES
from cuore.errors import InvalidValueError
from cuore.runtime.closing import Closeable
from cuore.runtime.options import Options, read_options

if TYPE_CHECKING:
    from cuore.runtime.device import Device

_BLOCKING_SYNC, _UNTIMED, _INTERPROCESS = 1, 2, 4


@dataclass
class EventOptions(Options):
    """For `Stream.record` and `Device.create_event`."""

    timing_enabled: bool | None = False
    """Whether events can be subtracted, which makes recording them slower."""
    blocking_sync: bool | None = False
    """Whether `sync` sleeps rather than spins."""
    ipc_enabled: bool | None = False
    """Whether other processes can record it and wait for it. It cannot then be timed."""


class IPCEventDescriptor:
    """Names an event, for `Event.from_ipc_descriptor`. It pickles, and is valid while the event is open."""

    _reserved: bytes
    _is_blocking_sync: bool

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError("an IPCEventDescriptor cannot be made directly; use Event.ipc_descriptor")

    @staticmethod
    def _init(reserved: bytes, is_blocking_sync: bool) -> "IPCEventDescriptor":
        self = object.__new__(IPCEventDescriptor)
        self._reserved, self._is_blocking_sync = bytes(reserved), bool(is_blocking_sync)
        return self

    def __eq__(self, other: object) -> bool:
        return self._reserved == other._reserved if isinstance(other, IPCEventDescriptor) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._reserved)

    def __reduce__(self) -> tuple[Any, ...]:
        return IPCEventDescriptor._init, (self._reserved, self._is_blocking_sync)


_descriptors: "WeakKeyDictionary[Event, IPCEventDescriptor]" = WeakKeyDictionary()


class Event(_native.Event, Closeable):
    """A point in a stream's work. `end - start` is the time between two, in milliseconds."""

    __slots__ = ("__weakref__",)

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("an Event cannot be made directly; use Stream.record() or Device.create_event()")

    @property
    def device(self) -> "Device":
        """The device that it was made on."""
        return self.context.device

    @property
    def is_closed(self) -> bool:
        """Whether it has been closed."""
        return not self.handle

    @property
    def is_timing_enabled(self) -> bool:
        """Whether it can be timed: `end - start` gives milliseconds."""
        return not self._flags & _UNTIMED

    @property
    def is_blocking_sync(self) -> bool:
        """Whether `sync` sleeps instead of spinning."""
        return bool(self._flags & _BLOCKING_SYNC)

    @property
    def is_ipc_enabled(self) -> bool:
        """Whether other processes can use it."""
        return bool(self._flags & _INTERPROCESS)

    @property
    def ipc_descriptor(self) -> IPCEventDescriptor:
        """What another process needs for `from_ipc_descriptor`."""
        if not self.is_ipc_enabled:
            raise RuntimeError("the event is not IPC-enabled; make it with ipc_enabled=True")
        sharing = self.context._state.memory.sharing
        if self not in _descriptors:
            _descriptors[self] = IPCEventDescriptor._init(
                sharing.export_event(self.handle), self.is_blocking_sync
            )
        return _descriptors[self]

    @classmethod
    def from_ipc_descriptor(cls, ipc_descriptor: IPCEventDescriptor) -> "Event":
        """Another process's event, on the current device."""
        if not isinstance(ipc_descriptor, IPCEventDescriptor):
            raise TypeError(f"expected an IPCEventDescriptor, got {type(ipc_descriptor).__name__}")
        if len(ipc_descriptor._reserved) != HANDLE_BYTES:
            raise InvalidValueError(f"the descriptor is damaged: it does not have {HANDLE_BYTES} bytes")
        state = _native.current_context()._state
        stream, flags = (
            state.device.default_stream,
            _INTERPROCESS | _UNTIMED | ipc_descriptor._is_blocking_sync,
        )
        event = stream._adopt_event(state.memory.sharing.open_event(ipc_descriptor._reserved), flags)
        _descriptors[event] = ipc_descriptor
        return event

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_ipc_enabled:
            raise TypeError("an Event cannot be pickled unless it was made with ipc_enabled=True")
        return Event.from_ipc_descriptor, (self.ipc_descriptor,)

    def __sub__(self, start: "Event") -> float:
        if not isinstance(start, Event):
            return NotImplemented
        events = {"start": start, "end": self}
        pending = [role for role, event in events.items() if not event.is_done]
        for role, event in events.items():
            if not event.is_timing_enabled:
                raise RuntimeError(f"the {role} event is untimed; make both with timing_enabled=True")
            if not event._is_recorded:
                raise RuntimeError(f"the {role} event is unrecorded; pass it to Stream.record() first")
        if pending:
            raise RuntimeError(f"the {pending[-1]} event is pending; call its sync() first")
        return self._elapsed_since(start)

    def __repr__(self) -> str:
        return f"<Event handle={self.handle:#x}>"


def event_flags(given: EventOptions | Mapping[str, Any]) -> int:
    options = read_options(EventOptions, given)
    if options.ipc_enabled and options.timing_enabled:
        raise TypeError("an IPC-enabled event cannot be timed; leave timing_enabled off")
    sharing = _INTERPROCESS if options.ipc_enabled else 0
    return (
        sharing
        | (_BLOCKING_SYNC if options.blocking_sync else 0)
        | (0 if options.timing_enabled else _UNTIMED)
    )
