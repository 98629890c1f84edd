"""Graphs, whose methods and parameters have other names in 1.x."""

from typing import Self

from cuore import graph
from cuore.graph import GraphCompleteOptions, GraphCondition, GraphDebugPrintOptions
from cuore.runtime.graphs.tree import GraphSource

__all__ = ["Graph", "GraphBuilder", "GraphCompleteOptions", "GraphDebugPrintOptions"]


class Graph(graph.Graph):
    __slots__ = ()

    def update(self, builder: GraphSource) -> None:
        super().update(builder)


class GraphBuilder(graph.GraphBuilder):
    __slots__ = ()
    _graph_type = Graph

    def add_child(self, child_graph: graph.GraphBuilder) -> None:
        """Add the graph of a finished builder as one node."""
        self.embed(child_graph)

    def create_conditional_handle(self, default_value: int | None = None) -> GraphCondition:
        """A variable for one conditional node, which each launch of the graph resets to `default_value`."""
        return self.create_condition(default_value)

    def if_cond(self, handle: GraphCondition) -> Self:
        """The builder of a body that runs if the condition is not 0."""
        return self.if_then(handle)

    def if_else(self, handle: GraphCondition) -> tuple[Self, Self]:
        return super().if_else(handle)

    def switch(self, handle: GraphCondition, count: int) -> tuple[Self, ...]:
        return super().switch(handle, count)

    def while_loop(self, handle: GraphCondition) -> Self:
        return super().while_loop(handle)
