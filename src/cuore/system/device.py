"""`system.Device`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from cuore import host
from cuore.errors import InvalidValueError
from cuore.runtime import device
from cuore.runtime.session import session
from cuore.system import records
from cuore.system.exceptions import NotFoundError
from cuore.system.library import (
    WORD_BITS,
    Library,
    Query,
    Subject,
    active_library,
    library_of,
    pair,
    record,
    rows_of,
)
from cuore.system.parts import ClockInfo, FanInfo, InforomInfo, NvlinkInfo, PciInfo, Temperature
from cuore.system.typing import (
    AddressingMode,
    AffinityScope,
    ClocksEventReasons,
    ClockType,
    CoolerControl,
    CoolerTarget,
    DeviceArch,
    EventType,
    GpuP2PCapsIndex,
    GpuP2PStatus,
    GpuTopologyLevel,
)

if TYPE_CHECKING:
    from cuore.system.events import DeviceEvents

_Fields = Sequence[int | tuple[int, int]]
_UNKNOWN_PSTATE = 32
_NVLINK_LINK_COUNT = 91  # a FieldId
_BRANDS = (
    "Unknown, Quadro, Tesla, NVS, GRID, GeForce, Titan, NVIDIA vApps, NVIDIA VPC, NVIDIA VCS, NVIDIA VWS, "
    "NVIDIA Cloud Gaming, Quadro RTX, NVIDIA RTX, NVIDIA, GeForce RTX, Titan RTX, NVIDIA DLA, "
    "NVIDIA vGameDev, NVIDIA NPU"
)  # by nvmlBrandType_t


def _each(found: Any) -> list[Any]:
    """The elements of one of the bindings' arrays of structures."""
    return [found[i] for i in range(len(found))]


def _brand(code: int) -> str:
    return dict(enumerate(_BRANDS.split(", "))).get(code, "Unknown")


def _cooler(found: Any) -> records.CoolerInfo:
    return records.CoolerInfo(
        CoolerControl.from_code(found.signal_type), CoolerTarget.from_mask(found.target)
    )


def _domains(found: Any) -> list[records.GpuDynamicPstatesUtilization]:
    return [records.GpuDynamicPstatesUtilization(bool(on), *loads) for on, *loads in rows_of(found, 8, 4)]


_bar1 = record(records.BAR1MemoryInfo, free="bar1_free", total="bar1_total", used="bar1_used")
_repairs = record(
    records.RepairStatus,
    channel_repair_pending="b_channel_repair_pending",
    tpc_repair_pending="b_tpc_repair_pending",
)
_process = record(records.ProcessInfo)


