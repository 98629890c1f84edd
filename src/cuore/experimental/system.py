"""`devices`, `num_devices` and `driver_version`, each found when it is read."""

from typing import Any

from cuore import system
from cuore.experimental._device import Device

_GETTERS = {
    "devices": Device.get_all_devices,
    "driver_version": system.get_user_mode_driver_version,
    "num_devices": system.get_num_devices,
}

__all__ = list(_GETTERS)


def __getattr__(name: str) -> Any:
    if name not in _GETTERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _GETTERS[name]()


def __dir__() -> list[str]:
    return __all__
