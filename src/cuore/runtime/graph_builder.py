"""`GraphBuilder` and `GraphCondition`. What a GPU forbids in a graph is refused on both backends alike."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from operator import index
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

from cuore import _native
from cuore.errors import CaptureError, InvalidValueError
from cuore.runtime.closing import Closeable
from cuore.runtime.graph import Graph, GraphCompleteOptions, GraphDebugPrintOptions
from cuore.runtime.host_functions import host_launch
from cuore.runtime.options import read_options
from cuore.runtime.stream import Stream

_MODES = ("global", "thread_local", "relaxed")  # by CUstreamCaptureMode
_CONDITIONALS, _ALLOCATIONS, _HOST_FUNCTIONS = 1, 2, 4  # GraphDefinition.features
_AUTO_FREE, _DEVICE_LAUNCH, _NODE_PRIORITY = 1, 4, 8  # CUgraphInstantiate_flags


class _Conditional(IntEnum):
    IF = 0
    WHILE = 1
    SWITCH = 2


class _Role(Enum):
    GRAPH = auto()
    BODY = auto()
    BRANCH = auto()


@dataclass(eq=False)
class _Draft:
    """What all the builders of one graph share."""

    definition: _native.GraphDefinition = field(default_factory=_native.GraphDefinition)
    unused_conditions: set["GraphCondition"] = field(default_factory=set)
    graphs: WeakSet[Graph] = field(default_factory=WeakSet)
    is_sealed: bool = False
    """Whether a Graph has been made or updated from it."""


class GraphCondition:
    """The variable of one conditional node. Pass it to a kernel that calls `cudaGraphSetConditional`."""

    __slots__ = ("_handle",)
    _handle: int

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("a GraphCondition cannot be made directly; use GraphBuilder.create_condition()")

    @property
    def handle(self) -> int:
        """The CUgraphConditionalHandle."""
        return self._handle

    def __index__(self) -> int:
        return self._handle

    def __repr__(self) -> str:
        return f"<GraphCondition handle={self._handle:#x}>"


class GraphBuilder(Closeable):
    """Records the work that its stream is given, instead of running it. Pass it wherever a stream goes."""

    __slots__ = ("__weakref__", "_body", "_draft", "_has_begun", "_owns_stream", "_role", "_stream")
    _stream: Stream
    _owns_stream: bool
    _draft: _Draft | None  # None once closed
    _role: _Role
    _body: int
    _has_begun: bool

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("a GraphBuilder cannot be made directly; use Device.create_graph_builder()")

    @classmethod
    def _create(cls, stream: Stream, *, owns_stream: bool) -> Self:
        stream._context()
        self = object.__new__(cls)
        self._stream, self._owns_stream = stream, owns_stream
        self._draft, self._role, self._body, self._has_begun = _Draft(), _Role.GRAPH, 0, False
        return self

    @property
    def stream(self) -> Stream:
        """The stream that it captures."""
        self._open()
        return self._stream

    @property
    def is_closed(self) -> bool:
        """Whether it has been closed."""
        return self._draft is None

    @property
    def is_building(self) -> bool:
        """Whether it is between `begin_building` and `end_building`."""
        if self._draft is None or not self._has_begun or self._stream.is_closed:
            return False
        return _native.captured_by(self._stream) is self._draft.definition

    @property
    def is_join_required(self) -> bool:
        """Whether this is a branch from `split`, which `join` ends."""
        return self._role is _Role.BRANCH

    def begin_building(self, mode: str = "relaxed") -> Self:
        """Start the capture. "global" and "thread_local" have a GPU's driver refuse unsafe calls in it."""
        draft = self._open()
        if mode not in _MODES:
            raise InvalidValueError(f"the mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
        if self._has_begun:
            raise CaptureError("a graph builder builds only once; make a new one")
        if draft.is_sealed:
            raise CaptureError("the graph is already complete; build a conditional's bodies before that")
        draft.definition.begin(self._stream, self._body, _MODES.index(mode))
        self._has_begun = True
        return self

    def end_building(self) -> Self:
        """End the capture. Branches that are still apart end with it."""
        definition = self._building().definition
        if self._role is _Role.BRANCH:
            raise CaptureError("a branch from split() is ended by GraphBuilder.join()")
        definition.end(self._stream)
        return self

    def complete(self, options: GraphCompleteOptions | Mapping[str, Any] | None = None) -> Graph:
        """The finished graph, ready to launch."""
        draft, chosen = self._whole(), read_options(GraphCompleteOptions, options)
        features = draft.definition.features
        if features & (_CONDITIONALS | _ALLOCATIONS) and any(not graph.is_closed for graph in draft.graphs):
            raise CaptureError("a builder with conditionals or allocations has one graph at a time; close it")
        if chosen.device_launch and (
            chosen.auto_free_on_launch or features & (_ALLOCATIONS | _HOST_FUNCTIONS)
        ):
            raise InvalidValueError("device_launch rules out allocations, callbacks and auto_free_on_launch")
        flags = _AUTO_FREE if features & _ALLOCATIONS else 0
        flags |= _DEVICE_LAUNCH if chosen.device_launch else 0
        flags |= _NODE_PRIORITY if chosen.use_node_priority else 0
        graph = Graph._create(draft.definition, flags)
        draft.graphs.add(graph)
        if chosen.upload_stream is not None:
            graph.upload(chosen.upload_stream)
        return graph

    def debug_dot_print(
        self,
        path: str | bytes | os.PathLike[str],
        options: GraphDebugPrintOptions | Mapping[str, Any] | None = None,
    ) -> None:
        """Write the finished graph to a file, in Graphviz's DOT language."""
        definition, flags = (
            self._finished().definition,
            read_options(GraphDebugPrintOptions, options)._flags(),
        )
        Path(os.fsdecode(path)).open("a").close()  # The driver would not say why a path is unwritable.
        definition.write_dot(os.fsencode(path), flags)

    def split(self, count: int) -> tuple[Self, ...]:
        """`count` builders, this one first, whose work follows this one's so far and may overlap."""
        self._building()
        if index(count) < 2:
            raise InvalidValueError(f"a split makes at least 2 builders, not {count}")
        branches = [self._sibling(_Role.BRANCH) for _ in range(count - 1)]
        for branch in branches:
            branch._stream.wait(self._stream)
            branch._has_begun = True
        return self, *branches

    @staticmethod
    def join(*graph_builders: "GraphBuilder") -> "GraphBuilder":
        """One of the builders, whose further work follows that of them all. The others are closed."""
        if not all(isinstance(builder, GraphBuilder) for builder in graph_builders):
            raise TypeError("join takes GraphBuilders")
        builders = list(dict.fromkeys(graph_builders))
        if len(builders) < 2:
            raise InvalidValueError("a join takes at least 2 builders")
        trunk, *branches = sorted(builders, key=lambda builder: builder.is_join_required)
        if any(
            branch._building() is not trunk._building() or not branch.is_join_required for branch in branches
        ):
            raise CaptureError("only builders that were split from one another can be joined")
        for branch in branches:
            trunk._stream.wait(branch._stream)
        for branch in branches:
            branch.close()
        return trunk

    def embed(self, child: "GraphBuilder") -> None:
        """Add the graph of a finished builder as one node."""
        if not isinstance(child, GraphBuilder):
            raise TypeError(f"expected a GraphBuilder, got {type(child).__name__}")
        self._building().definition.embed(self._stream, child._whole().definition)

    def callback(self, fn: Callable[..., object], *, user_data: Any = None) -> None:
        """Add a call on the host, as `host_launch` makes."""
        self._building()
        host_launch(self._stream, fn, user_data=user_data)

    def create_condition(self, default_value: int | None = None) -> GraphCondition:
        """A variable for one conditional node, which each launch of the graph resets to `default_value`."""
        draft = self._building()
        if default_value is not None and not 0 <= index(default_value) < 2**32:
            raise InvalidValueError(f"a condition holds 0 to 2**32 - 1, not {default_value}")
        condition = object.__new__(GraphCondition)
        condition._handle = draft.definition.create_condition(self._stream, default_value)
        draft.unused_conditions.add(condition)
        return condition

    def if_then(self, condition: GraphCondition) -> Self:
        """The builder of a body that runs if the condition is not 0. Call its `begin_building`."""
        return self._add_conditional(condition, _Conditional.IF, 1)[0]

    def if_else(self, condition: GraphCondition) -> tuple[Self, Self]:
        """The builders of a body that runs if the condition is not 0, and of one that runs if it is."""
        taken, otherwise = self._add_conditional(condition, _Conditional.IF, 2)
        return taken, otherwise

    def switch(self, condition: GraphCondition, count: int) -> tuple[Self, ...]:
        """The builders of `count` bodies, of which the condition is the index. Past the end, none runs."""
        if index(count) < 1:
            raise InvalidValueError(f"a switch has at least 1 case, not {count}")
        return self._add_conditional(condition, _Conditional.SWITCH, count)

    def while_loop(self, condition: GraphCondition) -> Self:
        """The builder of a body that runs again and again, for as long as the condition is not 0."""
        return self._add_conditional(condition, _Conditional.WHILE, 1)[0]

    def close(self) -> None:
        """Let go of the builder; its graphs stay valid. An unfinished graph is given up."""
        draft = self._draft
        if draft is None:
            return
        try:
            if self._role is _Role.GRAPH:
                draft.definition.abandon()
            elif self._role is _Role.BODY and self.is_building:
                draft.definition.end(self._stream)
        finally:
            self._draft = None
            if self._owns_stream:
                self._stream.close()

    def __cuda_stream__(self) -> tuple[int, int]:
        return self.stream.__cuda_stream__()

    def __repr__(self) -> str:
        return f"<GraphBuilder stream={self._stream.handle:#x}{' closed' if self.is_closed else ''}>"

    def _open(self) -> _Draft:
        if self._draft is None:
            raise CaptureError("the graph builder is closed")
        return self._draft

    def _building(self) -> _Draft:
        draft = self._open()
        if not self.is_building:
            raise CaptureError("the graph builder is not building; use it after begin_building()")
        return draft

    def _finished(self) -> _Draft:
        draft = self._open()
        if self._role is not _Role.GRAPH:
            raise CaptureError("this builder makes part of a graph; use the one that it came from")
        draft.definition.count_nodes()  # This raises for a graph that is unfinished.
        return draft

    def _whole(self) -> _Draft:
        draft = self._finished()
        if draft.unused_conditions:
            raise CaptureError("a condition of this graph was never given to a conditional node")
        draft.is_sealed = True
        return draft

    def _sibling(self, role: _Role, body: int = 0) -> Self:
        other = self._create(self._stream.device.create_stream(), owns_stream=True)
        other._draft, other._role, other._body = self._draft, role, body
        return other

    def _add_conditional(self, condition: GraphCondition, kind: _Conditional, count: int) -> tuple[Self, ...]:
        draft = self._building()
        if not isinstance(condition, GraphCondition):
            raise TypeError(f"expected a GraphCondition, got {type(condition).__name__}")
        if condition not in draft.unused_conditions:
            raise InvalidValueError("a condition steers one node, of the graph whose builder created it")
        bodies = draft.definition.add_conditional(self._stream, condition.handle, kind, count)
        draft.unused_conditions.remove(condition)
        return tuple(self._sibling(_Role.BODY, body) for body in bodies)
