"""cuda.core 0.3, with that version's names and meanings: `cuda.core.experimental` under another name.

The modules are named as 0.3's are, since its programs import from the private ones too. A class that differs
from 1.x is a subclass whose methods lead only to this package's classes, so a process can use both versions.
"""

from cuore.experimental import _context as _context
from cuore.experimental import _dlpack as _dlpack
from cuore.experimental import _memoryview as _memoryview
from cuore.experimental import _utils as _utils
from cuore.experimental import system as system
from cuore.experimental import utils as utils
from cuore.experimental._device import Device as Device
from cuore.experimental._event import Event as Event
from cuore.experimental._event import EventOptions as EventOptions
from cuore.experimental._graph import Graph as Graph
from cuore.experimental._graph import GraphBuilder as GraphBuilder
from cuore.experimental._graph import GraphCompleteOptions as GraphCompleteOptions
from cuore.experimental._graph import GraphDebugPrintOptions as GraphDebugPrintOptions
from cuore.experimental._launch_config import LaunchConfig as LaunchConfig
from cuore.experimental._launcher import launch as launch
from cuore.experimental._linker import Linker as Linker
from cuore.experimental._linker import LinkerOptions as LinkerOptions
from cuore.experimental._memory import Buffer as Buffer
from cuore.experimental._memory import DeviceMemoryResource as DeviceMemoryResource
from cuore.experimental._memory import LegacyPinnedMemoryResource as LegacyPinnedMemoryResource
from cuore.experimental._memory import MemoryResource as MemoryResource
from cuore.experimental._module import ObjectCode as ObjectCode
from cuore.experimental._program import Program as Program
from cuore.experimental._program import ProgramOptions as ProgramOptions
from cuore.experimental._stream import Stream as Stream
from cuore.experimental._stream import StreamOptions as StreamOptions

__version__ = "0.3.0"
