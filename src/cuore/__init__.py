"""A Pythonic CUDA runtime: the same CUDA C++ kernels on an NVIDIA GPU or, without one, on the CPU.

Names load on first use, so importing the package is quick and touches no driver.

PYTEST_DONT_REWRITE: pytest would warn that it came too late when `cuore run` has imported this already.
"""

TYPE_CHECKING = False  # Importing `typing` would take longer than all the rest.

__version__ = "0.1.0"

if TYPE_CHECKING:
    from cuore import cache as cache
    from cuore import errors as errors
    from cuore import graph as graph
    from cuore import loader as loader
    from cuore import profiler as profiler
    from cuore import system as system
    from cuore import typing as typing
    from cuore import utils as utils
    from cuore.array import Array as Array
    from cuore.array import empty as empty
    from cuore.array import to_device as to_device
    from cuore.array import zeros as zeros
    from cuore.errors import ArgumentError as ArgumentError
    from cuore.errors import CaptureError as CaptureError
    from cuore.errors import CUDAError as CUDAError
    from cuore.errors import CUDAOutOfMemoryError as CUDAOutOfMemoryError
    from cuore.errors import CUDARuntimeError as CUDARuntimeError
    from cuore.errors import CUDAWarning as CUDAWarning
    from cuore.errors import DeinitializedError as DeinitializedError
    from cuore.errors import DriverError as DriverError
    from cuore.errors import InvalidDeviceError as InvalidDeviceError
    from cuore.errors import InvalidValueError as InvalidValueError
    from cuore.errors import KernelCheckError as KernelCheckError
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
    from cuore.findings import Finding as Finding
    from cuore.graph import Graph as Graph
    from cuore.graph import GraphBuilder as GraphBuilder
    from cuore.graph import GraphCompleteOptions as GraphCompleteOptions
    from cuore.graph import GraphDebugPrintOptions as GraphDebugPrintOptions
    from cuore.loader import Loader as Loader
    from cuore.module import Module as Module
    from cuore.module import compile as compile  # noqa: A004
    from cuore.runtime.buffer import Buffer as Buffer
    from cuore.runtime.buffer import MemoryResource as MemoryResource
    from cuore.runtime.checking import check as check
    from cuore.runtime.context import Context as Context
    from cuore.runtime.device import Device as Device
    from cuore.runtime.event import Event as Event
    from cuore.runtime.event import EventOptions as EventOptions
    from cuore.runtime.graph_memory import GraphMemoryResource as GraphMemoryResource
    from cuore.runtime.host import Host as Host
    from cuore.runtime.host_functions import HOST_COPY_FN as HOST_COPY_FN
    from cuore.runtime.host_functions import host_launch as host_launch
    from cuore.runtime.host_functions import pack_host_copy_args as pack_host_copy_args
    from cuore.runtime.kernel import Kernel as Kernel
    from cuore.runtime.launch import LaunchConfig as LaunchConfig
    from cuore.runtime.launch import launch as launch
    from cuore.runtime.lifecycle import backend as backend
    from cuore.runtime.lifecycle import deinit as deinit
    from cuore.runtime.lifecycle import driver_version as driver_version
    from cuore.runtime.lifecycle import init as init
    from cuore.runtime.lifecycle import runtime_version as runtime_version
    from cuore.runtime.linker import Linker as Linker
    from cuore.runtime.linker_options import LinkerOptions as LinkerOptions
    from cuore.runtime.managed_memory import ManagedBuffer as ManagedBuffer
    from cuore.runtime.managed_memory import ManagedMemoryResource as ManagedMemoryResource
    from cuore.runtime.managed_memory import ManagedMemoryResourceOptions as ManagedMemoryResourceOptions
    from cuore.runtime.measuring import Timing as Timing
    from cuore.runtime.measuring import benchmark as benchmark
    from cuore.runtime.measuring import capture as capture
    from cuore.runtime.memory_resources import DeviceMemoryResource as DeviceMemoryResource
    from cuore.runtime.memory_resources import DeviceMemoryResourceOptions as DeviceMemoryResourceOptions
    from cuore.runtime.memory_resources import LegacyPinnedMemoryResource as LegacyPinnedMemoryResource
    from cuore.runtime.memory_resources import PinnedMemoryResource as PinnedMemoryResource
    from cuore.runtime.memory_resources import PinnedMemoryResourceOptions as PinnedMemoryResourceOptions
    from cuore.runtime.object_code import ObjectCode as ObjectCode
    from cuore.runtime.program import Program as Program
    from cuore.runtime.program_options import ProgramOptions as ProgramOptions
    from cuore.runtime.registration import register as register
    from cuore.runtime.stream import LEGACY_DEFAULT_STREAM as LEGACY_DEFAULT_STREAM
    from cuore.runtime.stream import PER_THREAD_DEFAULT_STREAM as PER_THREAD_DEFAULT_STREAM
    from cuore.runtime.stream import Stream as Stream
    from cuore.runtime.stream import StreamOptions as StreamOptions
    from cuore.typing import IsStreamT as IsStreamT

