"""The kinds of node. An `update` changes the definition, and no graph that was already instantiated."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from cuore import _native
from cuore.backends import graphs
from cuore.backends.base import Dim3
from cuore.backends.graphs import NodeType
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.code.launch import LaunchConfig
from cuore.runtime.event import Event
from cuore.runtime.graphs import work
from cuore.runtime.graphs.nodes import GraphNode
from cuore.runtime.graphs.tree import Conditional, GraphCondition, GraphSource, KernelNote, whole
from cuore.status import Status
from cuore.typing import GraphConditionalType, GraphMemoryType

if TYPE_CHECKING:
    from cuore.runtime.graphs.definition import GraphDefinition


class EmptyNode(GraphNode):
    """A node that does nothing, and so only orders others."""

    __slots__ = ()


class KernelNode(GraphNode):
    """A kernel's launch."""

    __slots__ = ()

    @property
    def grid(self) -> Dim3:
        """The size of the grid, in blocks."""
        return self._read(graphs.KernelCall).blocks

    @property
    def block(self) -> Dim3:
        """The size of a block, in threads."""
        return self._read(graphs.KernelCall).block

    @property
    def shmem_size(self) -> int:
        """The bytes of dynamic shared memory."""
        return self._read(graphs.KernelCall).shared_bytes

    @property
    def config(self) -> LaunchConfig:
        """The shape of the launch."""
        call = self._read(graphs.KernelCall)
        grid = tuple(
            count // size for count, size in zip(call.blocks, call.cluster or (1, 1, 1), strict=True)
        )
        return LaunchConfig(
            grid, call.cluster, call.block, call.shared_bytes, call.is_cooperative, priority=call.priority
        )

    @property
    def kernel(self) -> Kernel:
        """The kernel that it runs."""
        call = self._read(graphs.KernelCall)
        note = self._graph._tree.find_note(self._handle, (call.function, call.module_data))
        if note is None:
            raise Status.NOT_SUPPORTED.error("another library captured this kernel, so cuore cannot name it")
        return KernelNote(*note).kernel

    def update(
        self,
        *,
        config: LaunchConfig | None = None,
        kernel: Kernel | None = None,
        args: Sequence[object] | None = None,
    ) -> None:
        """Change what is given. Another kernel needs its `args`, even if they are `()`."""
        old = self._read(graphs.KernelCall)
        if kernel is not None and args is None:
            raise Status.INVALID_VALUE.error("changing kernel requires args")
        if config is None and args is None:
            return
        config = self.config if config is None else config
        kernel = self.kernel if kernel is None else kernel
        if args is None:
            changed = work.reshaped_kernel_work(self._context, config, kernel)
        else:
            changed = work.kernel_work(self._context, config, kernel, tuple(args))
        work.require_same_attributes(old, config, changed)
        self._write(changed)

    def _details(self) -> str:
        return f" grid={self.grid} block={self.block}"


class MemcpyNode(GraphNode):
    """A copy."""

    __slots__ = ()

    @property
    def dst(self) -> int:
        """The address that it writes."""
        return self._plain().dst

    @property
    def src(self) -> int:
        """The address that it reads."""
        return self._plain().src

    @property
    def size(self) -> int:
        """The bytes that it copies."""
        return self._plain().size

    def update(
        self,
        *,
        dst: Any = None,
        src: Any = None,
        size: int | None = None,
        dst_owner: object = None,
        src_owner: object = None,
    ) -> None:
        """Change what is given."""
        old, owners = self._plain(), (dst_owner, src_owner)
        self._write(work.copy_work(self._context, dst, src, old.size if size is None else size, owners, old))

    def _plain(self) -> graphs.Copy:
        if not (copy := self._read(graphs.Copy)).size:
            raise Status.NOT_SUPPORTED.error(
                "the node copies rows or a texture's array, not one run of bytes"
            )
        return copy

    def _details(self) -> str:
        copy = self._read(graphs.Copy)
        return f" dst={copy.dst:#x} src={copy.src:#x} size={copy.size}" if copy.size else ""


