"""What a graph shares with its bodies and child graphs: the device's graph, and all that its nodes use.

The device is the only record of the nodes and edges, so a graph reads the same whether it was captured or
built by hand. What the device cannot hold is here: the objects behind the handles in the nodes' parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from weakref import WeakSet, WeakValueDictionary

from cuore import _native
from cuore.backends.base import Dim3, Function
from cuore.backends.graphs import Allocation, Graphs
from cuore.runtime.context import Context
from cuore.runtime.stream import Stream
from cuore.typing import GraphConditionalType

if TYPE_CHECKING:
    from cuore.runtime.code.kernel import Kernel
    from cuore.runtime.graphs.definition import GraphDefinition
    from cuore.runtime.graphs.graph import Graph
    from cuore.runtime.graphs.nodes import GraphNode

Uses = _native.GraphDefinition
"""The code, memory, events and callbacks that some nodes use. Its `notes` lead back from handles to objects:
an event's handle to the Event, and a kernel's function and module data to the fields of a `KernelNote`."""

Parts = dict[str, Uses]
"""What one node uses, by the parameter that uses it, so that changing one lets go of no other's."""


class KernelNote(NamedTuple):
    """How a kernel was made ready, and in which `_native.plan_generation`."""

    kernel: "Kernel"
    code: tuple[Function, object]
    block: Dim3
    shared_bytes: int
    cluster: Dim3 | None
    generation: int


class GraphCondition:
    """The variable of one conditional node. Pass it to a kernel that calls `cudaGraphSetConditional`."""

    __slots__ = ("__weakref__", "_handle")
    _handle: int

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("a GraphCondition cannot be made directly; use a graph's create_condition()")

    @property
    def handle(self) -> int:
        """The CUgraphConditionalHandle."""
        return self._handle

    def __index__(self) -> int:
        return self._handle

    def __repr__(self) -> str:
        return f"<GraphCondition handle={self._handle:#x}>"


class Conditional(NamedTuple):
    condition: GraphCondition
    kind: GraphConditionalType
    bodies: list[int]


class GraphSource(ABC):
    """A `GraphDefinition`, or a `GraphBuilder`, which has one."""

    __slots__ = ()

    @abstractmethod
    def _whole(self) -> "GraphDefinition":
        """The definition, checked to be ready to run."""


def whole(source: object) -> "GraphDefinition":
    if not isinstance(source, GraphSource):
        raise TypeError(f"expected a GraphBuilder or a GraphDefinition, got {type(source).__name__}")
    return source._whole()


class GraphTree:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.backend: Graphs = context._state.hardware.open_graphs(context._native)
        self.native = Uses()
        """The owner of the device's graph, which has what the captured nodes use."""
        self.parts: dict[int, Parts] = {}
        """By node, for those that were added or changed by hand. A clone has its original's under 0."""
        self.version = 0
        """It counts the changes made by hand."""
        self.is_sealed = False
        """Whether a Graph has been made or updated from it."""
        self.unused_conditions: set[GraphCondition] = set()
        # Drivers before CUDA 13.2 cannot read a conditional node back, nor any an allocation's peers.
        self.conditionals: dict[int, Conditional] = {}
        self.allocations: dict[int, Allocation] = {}
        # One object for each handle, so that identity is equality and destroying a node can reach it.
        self.definitions: WeakValueDictionary[int, GraphDefinition] = WeakValueDictionary()
        self.nodes: WeakValueDictionary[int, GraphNode] = WeakValueDictionary()
        self.graphs: WeakSet[Graph] = WeakSet()

    def find_note(self, node: int, key: object) -> Any:
        """What a node's parameters name by `key`, or None. A cloned node has no parts of its own."""
        for uses in (*self.parts.get(node, {}).values(), self.native):
            if key in uses.notes:
                return uses.notes[key]
        return self.snapshot().notes.get(key)

    def snapshot(self) -> Uses:
        """All that the nodes use now."""
        return gather(self.native, self.parts.values())


def gather(captured: Uses, parts: Iterable[Parts]) -> Uses:
    snapshot = Uses()
    snapshot.absorb(captured, *(uses for each in parts for uses in each.values()))
    return snapshot


@contextmanager
def dry_capture(context: Context) -> Iterator[tuple[Uses, Stream]]:
    """A stream whose work is checked and its uses noted as in a capture, and then only described."""
    spare, uses = context._state.spare_streams, Uses()
    try:
        stream = spare.pop()
    except IndexError:
        stream = context.create_stream()
    try:
        uses.begin_dry(stream)
        try:
            yield uses, stream
        finally:
            uses.end(stream)
    finally:
        spare.append(stream)