_EXPORTS = {
    "array": ("Array", "empty", "to_device", "zeros"),
    "errors": (
        "ArgumentError",
        "CUDAError",
        "CUDAOutOfMemoryError",
        "CUDARuntimeError",
        "CUDAWarning",
        "CaptureError",
        "DeinitializedError",
        "DriverError",
        "InvalidDeviceError",
        "InvalidValueError",
        "KernelCheckError",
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
    "graph": ("Graph", "GraphBuilder", "GraphCompleteOptions", "GraphDebugPrintOptions"),
    "findings": ("Finding",),
    "loader": ("Loader",),
    "module": ("Module", "compile"),
    "runtime.buffer": ("Buffer", "MemoryResource"),
    "runtime.checking": ("check",),
    "runtime.context": ("Context",),
    "runtime.device": ("Device",),
    "runtime.event": ("Event", "EventOptions"),
    "runtime.graph_memory": ("GraphMemoryResource",),
    "runtime.host_functions": ("HOST_COPY_FN", "host_launch", "pack_host_copy_args"),
    "runtime.measuring": ("Timing", "benchmark", "capture"),
    "runtime.kernel": ("Kernel",),
    "runtime.launch": ("LaunchConfig", "launch"),
    "runtime.lifecycle": ("backend", "deinit", "driver_version", "init", "runtime_version"),
    "runtime.host": ("Host",),
    "runtime.managed_memory": ("ManagedBuffer", "ManagedMemoryResource", "ManagedMemoryResourceOptions"),
    "runtime.linker": ("Linker",),
    "runtime.linker_options": ("LinkerOptions",),
    "runtime.memory_resources": (
        "DeviceMemoryResource",
        "DeviceMemoryResourceOptions",
        "LegacyPinnedMemoryResource",
        "PinnedMemoryResource",
        "PinnedMemoryResourceOptions",
    ),
    "runtime.object_code": ("ObjectCode",),
    "runtime.program": ("Program",),
    "runtime.program_options": ("ProgramOptions",),
    "runtime.registration": ("register",),
    "runtime.stream": ("LEGACY_DEFAULT_STREAM", "PER_THREAD_DEFAULT_STREAM", "Stream", "StreamOptions"),
    "typing": ("IsStreamT",),
}
_SUBMODULES = ("profiler", "system", "utils", "typing", "cache", "errors", "graph", "loader")
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # A type checker would take `__getattr__` to allow any name.
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _SUBMODULES:
            return import_module(f"cuore.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'cuore' has no attribute {name!r}")
        if _HOMES[name] not in ("errors", "loader", "typing"):
            import_module("cuore.compat.spellings")  # It adds cuda.core 0.3's names to the classes.
        value = globals()[name] = getattr(import_module(f"cuore.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*__all__, *_SUBMODULES, "__version__"})
