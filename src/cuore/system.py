"""How many devices the active backend has, and which version of CUDA they speak."""

from typing import Any

from cuore.compat.spellings import system_attribute
from cuore.runtime import device, lifecycle

__all__ = ["get_num_devices", "get_user_mode_driver_version"]


def get_num_devices() -> int:
    """The number of devices that `Device(ordinal)` reaches."""
    return len(device.Device.get_all_devices())


def get_user_mode_driver_version() -> tuple[int, int]:
    """The newest CUDA version whose code the devices run, such as (13, 0).

    The CPU device is its own driver, and gives the version of the CUDA runtime that is installed. For
    NVIDIA's driver whatever the backend, see `cuore.driver_version()`.
    """
    version = lifecycle.driver_version() if lifecycle.backend() == "gpu" else lifecycle.runtime_version()
    return version // 1000, version % 1000 // 10


def __getattr__(name: str) -> Any:
    return system_attribute(name)
