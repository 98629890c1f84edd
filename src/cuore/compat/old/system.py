"""0.3's `system`, whose devices are 0.3's."""

from typing import Any

from cuore.compat.old.adoption import adopt
from cuore.compat.spellings import system_attribute

__all__ = ["devices", "driver_version", "num_devices"]  # noqa: F822


def __getattr__(name: str) -> Any:
    return adopt(system_attribute(name))
