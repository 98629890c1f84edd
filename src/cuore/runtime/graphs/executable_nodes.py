"""The nodes of a `Graph`, as `graph[node]` gives them. A change is for later launches of that graph alone."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from cuore.backends import graphs
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.code.launch import LaunchConfig
from cuore.runtime.context import Context
from cuore.runtime.event import Event
from cuore.runtime.graphs import node_kinds, work
from cuore.runtime.graphs.nodes import GraphNode
from cuore.runtime.graphs.tree import GraphSource

if TYPE_CHECKING:
    from cuore.runtime.graphs.graph import Graph


class ExecutableGraphNode:
    """A node of the definition that a Graph was instantiated from, as that Graph has it."""

    __slots__ = ("_graph", "_node")
    _graph: "Graph"
    _node: GraphNode

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError(f"directly constructing an {cls.__name__} is not supported; write graph[node]")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} graph={self._graph.handle:#x} node={self._node._handle:#x}>"

    @property
    def _context(self) -> Context:
        return self._graph._find(self._node)[0].context

    def _write(self, changed: work.Work) -> None:
        self._graph._write(self._node, changed)


class _Switchable(ExecutableGraphNode):
    __slots__ = ()

    @property
    def is_enabled(self) -> bool:
        """Whether it runs. Updates leave this as it is."""
        tree, node = self._graph._find(self._node)
        return tree.backend.is_enabled(self._graph.handle, node)

    def enable(self) -> None:
        """Have it run again."""
        self._graph._set_enabled(self._node, True)

    def disable(self) -> None:
        """Have it do nothing. It still orders the nodes before it and after it."""
        self._graph._set_enabled(self._node, False)


class ExecutableKernelNode(_Switchable):
    """A kernel's launch."""

    __slots__ = ()

    def update(self, *, config: LaunchConfig, kernel: Kernel, args: Sequence[object]) -> None:
        """Replace the launch."""
        changed = work.kernel_work(self._context, config, kernel, tuple(args))
        work.require_same_attributes(self._node._read(graphs.KernelCall), config, changed)
        self._write(changed)


class ExecutableMemcpyNode(_Switchable):
    """A copy."""

    __slots__ = ()

    def update(self, *, dst: Any, src: Any, size: int) -> None:
        """Replace the copy. On a GPU each side must stay in the same kind of memory."""
        self._write(work.copy_work(self._context, dst, src, size))


class ExecutableMemsetNode(_Switchable):
    """A fill."""

    __slots__ = ()

    def update(self, *, dst: Any, value: Any, width: int, height: int = 1, pitch: int = 0) -> None:
        """Replace the fill. One of several rows can change only its address and its value."""
        self._write(work.fill_work(self._context, dst, value, (width, height, pitch)))


class ExecutableHostCallbackNode(ExecutableGraphNode):
    """A call on the host."""

    __slots__ = ()

    def update(self, fn: Callable[..., object], *, user_data: Any = None) -> None:
        """Call another function."""
        self._write(work.host_work(self._context, fn, user_data))


class ExecutableChildGraphNode(ExecutableGraphNode):
    """A graph that runs as one node."""

    __slots__ = ()

    def update(self, child: GraphSource) -> None:
        """Take the parameters of a graph of the same shape."""
        self._write(work.child_work(self._context, child, self._node._graph._is_in_body))


class ExecutableEventRecordNode(ExecutableGraphNode):
    """The recording of an event."""

    __slots__ = ()

    def update(self, event: Event) -> None:
        """Record another event."""
        self._write(work.event_work(self._context, event, graphs.Record))


class ExecutableEventWaitNode(ExecutableGraphNode):
    """A wait for an event."""

    __slots__ = ()

    def update(self, event: Event) -> None:
        """Wait for another event."""
        self._write(work.event_work(self._context, event, graphs.Wait))


_CLASSES: dict[type[GraphNode], type[ExecutableGraphNode]] = {
    node_kinds.KernelNode: ExecutableKernelNode,
    node_kinds.MemcpyNode: ExecutableMemcpyNode,
    node_kinds.MemsetNode: ExecutableMemsetNode,
    node_kinds.HostCallbackNode: ExecutableHostCallbackNode,
    node_kinds.ChildGraphNode: ExecutableChildGraphNode,
    node_kinds.EventRecordNode: ExecutableEventRecordNode,
    node_kinds.EventWaitNode: ExecutableEventWaitNode,
}


def executable_node(graph: "Graph", node: GraphNode) -> ExecutableGraphNode:
    if type(node) not in _CLASSES:
        raise TypeError(f"a {type(node).__name__} does not support executable updates")
    node._place()
    view = object.__new__(_CLASSES[type(node)])
    view._graph, view._node = graph, node
    return view
