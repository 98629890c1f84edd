"""The CPU device's graphs, whose nodes are in native/cpu/device/task_graph.h."""

from collections.abc import Sequence

from cuore import _native
from cuore.backends.graphs import TYPES, Parameters

_RECORDS = {int(node_type): record for record, node_type in TYPES.items()}


class CpuGraphs(_native.CpuGraphNodes):
    def tools_id(self, graph: int, node: int) -> int:
        return self.graph_id(graph) << 32 | self.local_id(graph, node)

    def add(self, graph: int, after: Sequence[int], parameters: Parameters) -> int:
        return self._add(graph, after, TYPES[type(parameters)], parameters)

    def read(self, graph: int, node: int) -> Parameters:
        return _RECORDS[self.node_type(graph, node)](*self._read(graph, node))

    def write(self, graph: int, node: int, parameters: Parameters) -> None:
        self._write(graph, node, TYPES[type(parameters)], parameters)

    def write_executable(self, executable: int, node: int, parameters: Parameters) -> None:
        self._write_executable(executable, node, TYPES[type(parameters)], parameters)
