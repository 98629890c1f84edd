"""`Graph`, and the options of the builder that makes one."""

from dataclasses import dataclass, fields
from itertools import count
from typing import TYPE_CHECKING, NoReturn, Self

from cuore import _native
from cuore.errors import InvalidValueError
from cuore.runtime.closing import Closeable
from cuore.typing import IsStreamType

if TYPE_CHECKING:
    from cuore.runtime.graph_builder import GraphBuilder

# By CUgraphExecUpdateResult.
_OBSTACLES = {
    2: "its nodes or their dependencies differ",
    3: "one of its nodes is of another kind",
    4: "one of its kernels cannot take the old one's place",
    5: "the parameters of one of its nodes differ in a way that cannot be updated",
    6: "one of its nodes is of a kind that cannot be updated",
    7: "one of its kernels cannot take the old one's place",
    8: "the attributes of one of its nodes differ, such as whether a launch is cooperative",
}
_ids = count(1)


@dataclass
class GraphCompleteOptions:
    """For `GraphBuilder.complete`."""

    auto_free_on_launch: bool = False
    """Whether a launch first frees what the last one left allocated. In cuore every launch does."""
    upload_stream: IsStreamType | None = None
    """A stream to upload the graph on."""
    device_launch: bool = False
    """Whether a GPU's kernels may launch the graph."""
    use_node_priority: bool = False
    """Whether kernels keep their own priorities, rather than take that of the launch's stream."""


@dataclass
class GraphDebugPrintOptions:
    """What to add to a DOT file. The fields are CUgraphDebugDot_flags, in order; `verbose` is all of them."""

    verbose: bool = False
    runtime_types: bool = False
    kernel_node_params: bool = False
    memcpy_node_params: bool = False
    memset_node_params: bool = False
    host_node_params: bool = False
    event_node_params: bool = False
    ext_semas_signal_node_params: bool = False
    ext_semas_wait_node_params: bool = False
    kernel_node_attributes: bool = False
    handles: bool = False
    mem_alloc_node_params: bool = False
    mem_free_node_params: bool = False
    batch_mem_op_node_params: bool = False
    extra_topo_info: bool = False
    conditional_node_params: bool = False

    def _flags(self) -> int:
        return sum(1 << bit for bit, field in enumerate(fields(self)) if getattr(self, field.name))


class Graph(_native.Graph, Closeable):
    """Captured work, ready to launch. It keeps its kernels, memory and callbacks alive."""

    __slots__ = ("__weakref__", "_id")
    _id: int

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("a Graph cannot be made directly; use GraphBuilder.complete() or cuore.capture()")

    @classmethod
    def _create(cls, definition: _native.GraphDefinition, flags: int) -> Self:
        self = _native.Graph.__new__(cls)
        self._id = next(_ids)
        self._instantiate(definition, flags)
        return self

    @property
    def id(self) -> int:
        """A number that no other graph of this process has."""
        return self._id

    @property
    def is_closed(self) -> bool:
        """Whether it has been closed."""
        return not self.handle

    def upload(self, stream: IsStreamType | None = None) -> None:
        """Do ahead, on `stream`, the work that would slow the first launch."""
        self._upload(stream)

    def update(self, source: "GraphBuilder") -> None:
        """Take the kernels and arguments of a finished builder of the same shape, for later launches."""
        from cuore.runtime.graph_builder import GraphBuilder

        if not isinstance(source, GraphBuilder):
            raise TypeError(f"expected a GraphBuilder, got {type(source).__name__}")
        if obstacle := self._update(source._whole().definition):
            reason = _OBSTACLES.get(obstacle, "the driver refused")
            raise InvalidValueError(
                f"the graph cannot be updated from this builder: {reason}; call its complete() instead",
                code=910,
                name="CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE",
            )

    def close(self) -> None:
        """Let go of the graph. Launches already enqueued still run."""
        self._close()

    def __call__(self, stream: IsStreamType | None = None) -> None:
        """The same as `launch`, so that a graph can stand in for the function that it was captured from."""
        self.launch(stream)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Graph cannot be pickled; capture it again in the other process")

    def __repr__(self) -> str:
        return f"<Graph handle={self.handle:#x}>"
