"""Waiting for what happens to a device, or to the machine's set of devices."""

import weakref
from typing import NamedTuple

from cuore.system.device import Device
from cuore.system.library import active_library
from cuore.system.typing import EventType, SystemEventType


class EventData(NamedTuple):
    """What happened. `event_data` is the Xid of a critical error, and the instances' IDs are for MIG."""

    device: Device
    event_type: EventType
    event_data: int
    gpu_instance_id: int
    compute_instance_id: int


class DeviceEvents:
    """The events of one device, collected for as long as this lives."""

    def __init__(self, device: Device, mask: int) -> None:
        self._library = device._library
        self._set = self._library.call("event_set_create")
        weakref.finalize(self, self._library.call, "event_set_free", self._set)
        device._ask("register_events", mask, self._set)

    def wait(self, timeout_ms: int = 0) -> EventData:
        """The next event. Raises `TimeoutError` if none comes in time."""
        found = self._library.call("event_set_wait_v2", self._set, timeout_ms)
        device = Device._from_handle(self._library, found.device_)
        kind = EventType.from_code(found.event_type) or EventType.NONE
        return EventData(device, kind, found.event_data, found.gpu_instance_id, found.compute_instance_id)


class SystemEvent(NamedTuple):
    """A GPU has left the driver, or joined it."""

    event_type: SystemEventType | None
    gpu_id: int

    @property
    def device(self) -> Device:
        """The GPU, whose ID holds its PCI address."""
        domain, bus, number = self.gpu_id >> 16, self.gpu_id >> 8 & 0xFF, self.gpu_id & 0xFF
        return Device(pci_bus_id=f"{domain:08X}:{bus:02X}:{number:02X}.0")


class RegisteredSystemEvents:
    """The machine's events, collected for as long as this lives."""

    def __init__(self, mask: int) -> None:
        self._library = active_library()
        self._set = self._library.call("system_event_set_create")
        weakref.finalize(self, self._library.call, "system_event_set_free", self._set)
        self._library.call("system_register_events", mask, self._set)

    def wait(self, timeout_ms: int = 0, buffer_size: int = 1) -> list[SystemEvent]:
        """The next events, at most `buffer_size`. Raises `TimeoutError` if none comes in time."""
        found = self._library.call("system_event_set_wait", self._set, timeout_ms, buffer_size)
        events = (found[i] for i in range(len(found)))
        return [SystemEvent(SystemEventType.from_code(each.event_type), each.gpu_id) for each in events]


def register_events(events: SystemEventType | str | list[SystemEventType | str]) -> RegisteredSystemEvents:
    """Start to collect such events, for the result's `wait`."""
    return RegisteredSystemEvents(SystemEventType.to_mask(events))
