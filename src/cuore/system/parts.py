"""The parts of a device that have queries of their own. Each property asks NVML when it is read."""

from cuore.system.exceptions import NotSupportedError
from cuore.system.library import Query, Subject, pair, rows_of
from cuore.system.records import ClockOffsets, ThermalSensor
from cuore.system.typing import (
    ClockId,
    FanControlPolicy,
    InforomObject,
    TemperatureThresholds,
    ThermalController,
    ThermalTarget,
)

_MOST_SENSORS = 3
_NVLINK_VERSIONS = dict(enumerate([(1, 0), (2, 0), (2, 2), (3, 0), (3, 1), (4, 0), (5, 0), (6, 0)], 1))


class ClockInfo(Subject):
    """One of a device's clocks."""

    def get_current_mhz(self, clock_id: ClockId | str = ClockId.CURRENT) -> int:
        """Its speed."""
        return int(self._ask("get_clock", ClockId(clock_id).code))

    def get_max_mhz(self) -> int:
        """Its top speed."""
        return int(self._ask("get_max_clock_info"))

    def get_max_customer_boost_mhz(self) -> int:
        """The top speed that the board's maker allows."""
        return int(self._ask("get_max_customer_boost_clock"))

    def get_min_max_clock_of_pstate_mhz(self, pstate: int) -> tuple[int, int]:
        """Its bounds in a performance state."""
        return pair(self._ask("get_min_max_clock_of_p_state", pstate))

    def get_offsets(self, pstate: int) -> ClockOffsets:
        """Its offset in a performance state."""
        found = self._ask("get_clock_offsets", pstate)
        return ClockOffsets(found.clock_offset_m_hz, found.max_clock_offset_m_hz, found.min_clock_offset_m_hz)


class FanInfo(Subject):
    """One of a device's fans."""

    speed = Query(
        "fan_speed_v2", int, "In percent of the top speed. Setting it needs root.", setter="fan_speed_v2"
    )
    speed_rpm = Query("fan_speed_rpm", int, "In turns a minute.")
    target_speed = Query("target_fan_speed", int, "What the driver aims for, in percent.")
    control_policy = Query("fan_control_policy_v2", FanControlPolicy.from_code, "What sets the speed.")

    @property
    def min_max_speed(self) -> tuple[int, int]:
        """The bounds of `speed`."""
        return pair(self._ask_device("get_min_max_fan_speed"))

    def set_default_speed(self) -> None:
        """Let the temperature set the speed again."""
        self._ask("set_default_fan_speed_v2")


class InforomInfo(Subject):
    """A device's InfoROM, the flash memory that holds its records."""

    image_version = Query("inforom_image_version", str, "The version of the whole.")
    configuration_checksum = Query(
        "inforom_configuration_checksum", int, "Equal for boards that are set up alike."
    )
    bbx_flush_time = Query(
        "last_bbx_flush_time", pair, "When the black box was last written, and for how long."
    )
    board_part_number = Query("board_part_number", str, "The board's part number.")

    def get_version(self, inforom: InforomObject | str) -> str:
        """The version of one part."""
        return str(self._ask("get_inforom_version", InforomObject(inforom).code))

    def validate(self) -> None:
        """Raise `CorruptedInforomError` if the checksums are wrong."""
        self._ask("validate_inforom")


def _nvlink_version(code: int) -> tuple[int, int]:
    if code not in _NVLINK_VERSIONS:
        raise NotSupportedError(f"the link has no known version of NVLink; its code is {code}")
    return _NVLINK_VERSIONS[code]


class NvlinkInfo(Subject):
    """One of a device's NVLinks."""

    max_links = 18
    version = Query("nvlink_version", _nvlink_version, "Such as (4, 0).")
    state = Query("nvlink_state", bool, "Whether it is active.")


def _pci(field: str, doc: str, shift: int = 0, bits: int = 32) -> Query[int]:
    return Query("pci_info_ext", lambda found: int(getattr(found, field) >> shift) % (1 << bits), doc)


class PciInfo(Subject):
    """A device's place on the PCI bus, and its link."""

    bus_id = Query("pci_info_ext", lambda found: str(found.bus_id), "As domain:bus:device.function.")
    domain = _pci("domain", "Its domain.")
    bus = _pci("bus", "Its bus.")
    device = _pci("device_", "Its number on the bus.")
    vendor_id = _pci("pci_device_id", "Its maker's ID.", bits=16)
    device_id = _pci("pci_device_id", "Its model's ID.", shift=16)
    subsystem_id = _pci("pci_sub_system_id", "Its board's ID.")
    base_class = _pci("base_class", "Its class code.")
    sub_class = _pci("sub_class", "Its subclass code.")
    link_generation = Query(
        "max_pcie_link_generation", int, "The newest generation that works in this machine."
    )
    max_link_generation = Query("gpu_max_pcie_link_generation", int, "The newest that the device has.")
    max_link_width = Query("max_pcie_link_width", int, "The most lanes that work in this machine.")
    current_link_generation = Query("curr_pcie_link_generation", int, "The generation in use.")
    current_link_width = Query("curr_pcie_link_width", int, "The lanes in use.")
    tx_throughput = Query("pcie_throughput", int, "KB/s sent, over 20 ms.", 0)
    rx_throughput = Query("pcie_throughput", int, "KB/s received, over 20 ms.", 1)
    replay_counter = Query("pcie_replay_counter", int, "How many packets were sent again.")


class Temperature(Subject):
    """A device's temperatures, in degrees Celsius."""

    margin = Query("margin_temperature", int, "How far it is from slowing down.")

    def get_sensor(self) -> int:
        """That of the chip."""
        return int(self._ask("get_temperature_v", 0))

    def get_threshold(self, threshold_type: TemperatureThresholds | str) -> int:
        """One of its thresholds."""
        return int(self._ask("get_temperature_threshold", TemperatureThresholds(threshold_type).code))

    def get_thermal_settings(self, sensor_index: ThermalTarget | str) -> list[ThermalSensor]:
        """The sensors for that target."""
        found = self._ask("get_thermal_settings", ThermalTarget(sensor_index).code)
        return [_sensor(*row) for row in rows_of(found, min(found.count, _MOST_SENSORS), 5)]


def _sensor(controller: int, least: int, most: int, current: int, target: int) -> ThermalSensor:
    chip = ThermalController.from_code(controller) or ThermalController.UNKNOWN
    return ThermalSensor(chip, least, most, current, ThermalTarget.from_code(target) or ThermalTarget.NONE)
