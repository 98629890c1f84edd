"""DLPack's device types."""

from cuore.compat.helpers import DLDeviceType

__all__ = ["DLDeviceType"]
