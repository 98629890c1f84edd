"""What the runtime needs of a backend.

Streams, events, memory and launches are not here: they go through the `_native.Context` that
`BackendDevice.open` returns, whose code both backends share.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from cuore import _native

if TYPE_CHECKING:
    from cuore.backends.graphs import Graphs
    from cuore.backends.partitions import Partitions
    from cuore.backends.tensor_map import TensorMap
    from cuore.backends.textures import Textures
    from cuore.compiler.nvjitlink import Input
    from cuore.compiler.source import Source
from cuore.backends.memory import Memory

BackendName = Literal["gpu", "cpu"]
Dim3 = tuple[int, int, int]
Limit = Literal[
    "stack_size",
    "printf_fifo_size",
    "malloc_heap_size",
    "dev_runtime_pending_launch_count",
    "max_l2_fetch_granularity",
    "persisting_l2_cache_size",
]
"""The members of CUlimit that present GPUs have."""


class Slot(NamedTuple):
    """Where one parameter lies among a kernel's packed arguments. Without PTX, `is_float` is None.

    `is_aggregate` says that the PTX declares it as bytes, as it does a struct or a vector.
    """

    offset: int
    size: int
    is_float: bool | None
    is_aggregate: bool = False


@dataclass(frozen=True)
class FunctionLimits:
    """What a kernel's code demands of its launches."""

    static_shared_bytes: int
    max_threads: int
    required_block: Dim3 | None
    required_cluster: Dim3 | None
    needs_cluster: bool


class Entry(NamedTuple):
    """A kernel made ready for one shape of launch. It is valid while its `Function` lives."""

    handle: int
    module_data: int


class Function(Protocol):
    """One kernel on one device. It keeps its code loaded."""

    @property
    def handle(self) -> int: ...

    @property
    def slots(self) -> Sequence[Slot]: ...

    @property
    def limits(self) -> FunctionLimits: ...

    def prepare(self, block: Dim3, dynamic_shared_bytes: int, cluster_blocks: int, blocks: int = 0) -> Entry:
        """Make ready for launches of a shape that is within the device's limits and the kernel's.

        `blocks` is the size of the first, or 0 if that is not known. It is only a hint.
        """

    def instrumented(self, tool: str, source: "Source | None") -> "tuple[str, str, Function] | None":
        """The label that a tool's records will give the kernel, its PTX, and the instrumented kernel.

        None if tools cannot see this device. `source` is compiled again for its line numbers. What the
        result prepares is valid while this function lives.
        """

    def blocks_per_multiprocessor(self, threads: int, dynamic_shared_bytes: int) -> int:
        """How many blocks one multiprocessor holds at once."""

    def largest_cluster(self, blocks: Dim3, block: Dim3, dynamic_shared_bytes: int) -> int:
        """The most blocks that a cluster of such a launch can portably have."""

    def resident_clusters(self, cluster: Dim3, block: Dim3, dynamic_shared_bytes: int) -> int:
        """How many clusters the device holds at once."""

    def attribute(self, name: str) -> int:
        """The value of a field of `KernelAttributes`."""


class Variable(Protocol):
    """A variable of loaded code. Its contents move at once, unordered with any stream's work."""

    @property
    def address(self) -> int: ...

    @property
    def size(self) -> int: ...

    def read(self) -> bytes: ...

    def write(self, content: bytes) -> None: ...


class LoadedCode(Protocol):
    """Compiled code on one device, with its own copy of the module's variables."""

    @property
    def handle(self) -> int: ...

    @property
    def module_handle(self) -> int: ...

    @property
    def kernel_names(self) -> Sequence[str]: ...

    def variable(self, name: str) -> Variable | None:
        """The variable of that lowered name, if there is one."""

    def function(self, name: str) -> Function | None:
        """The kernel of that lowered name, if there is one."""