class MemsetNode(GraphNode):
    """A fill."""

    __slots__ = ()

    @property
    def dptr(self) -> int:
        """The address of the first row."""
        return self._read(graphs.Fill).dst

    @property
    def value(self) -> int:
        """The value of each element."""
        return self._read(graphs.Fill).value

    @property
    def element_size(self) -> int:
        """The bytes in an element: 1, 2 or 4."""
        return self._read(graphs.Fill).element_size

    @property
    def width(self) -> int:
        """The elements in a row."""
        return self._read(graphs.Fill).width

    @property
    def height(self) -> int:
        """The number of rows."""
        return self._read(graphs.Fill).height

    @property
    def pitch(self) -> int:
        """The bytes from the start of one row to the next."""
        return self._read(graphs.Fill).pitch

    def update(
        self,
        *,
        dst: Any = None,
        value: Any = None,
        width: int | None = None,
        height: int | None = None,
        pitch: int | None = None,
        dst_owner: object = None,
    ) -> None:
        """Change what is given."""
        old = self._read(graphs.Fill)
        layout = (
            old.width if width is None else width,
            old.height if height is None else height,
            old.pitch if pitch is None else pitch,
        )
        self._write(work.fill_work(self._context, dst, value, layout, dst_owner, old))

    def _details(self) -> str:
        return f" dptr={self.dptr:#x} value={self.value}"


class HostCallbackNode(GraphNode):
    """A call on the host."""

    __slots__ = ()

    # As in cuda.core, this hides the method that adds a node. Use `graph.after(node).callback(fn)`.
    @property
    def callback(self) -> Callable[[], object] | None:  # type: ignore[override]
        """The Python callable, or None for a ctypes function."""
        return _native.python_callback(*self._read(graphs.HostCall))

    def update(self, fn: Callable[..., object], *, user_data: Any = None) -> None:
        """Call another function."""
        self._write(work.host_work(self._context, fn, user_data))


class ChildGraphNode(GraphNode):
    """A graph that runs as one node."""

    __slots__ = ()

    @property
    def child_graph(self) -> "GraphDefinition":
        """The node's own clone of the graph. Editing that edits the node."""
        return self._graph._nested(self._read(graphs.Child).graph, is_body=False)

    def update(self, child: GraphSource) -> None:
        """Take a clone of another graph. The old `child_graph` and its nodes become invalid."""
        if whole(child)._tree is self._graph._tree:
            raise Status.INVALID_VALUE.error("a child graph cannot be replaced by a part of the same graph")
        inner = self._inner_graphs()
        doomed = [node for each in inner for node in each.nodes()]
        self._write(work.child_work(self._context, child, self._graph._is_in_body))
        self._graph._forget(inner, doomed)

    def _bodies(self) -> "Sequence[GraphDefinition]":
        return (self.child_graph,)


class _EventNode(GraphNode):
    __slots__ = ()
    _record: ClassVar[type[graphs.Record | graphs.Wait]]

    @property
    def event(self) -> Event:
        """The event."""
        handle = self._read(self._record).event
        event: Event | None = self._graph._tree.find_note(self._handle, handle)
        if event is None:
            raise Status.NOT_SUPPORTED.error("another library captured this event, so cuore cannot name it")
        return event

    def update(self, event: Event) -> None:
        """Use another event."""
        self._write(work.event_work(self._context, event, self._record))


class EventRecordNode(_EventNode):
    """The recording of an event."""

    __slots__ = ()
    _record = graphs.Record


class EventWaitNode(_EventNode):
    """A wait for an event."""

    __slots__ = ()
    _record = graphs.Wait


