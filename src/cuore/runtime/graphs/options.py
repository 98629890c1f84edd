"""The options of graphs."""

from dataclasses import dataclass, fields

from cuore.runtime.options import Options
from cuore.typing import IsStreamType


@dataclass
class GraphCompleteOptions(Options):
    """For `GraphBuilder.complete` and `GraphDefinition.instantiate`."""

    auto_free_on_launch: bool = False
    """Whether a launch first frees what the last one left allocated. In cuore every launch does."""
    upload_stream: IsStreamType | None = None
    """A stream to upload the graph on."""
    device_launch: bool = False
    """Whether a GPU's kernels may launch the graph."""
    use_node_priority: bool = False
    """Whether kernels keep their own priorities, rather than take that of the launch's stream."""


@dataclass
class GraphDebugPrintOptions(Options):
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
        return sum(1 << bit for bit, flag in enumerate(fields(self)) if getattr(self, flag.name))
