"""What the runtime needs of a backend to read and edit graphs. Capture and launches are native.

The calls are shaped like the driver's, and take its handles. The runtime checks all that it can first.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from cuore.backends.base import Dim3

Edge = tuple[int, int]
"""A node, and one that follows it."""


class NodeType(IntEnum):
    """The members of CUgraphNodeType that cuore can make. Another library may capture others on a GPU."""

    KERNEL = 0
    COPY = 1
    FILL = 2
    HOST = 3
    CHILD = 4
    EMPTY = 5
    WAIT = 6
    RECORD = 7
    ALLOCATION = 10
    FREE = 11
    CONDITIONAL = 13


class Arguments(NamedTuple):
    """A kernel's packed arguments, with what the CPU device's store guard and tools must know of them."""

    packed: bytes
    offsets: Sequence[int]
    writable: Sequence[tuple[int, int]]
    read_only: Sequence[tuple[int, int]]
    is_guarded: bool


class KernelCall(NamedTuple):
    function: int
    module_data: int
    blocks: Dim3
    block: Dim3
    shared_bytes: int
    cluster: Dim3 | None
    is_cooperative: bool
    priority: int | None
    arguments: Arguments | None
    """None from `read`. To `write`, None means that the node keeps its own."""


class Copy(NamedTuple):
    """A size of 0 is read from a captured copy that is not one run of bytes."""

    dst: int
    src: int
    size: int


class Fill(NamedTuple):
    dst: int
    value: int
    element_size: int
    width: int
    height: int
    pitch: int


class HostCall(NamedTuple):
    function: int
    data: int


class Child(NamedTuple):
    """A node takes a clone of the graph, and `read` gives that clone."""

    graph: int


class Empty(NamedTuple):
    pass


class Wait(NamedTuple):
    event: int


class Record(NamedTuple):
    event: int


class Allocation(NamedTuple):
    """`add` chooses the address."""

    address: int
    size: int
    ordinal: int
    memory_type: str
    peers: Sequence[int]


class Free(NamedTuple):
    address: int


Parameters = KernelCall | Copy | Fill | HostCall | Child | Empty | Wait | Record | Allocation | Free

TYPES: dict[type[Parameters], NodeType] = {
    KernelCall: NodeType.KERNEL,
    Copy: NodeType.COPY,
    Fill: NodeType.FILL,
    HostCall: NodeType.HOST,
    Child: NodeType.CHILD,
    Empty: NodeType.EMPTY,
    Wait: NodeType.WAIT,
    Record: NodeType.RECORD,
    Allocation: NodeType.ALLOCATION,
    Free: NodeType.FREE,
}


class Graphs(Protocol):
    """One device's graphs. A `_native.GraphDefinition` must adopt each that `create` or `clone` gives."""

    def create(self) -> int: ...

    def clone(self, graph: int, /) -> int: ...

    def find_in_clone(self, clone: int, original_node: int, /) -> int:
        """The node's twin, or 0."""

    def graph_id(self, graph: int, /) -> int: ...

    def local_id(self, graph: int, node: int, /) -> int: ...

    def tools_id(self, graph: int, node: int, /) -> int: ...

    def nodes(self, graph: int, /) -> list[int]: ...

    def edges(self, graph: int, /) -> list[Edge]: ...

    def dependencies(self, graph: int, node: int, /) -> list[int]: ...

    def dependents(self, graph: int, node: int, /) -> list[int]: ...

    def add_edges(self, graph: int, edges: Sequence[Edge], /) -> None: ...

    def remove_edges(self, graph: int, edges: Sequence[Edge], /) -> None: ...

    def node_type(self, graph: int, node: int, /) -> int: ...

    def add(self, graph: int, after: Sequence[int], parameters: Parameters, /) -> int: ...

    def read(self, graph: int, node: int, /) -> Parameters:
        """Those of any node that `add` could have made."""

    def write(self, graph: int, node: int, parameters: Parameters, /) -> None: ...

    def destroy_node(self, graph: int, node: int, /) -> None: ...

    def create_condition(self, graph: int, initial: int | None, /) -> int: ...

    def add_conditional(
        self, graph: int, after: Sequence[int], condition: int, kind: int, bodies: int, /
    ) -> tuple[int, list[int]]:
        """The node and its bodies. `kind` is a CUgraphConditionalNodeType."""

    def write_executable(self, executable: int, node: int, parameters: Parameters, /) -> None: ...

    def set_enabled(self, executable: int, node: int, is_enabled: bool, /) -> None: ...

    def is_enabled(self, executable: int, node: int, /) -> bool: ...

    def substitute_kernels(self, executable: int, functions: Mapping[tuple[int, int], int], /) -> None:
        """For a tool: have later launches run other code for each function and its module data."""
