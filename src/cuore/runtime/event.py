"""`Event`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from cuore import _native
from cuore.errors import UnsupportedError
from cuore.runtime.closing import Closeable
from cuore.runtime.options import read_options

if TYPE_CHECKING:
    from cuore.runtime.device import Device

_BLOCKING_SYNC, _UNTIMED = 1, 2


@dataclass
class EventOptions:
    """For `Stream.record` and `Device.create_event`."""

    timing_enabled: bool | None = False
    """Whether events can be subtracted, which makes recording them slower."""
    blocking_sync: bool | None = False
    """Whether `sync` sleeps rather than spins."""
    ipc_enabled: bool | None = False
    """Must be False: events are not shared between processes."""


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
        """Always False: cuore does not share events between processes."""
        return False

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


def _event_flags(given: EventOptions | Mapping[str, Any]) -> int:
    options = read_options(EventOptions, given)
    if options.ipc_enabled:
        raise UnsupportedError("cuore does not share events between processes; leave ipc_enabled off")
    return (_BLOCKING_SYNC if options.blocking_sync else 0) | (0 if options.timing_enabled else _UNTIMED)


_native.set_hook("event_type", Event)
_native.set_hook("event_flags", _event_flags)