class Device(Subject):
    """A device of the active backend, by one of its index, its UUID and its PCI address.

    NVML has every GPU of the machine, in an order of its own; `to_cuda_device` and
    `cuore.Device.to_system_device` lead from one kind of device to the other. Each read asks anew.
    """

    def __init__(
        self,
        *,
        index: int | None = None,
        uuid: bytes | str | None = None,
        pci_bus_id: bytes | str | None = None,
    ) -> None:
        keys = {"index_v2": index, "uuid": uuid, "pci_bus_id_v2": pci_bus_id}
        given = [(name, key) for name, key in keys.items() if key is not None]
        if len(given) != 1:
            raise InvalidValueError("name a device by exactly one of index, uuid and pci_bus_id")
        (name, key), library = given[0], active_library()
        key = key.decode() if isinstance(key, bytes) else key
        super().__init__(library, library.call(f"device_get_handle_by_{name}", key))

    index = Query("index", int, "Its number in NVML, which need not be its ordinal in CUDA.")
    name = Query("name", str, "Its model.")
    uuid = Query("uuid", str, 'Its identifier, after "GPU-", "MIG-" or "CPU-".')
    uuid_without_prefix = Query("uuid", lambda uuid: str(uuid[4:]), "The same as `cuore.Device.uuid`.")
    pci_bus_id = Query("pci_info_v3", lambda found: str(found.bus_id), "Its PCI address.")
    cuda_compute_capability = Query("cuda_compute_capability", pair, "Such as (9, 0).")
    arch = Query("architecture", DeviceArch, "Its architecture.")
    brand = Query("brand", _brand, 'Its product line, such as "GeForce".')
    serial = Query("serial", str, "Its board's serial number.")
    module_id = Query("module_id", int, "Its place on a baseboard.")
    minor_number = Query("minor_number", int, "The N of its /dev/nvidiaN.")
    numa_node_id = Query("numa_node_id", int, "The NUMA node that its own memory is, where it is one.")
    attributes = Query("attributes_v2", record(records.DeviceAttributes), "A MIG device's size.")
    addressing_mode = Query(
        "addressing_mode", lambda found: AddressingMode.from_code(found.value), "How it reaches host memory."
    )

    memory_info = Query("memory_info_v2", record(records.MemoryInfo), "Its `free`, `used` and `total` bytes.")
    bar1_memory_info = Query("bar1_memory_info", _bar1, "The same for its window on the PCI bus.")
    utilization = Query("utilization_rates", record(records.Utilization), "How busy it has just been.")
    compute_running_processes = Query(
        "compute_running_processes_v3", lambda found: list(map(_process, _each(found))), "Those that use it."
    )
    repair_status = Query("repair_status", _repairs, "The repairs that await a reset.")
    cooler = Query("cooler_info", _cooler, "Its cooler.")
    num_fans = Query("num_fans", int, "How many fans it has.")

    is_c2c_enabled = Query(
        "c2c_mode_info_v", lambda found: bool(found.is_c2c_enabled), "Whether its chip-to-chip link is on."
    )
    is_display_active = Query("display_active", bool, "Whether it has memory set aside for a display.")
    is_display_connected = Query("display_mode", bool, "Whether a display is plugged in.")
    is_persistence_mode_enabled = Query(
        "persistence_mode",
        bool,
        "Whether the driver stays loaded. Setting it needs root.",
        setter="persistence_mode",
    )
    is_auto_boosted_clocks_enabled = Query(
        "auto_boosted_clocks_enabled", lambda found: (bool(found[0]), bool(found[1])), "Now, and by default."
    )

    current_clock_event_reasons = Query(
        "current_clocks_event_reasons", ClocksEventReasons.from_mask, "What holds its clocks down."
    )
    supported_clock_event_reasons = Query(
        "supported_clocks_event_reasons", ClocksEventReasons.from_mask, "What can hold its clocks down."
    )
    performance_state = Query(
        "performance_state",
        lambda state: None if state == _UNKNOWN_PSTATE else int(state),
        "From 0, the fastest, to 15; or None if unknown.",
    )
    supported_pstates = Query(
        "supported_performance_states",
        lambda states: [int(state) for state in states if state != _UNKNOWN_PSTATE],
        "The performance states that it has.",
    )
    dynamic_pstates_info = Query(
        "dynamic_pstates_info",
        _domains,
        "Each domain's load.",
    )

    @classmethod
    def get_device_count(cls) -> int:
        """How many there are."""
        return int(active_library().call("device_get_count_v2"))

    @classmethod
    def get_all_devices(cls) -> Iterator[Self]:
        """Each one, by index."""
        return (cls(index=i) for i in range(cls.get_device_count()))

    @classmethod
    def get_all_devices_with_cpu_affinity(cls, cpu_index: int) -> Iterator[Self]:
        """Those that are near that processor."""
        library = active_library()
        return cls._from_handles(library, library.call("system_get_topology_gpu_set", cpu_index))

    def get_topology_nearest_gpus(self, level: GpuTopologyLevel | str) -> Iterator[Self]:
        """Those that are no farther than `level`."""
        return self._from_handles(
            self._library, self._ask("get_topology_nearest_gpus", GpuTopologyLevel(level).code)
        )

    def to_cuda_device(self) -> device.Device:
        """The `cuore.Device` with the same UUID."""
        uuid = self.uuid_without_prefix
        for state in session().devices("gpu" if self._library.backend == "gpu" else "cpu"):
            if state.device.uuid == uuid:
                return state.device
        raise RuntimeError(f"CUDA cannot see the device {self.uuid}; check CUDA_VISIBLE_DEVICES")

    def get_cpu_affinity(self, scope: AffinityScope | str = AffinityScope.NODE) -> list[int]:
        """The processors that are near it."""
        return self._affinity("get_cpu_affinity_within_scope", scope)

    def get_memory_affinity(self, scope: AffinityScope | str = AffinityScope.NODE) -> list[int]:
        """The NUMA nodes that are near it."""
        return self._affinity("get_memory_affinity", scope)

    def set_cpu_affinity(self) -> None:
        """Bind the calling thread to the processors that are near it."""
        self._ask("set_cpu_affinity")

    def clear_cpu_affinity(self) -> None:
        """Undo `set_cpu_affinity`."""
        self._ask("clear_cpu_affinity")

    @property
    def inforom(self) -> InforomInfo:
        """Its InfoROM."""
        return InforomInfo(self._library, self._handle)

    @property
    def mig(self) -> "MigInfo":
        """Its division into instances."""
        return MigInfo(self._library, self._handle)

    @property
    def pci_info(self) -> PciInfo:
        """Its place on the PCI bus, and its link."""
        return PciInfo(self._library, self._handle)

    @property
    def temperature(self) -> Temperature:
        """Its temperatures."""
        return Temperature(self._library, self._handle)

    def get_clock(self, clock_type: ClockType | str) -> ClockInfo:
        """One of its clocks."""
        return ClockInfo(self._library, self._handle, ClockType(clock_type).code)

    def get_fan(self, fan: int = 0) -> FanInfo:
        """One of its fans."""
        return FanInfo(self._library, self._handle, _below(self.num_fans, fan, "fan"))

    def get_nvlink_count(self) -> int:
        """How many NVLinks it has."""
        return int(self.get_field_values([_NVLINK_LINK_COUNT])[0].value)

    def get_nvlink(self, link: int) -> NvlinkInfo:
        """One of its NVLinks."""
        return NvlinkInfo(self._library, self._handle, _below(self.get_nvlink_count(), link, "link"))

    def get_nvlinks(self) -> Iterator[NvlinkInfo]:
        """Each of its NVLinks."""
        return (NvlinkInfo(self._library, self._handle, link) for link in range(self.get_nvlink_count()))

    def get_field_values(self, field_ids: _Fields) -> records.FieldValues:
        """Read many counters at once. Each is a `typing.FieldId`, or that with a scope, such as a link."""
        found = self._ask("get_field_values", list(field_ids)) if field_ids else ()
        return records.FieldValues(map(records.FieldValue, _each(found)))

    def clear_field_values(self, field_ids: _Fields) -> None:
        """Reset such counters."""
        if field_ids:
            self._ask("clear_field_values", list(field_ids))

    def get_supported_event_types(self) -> list[EventType]:
        """What `register_events` takes."""
        return EventType.from_mask(self._ask("get_supported_event_types"))

    def register_events(self, events: EventType | str | list[EventType | str]) -> "DeviceEvents":
        """Start to collect such events, for the result's `wait`."""
        from cuore.system.events import DeviceEvents

        return DeviceEvents(self, EventType.to_mask(events))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            return NotImplemented
        return (self._library, self._handle) == (other._library, other._handle)

    def __hash__(self) -> int:
        return hash(self._handle)

    def __repr__(self) -> str:
        return f"<system.Device {self.uuid} ({self.name})>"

    @classmethod
    def _of(cls, cuda_device: device.Device) -> Self:
        library, uuid = library_of(cuda_device.backend), f"{cuda_device.backend.upper()}-{cuda_device.uuid}"
        try:
            return cls._from_handle(library, library.call("device_get_handle_by_uuid", uuid))
        except NotFoundError:  # CUDA does not say which of its devices are instances of a GPU.
            return cls._from_handle(library, library.call("device_get_handle_by_uuid", f"MIG{uuid[3:]}"))

    @classmethod
    def _from_handle(cls, library: Library, handle: int) -> Self:
        self = object.__new__(cls)
        Subject.__init__(self, library, int(handle))
        return self

    @classmethod
    def _from_handles(cls, library: Library, handles: Iterable[int]) -> Iterator[Self]:
        return (cls._from_handle(library, handle) for handle in handles)

    def _affinity(self, function: str, scope: AffinityScope | str) -> list[int]:
        words = self._ask(function, host.processor_count() // WORD_BITS + 1, AffinityScope(scope).code)
        return [i for i in range(len(words) * WORD_BITS) if int(words[i // WORD_BITS]) >> i % WORD_BITS & 1]


class MigInfo(Subject):
    """A GPU's division into instances (MIG)."""

    mode = Query(
        "mig_mode",
        lambda modes: bool(modes[0]),
        "Whether it is on. Setting it needs root.",
        setter="mig_mode",
    )
    pending_mode = Query("mig_mode", lambda modes: bool(modes[1]), "Whether it will be on after a reset.")
    device_count = Query("max_mig_device_count", int, "The most instances that there can be.")

    @property
    def is_mig_device(self) -> bool:
        """Whether the device is itself an instance."""
        return bool(self._ask("is_mig_device_handle"))

    @property
    def parent(self) -> Device:
        """The GPU that an instance is part of."""
        return Device._from_handle(self._library, self._ask("get_device_handle_from_mig_device_handle"))

    def get_device_by_index(self, index: int) -> Device:
        """One instance."""
        return Device._from_handle(self._library, self._ask("get_mig_device_handle_by_index", index))

    def get_all_devices(self) -> Iterator[Device]:
        """Each instance that there is."""
        for index in range(self.device_count):
            with suppress(NotFoundError):
                yield self.get_device_by_index(index)


def get_topology_common_ancestor(device1: Device, device2: Device) -> GpuTopologyLevel:
    """What lies between two devices."""
    level = device1._ask("get_topology_common_ancestor", device2._handle)
    return GpuTopologyLevel.from_code(level) or GpuTopologyLevel.SYSTEM


def get_p2p_status(device1: Device, device2: Device, index: GpuP2PCapsIndex | str) -> GpuP2PStatus:
    """Whether one device can do that with another's memory."""
    status = device1._ask("get_p2p_status", device2._handle, GpuP2PCapsIndex(index).code)
    return GpuP2PStatus.from_code(status) or GpuP2PStatus.UNKNOWN


def _below(count: int, number: int, what: str) -> int:
    if not 0 <= number < count:
        raise InvalidValueError(f"the {what} {number} is out of range; the device has {count}")
    return number