class AllocNode(GraphNode):
    """An allocation. Memory that no node frees lasts as long as the graph and its instantiations."""

    __slots__ = ()

    @property
    def dptr(self) -> int:
        """The address, which is the same in every launch."""
        return self._block().address

    @property
    def bytesize(self) -> int:
        """The size."""
        return self._block().size

    @property
    def device_id(self) -> int:
        """The device that has the memory."""
        return self._block().ordinal

    @property
    def memory_type(self) -> GraphMemoryType:
        """The kind of memory."""
        return GraphMemoryType(self._block().memory_type)

    @property
    def peer_access(self) -> tuple[int, ...]:
        """The other devices that may use it."""
        return tuple(self._block().peers)

    def _block(self) -> graphs.Allocation:
        return self._graph._tree.allocations.get(self._handle) or self._read(graphs.Allocation)

    def _details(self) -> str:
        return f" dptr={self.dptr:#x} size={self.bytesize}"


class FreeNode(GraphNode):
    """The freeing of what an allocation node gave."""

    __slots__ = ()

    @property
    def dptr(self) -> int:
        """The address."""
        return self._read(graphs.Free).address

    def _details(self) -> str:
        return f" dptr={self.dptr:#x}"


class ConditionalNode(GraphNode):
    """A node whose condition chooses among graphs. Of one that another library captured, nothing is known."""

    __slots__ = ()

    @property
    def condition(self) -> GraphCondition | None:
        """The variable that steers it."""
        return known.condition if (known := self._known()) else None

    @property
    def cond_type(self) -> GraphConditionalType | None:
        """Whether it is an if, a while or a switch."""
        return known.kind if (known := self._known()) else None

    @property
    def branches(self) -> "tuple[GraphDefinition, ...]":
        """The graphs that it chooses among, to which nodes can be added."""
        known = self._known()
        return tuple(self._graph._nested(body, is_body=True) for body in known.bodies) if known else ()

    def _known(self) -> Conditional | None:
        return self._place()[0]._tree.conditionals.get(self._handle)

    def _bodies(self) -> "Sequence[GraphDefinition]":
        return self.branches


class IfNode(ConditionalNode):
    """A graph that runs only if the condition is not 0."""

    __slots__ = ()

    @property
    def then(self) -> "GraphDefinition":
        """That graph."""
        return self.branches[0]


class IfElseNode(ConditionalNode):
    """Two graphs, of which the condition chooses one."""

    __slots__ = ()

    @property
    def then(self) -> "GraphDefinition":
        """The graph that runs if the condition is not 0."""
        return self.branches[0]

    @property
    def else_(self) -> "GraphDefinition":
        """The graph that runs if it is."""
        return self.branches[1]


class WhileNode(ConditionalNode):
    """A graph that runs for as long as the condition is not 0."""

    __slots__ = ()

    @property
    def body(self) -> "GraphDefinition":
        """That graph."""
        return self.branches[0]


class SwitchNode(ConditionalNode):
    """Graphs of which the condition is the index."""

    __slots__ = ()


_CLASSES: dict[int, type[GraphNode]] = {
    NodeType.KERNEL: KernelNode,
    NodeType.COPY: MemcpyNode,
    NodeType.FILL: MemsetNode,
    NodeType.HOST: HostCallbackNode,
    NodeType.CHILD: ChildGraphNode,
    NodeType.EMPTY: EmptyNode,
    NodeType.WAIT: EventWaitNode,
    NodeType.RECORD: EventRecordNode,
    NodeType.ALLOCATION: AllocNode,
    NodeType.FREE: FreeNode,
    NodeType.CONDITIONAL: ConditionalNode,
}


def node_class(node_type: int, conditional: Conditional | None) -> type[GraphNode]:
    if conditional is None:
        return _CLASSES.get(node_type, GraphNode)
    if conditional.kind == GraphConditionalType.IF:
        return IfNode if len(conditional.bodies) == 1 else IfElseNode
    return WhileNode if conditional.kind == GraphConditionalType.WHILE else SwitchNode
