"""Graphs: work that is captured from streams once and launched many times."""

from cuore.runtime.graph import Graph, GraphCompleteOptions, GraphDebugPrintOptions
from cuore.runtime.graph_builder import GraphBuilder, GraphCondition

__all__ = ["Graph", "GraphBuilder", "GraphCompleteOptions", "GraphCondition", "GraphDebugPrintOptions"]
