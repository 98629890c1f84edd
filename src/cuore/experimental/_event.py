"""`Event` and its options, whose flags have other names in 1.x."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from cuore.runtime import event
from cuore.runtime.options import Options, read_options
from cuore.runtime.stream import Stream

if TYPE_CHECKING:
    from cuore.experimental._device import Device


@dataclass
class EventOptions(Options):
    """For `Stream.record` and `Device.create_event`."""

    enable_timing: bool | None = False
    """Whether events can be subtracted, which makes recording them slower."""
    busy_waited_sync: bool | None = False
    """Whether `sync` sleeps rather than spins, despite the name."""
    support_ipc: bool | None = False
    """Whether other processes can use the event."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # By position, since the pickles of cuore 0.1 have these flags under their 1.x names.
        self.enable_timing, self.busy_waited_sync, self.support_ipc, *_ = state.values()


class Event(event.Event):
    __slots__ = ()

    @staticmethod
    def _create_on(stream: Stream, options: Any) -> "Event":
        if options is not None:
            given = read_options(EventOptions, options)
            options = event.EventOptions(given.enable_timing, given.busy_waited_sync, given.support_ipc)
        return cast(Event, stream._create_event(options, Event))

    @property
    def device(self) -> "Device":
        from cuore.experimental._device import Device

        return Device(super().device)

    @property
    def is_timing_disabled(self) -> bool:
        """Whether it was made without `enable_timing`."""
        return not self.is_timing_enabled

    @property
    def is_sync_busy_waited(self) -> bool:
        """Whether it was made with `busy_waited_sync`."""
        return self.is_blocking_sync

    @property
    def is_ipc_supported(self) -> bool:
        """Whether it was made with `support_ipc`."""
        return self.is_ipc_enabled

    def __sub__(self, start: event.Event) -> float:
        if isinstance(start, event.Event) and not (start.is_timing_enabled and self.is_timing_enabled):
            raise RuntimeError("an event is untimed; make both with enable_timing=True")
        return super().__sub__(start)
