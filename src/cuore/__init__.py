"""A Pythonic CUDA runtime: the same CUDA C++ kernels on an NVIDIA GPU or, without one, on the CPU.

Names load on first use, so importing the package is quick and touches no driver.
"""

TYPE_CHECKING = False  # Importing `typing` would take longer than all the rest.

__version__ = "0.1.0"

if TYPE_CHECKING:
    from cuore import cache as cache
    from cuore import errors as errors
    from cuore import loader as loader
    from cuore import typing as typing
    from cuore.errors import ArgumentError as ArgumentError
    from cuore.errors import CUDAError as CUDAError
    from cuore.errors import CUDAOutOfMemoryError as CUDAOutOfMemoryError
    from cuore.errors import CUDARuntimeError as CUDARuntimeError
    from cuore.errors import CUDAWarning as CUDAWarning
    from cuore.errors import DeinitializedError as DeinitializedError
    from cuore.errors import DriverError as DriverError
    from cuore.errors import InvalidDeviceError as InvalidDeviceError
    from cuore.errors import InvalidValueError as InvalidValueError
    from cuore.errors import KernelFaultError as KernelFaultError
    from cuore.errors import NoCudaDeviceError as NoCudaDeviceError
    from cuore.errors import NotInitializedError as NotInitializedError
    from cuore.errors import NVRTCError as NVRTCError
    from cuore.errors import OccupancyError as OccupancyError
    from cuore.errors import OutOfMemoryError as OutOfMemoryError
    from cuore.errors import PoolError as PoolError
    from cuore.errors import PoolExhaustedError as PoolExhaustedError
    from cuore.errors import PTXError as PTXError
    from cuore.errors import UnknownError as UnknownError
    from cuore.errors import UnsupportedError as UnsupportedError
    from cuore.loader import Loader as Loader
    from cuore.module import Module as Module
    from cuore.module import compile as compile  # noqa: A004
    from cuore.runtime.buffer import Buffer as Buffer
    from cuore.runtime.buffer import MemoryResource as MemoryResource
    from cuore.runtime.context import Context as Context
    from cuore.runtime.device import Device as Device
    from cuore.runtime.event import Event as Event
    from cuore.runtime.event import EventOptions as EventOptions
    from cuore.runtime.kernel import Kernel as Kernel
    from cuore.runtime.launch import LaunchConfig as LaunchConfig
    from cuore.runtime.launch import launch as launch
    from cuore.runtime.lifecycle import backend as backend
    from cuore.runtime.lifecycle import deinit as deinit
    from cuore.runtime.lifecycle import driver_version as driver_version
    from cuore.runtime.lifecycle import init as init
    from cuore.runtime.lifecycle import runtime_version as runtime_version
    from cuore.runtime.memory_resources import DeviceMemoryResource as DeviceMemoryResource
    from cuore.runtime.memory_resources import LegacyPinnedMemoryResource as LegacyPinnedMemoryResource
    from cuore.runtime.object_code import ObjectCode as ObjectCode
    from cuore.runtime.program import Program as Program
    from cuore.runtime.program_options import ProgramOptions as ProgramOptions
    from cuore.runtime.registration import register as register
    from cuore.runtime.stream import LEGACY_DEFAULT_STREAM as LEGACY_DEFAULT_STREAM
    from cuore.runtime.stream import PER_THREAD_DEFAULT_STREAM as PER_THREAD_DEFAULT_STREAM
    from cuore.runtime.stream import Stream as Stream
    from cuore.runtime.stream import StreamOptions as StreamOptions

_EXPORTS = {
    "errors": (
        "ArgumentError",
        "CUDAError",
        "CUDAOutOfMemoryError",
        "CUDARuntimeError",
        "CUDAWarning",
        "DeinitializedError",
        "DriverError",
        "InvalidDeviceError",
        "InvalidValueError",
        "KernelFaultError",
        "NoCudaDeviceError",
        "NotInitializedError",
        "NVRTCError",
        "OccupancyError",
        "OutOfMemoryError",
        "PoolError",
        "PoolExhaustedError",
        "PTXError",
        "UnknownError",
        "UnsupportedError",
    ),
    "loader": ("Loader",),
    "module": ("Module", "compile"),
    "runtime.buffer": ("Buffer", "MemoryResource"),
    "runtime.context": ("Context",),
    "runtime.device": ("Device",),
    "runtime.event": ("Event", "EventOptions"),
    "runtime.kernel": ("Kernel",),
    "runtime.launch": ("LaunchConfig", "launch"),
    "runtime.lifecycle": ("backend", "deinit", "driver_version", "init", "runtime_version"),
    "runtime.memory_resources": ("DeviceMemoryResource", "LegacyPinnedMemoryResource"),
    "runtime.object_code": ("ObjectCode",),
    "runtime.program": ("Program",),
    "runtime.program_options": ("ProgramOptions",),
    "runtime.registration": ("register",),
    "runtime.stream": ("LEGACY_DEFAULT_STREAM", "PER_THREAD_DEFAULT_STREAM", "Stream", "StreamOptions"),
}
_SUBMODULES = ("typing", "cache", "errors", "loader")
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # A type checker would take `__getattr__` to allow any name.
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _SUBMODULES:
            return import_module(f"cuore.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'cuore' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"cuore.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*__all__, *_SUBMODULES, "__version__"})