class BackendDevice(Protocol):
    """One device. Only `open` and what follows it take resources."""

    @property
    def name(self) -> str: ...

    @property
    def uuid(self) -> bytes: ...

    @property
    def pci_bus_id(self) -> str: ...

    @property
    def memory_bytes(self) -> int: ...

    def attribute(self, name: str) -> int:
        """The value of a field of `DeviceProperties`."""

    def open(self) -> _native.Context:
        """Start the device. The caller closes the context."""

    def priority_range(self, context: _native.Context) -> tuple[int, int]:
        """The least and the greatest stream priority. Lower numbers are greater."""

    def get_limit(self, context: _native.Context, name: Limit) -> int: ...

    def set_limit(self, context: _native.Context, name: Limit, value: int) -> None:
        """The device is idle. It may round `value`."""

    def open_memory(self, context: _native.Context) -> Memory:
        """The device's pools and managed memory. It is asked for once."""

    def encode_tensor_map(self, context: _native.Context, tensor: "TensorMap") -> bytes:
        """The 128 bytes of a `CUtensorMap`. Raises the driver's error for one that it would refuse."""

    def open_textures(self, context: _native.Context) -> "Textures":
        """What makes its opaque arrays, textures and surfaces."""

    def open_graphs(self, context: _native.Context) -> "Graphs":
        """The calls that read and edit the device's graphs."""

    def partitions(self, context: _native.Context) -> "Partitions":
        """What divides it among green contexts."""

    def can_access_peer(self, ordinal: int) -> bool:
        """Whether its kernels can be given access to the memory of that other device."""

    def load(self, context: _native.Context, code: bytes) -> LoadedCode:
        """Load PTX text, a cubin or a fatbin."""

    def link(
        self, context: _native.Context, inputs: "Sequence[Input]", arch: str, options: Mapping[str, int]
    ) -> tuple[bytes, str] | None:
        """A cubin and a log from the device's own linker, or None for a device that has only PTX to run."""

    def adopt_kernel(self, context: _native.Context, handle: int) -> tuple[str, Function] | None:
        """The name and function of a kernel that another library loaded, if the backend can run those."""


class Placement(NamedTuple):
    """Where memory lives. `device_id` is -1 on the host."""

    device_id: int
    is_device_accessible: bool
    is_host_accessible: bool
    is_managed: bool = False


class Backend(Protocol):
    @property
    def name(self) -> BackendName: ...

    @property
    def code_type(self) -> Literal["cubin", "ptx"]:
        """The kind of code that loads fastest."""

    @property
    def shares_host_memory(self) -> bool:
        """Whether device memory is host memory to other libraries."""

    @property
    def runs_tools(self) -> bool:
        """Whether its kernels can be instrumented for a tool, such as the checker."""

    @property
    def raised_statuses(self) -> Set[int]:
        """What its own calls have raised, beside a context's. A sticky fault among them is known."""

    @property
    def host_threads(self) -> int:
        """How many of the host's threads run kernels."""

    @property
    def devices(self) -> Sequence[BackendDevice]: ...

    def cuda_version(self) -> int:
        """The newest CUDA version whose code the devices run, such as 13000."""

    def set_profiling(self, context: _native.Context, is_on: bool) -> None:
        """Start or end the capture range of an attached profiler, if the backend has such profilers."""

    def checkpoint(self, step: str, pid: int, argument: object) -> int:
        """Call `cuCheckpointProcess<step>`. "Lock" takes a timeout, and "Restore" pairs of UUIDs."""

    def current_ordinal(self) -> int | None:
        """The device that some library has made current on this thread, if any."""

    def stream_ordinal(self, handle: int) -> int | None:
        """The device of a stream that another library made, if the backend can tell."""

    def locate(self, address: int) -> Placement:
        """Where memory that someone else allocated lives."""

    def reset(self, context: _native.Context) -> None:
        """Recover one device from a fault, or raise the fault if that cannot be done."""

    def close(self) -> None:
        """Give back what the backend holds. Its contexts are closed by then."""
