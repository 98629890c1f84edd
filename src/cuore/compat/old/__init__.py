"""cuda.core 0.3, which `cuda.core.experimental` resolves to.

Where 0.3 and 1.x give one spelling two meanings, a subclass of cuore's class restores the old one.
Its methods lead only to other objects of this package, so one process can use both versions.
"""

from cuore.compat import spellings as spellings
from cuore.compat.old.code import Linker, ObjectCode, Program, ProgramOptions
from cuore.compat.old.devices import Device, Event, EventOptions, GraphBuilder, Stream, default_stream
from cuore.compat.old.kernels import Kernel, KernelAttributes, KernelOccupancy, LaunchConfig, launch
from cuore.compat.old.memory import Buffer, DeviceMemoryResource, LegacyPinnedMemoryResource, MemoryResource
from cuore.graph import Graph, GraphCompleteOptions, GraphDebugPrintOptions
from cuore.runtime.linker_options import LinkerOptions
from cuore.runtime.stream import StreamOptions

__all__ = [
    "Buffer",
    "Device",
    "DeviceMemoryResource",
    "Event",
    "EventOptions",
    "Graph",
    "GraphBuilder",
    "GraphCompleteOptions",
    "GraphDebugPrintOptions",
    "Kernel",
    "KernelAttributes",
    "KernelOccupancy",
    "LaunchConfig",
    "LegacyPinnedMemoryResource",
    "Linker",
    "LinkerOptions",
    "MemoryResource",
    "ObjectCode",
    "Program",
    "ProgramOptions",
    "Stream",
    "StreamOptions",
    "default_stream",
    "launch",
]
