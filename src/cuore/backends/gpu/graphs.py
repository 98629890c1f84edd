"""The nodes of a GPU's graphs, which are the driver's own.

https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__GRAPH.html
"""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from cuda.bindings import driver

from cuore import _native
from cuore.backends import graphs
from cuore.backends.gpu.calls import check, entered
from cuore.backends.graphs import Edge, NodeType, Parameters
from cuore.status import Status

_ASSIGN_DEFAULT = 1  # CU_GRAPH_COND_ASSIGN_DEFAULT
_ATTRIBUTE = driver.CUkernelNodeAttrID
_CLUSTER, _COOPERATIVE, _PRIORITY = _ATTRIBUTE(4), _ATTRIBUTE(2), _ATTRIBUTE(8)
_MEMORY = driver.CUmemorytype
_DEVICE_LOCATION, _HOST_LOCATION = driver.CUmemLocationType(1), driver.CUmemLocationType(2)
_PINNED, _MANAGED = 1, 2  # CUmemAllocationType
_READ_WRITE = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE


def _with_edge_data(name: str) -> Any:
    """The form of a call that has edge data. CUDA 13's bindings give it the plain name."""
    return getattr(driver, f"{name}_v2", None) or getattr(driver, name)


def _handles(nodes: Sequence[int]) -> list[Any]:
    return [driver.CUgraphNode(node) for node in nodes]


def _plain_edges(count: int) -> tuple[list[Any], int]:
    """The data of that many ordinary edges, and the count. CUDA 12's bindings refuse None for the data."""
    return [driver.CUgraphEdgeData() for _ in range(count)], count


class GpuGraphs:
    def __init__(self, context: _native.Context) -> None:
        self._context = context

    def create(self) -> int:
        return int(self._call(driver.cuGraphCreate, 0, action="creating a graph"))

    def clone(self, graph: int) -> int:
        return int(self._call(driver.cuGraphClone, graph, action="cloning a graph"))

    def find_in_clone(self, clone: int, original_node: int) -> int:
        status, node = driver.cuGraphNodeFindInClone(original_node, clone)
        return 0 if status else int(node)

    def graph_id(self, graph: int) -> int:
        return _read_id("cuGraphGetId", graph)

    def local_id(self, graph: int, node: int) -> int:
        return _read_id("cuGraphNodeGetLocalId", node)

    def tools_id(self, graph: int, node: int) -> int:
        return _read_id("cuGraphNodeGetToolsId", node)

    def nodes(self, graph: int) -> list[int]:
        return _read_lists(driver.cuGraphGetNodes, graph, 1)[0]

    def edges(self, graph: int) -> list[Edge]:
        return list(zip(*_read_lists(_with_edge_data("cuGraphGetEdges"), graph, 2), strict=True))

    def dependencies(self, graph: int, node: int) -> list[int]:
        return _read_lists(_with_edge_data("cuGraphNodeGetDependencies"), node, 1)[0]

    def dependents(self, graph: int, node: int) -> list[int]:
        return _read_lists(_with_edge_data("cuGraphNodeGetDependentNodes"), node, 1)[0]

    def add_edges(self, graph: int, edges: Sequence[Edge]) -> None:
        self._change_edges("cuGraphAddDependencies", graph, edges)

    def remove_edges(self, graph: int, edges: Sequence[Edge]) -> None:
        self._change_edges("cuGraphRemoveDependencies", graph, edges)

    def node_type(self, graph: int, node: int) -> int:
        return int(_read(driver.cuGraphNodeGetType, node))

    def add(self, graph: int, after: Sequence[int], parameters: Parameters) -> int:
        converted, _keeper = self._convert(parameters)
        node = self._add(graph, after, converted)
        if isinstance(parameters, graphs.KernelCall):
            try:
                self._set_attributes(node, parameters)
            except BaseException:
                driver.cuGraphDestroyNode(node)
                raise
        return node

    def read(self, graph: int, node: int) -> Parameters:
        match self.node_type(graph, node):
            case NodeType.KERNEL:
                with entered(self._context):
                    return _read_kernel(node)
            case NodeType.COPY:
                return _read_copy(_read(driver.cuGraphMemcpyNodeGetParams, node))
            case NodeType.FILL:
                fill = _read(driver.cuGraphMemsetNodeGetParams, node)
                layout = fill.elementSize, fill.width, fill.height, fill.pitch
                return graphs.Fill(int(fill.dst), fill.value, *layout)
            case NodeType.HOST:
                call = _read(driver.cuGraphHostNodeGetParams, node)
                return graphs.HostCall(int(call.fn), int(call.userData))
            case NodeType.CHILD:
                return graphs.Child(int(_read(driver.cuGraphChildGraphNodeGetGraph, node)))
            case NodeType.WAIT:
                return graphs.Wait(int(_read(driver.cuGraphEventWaitNodeGetEvent, node)))
            case NodeType.RECORD:
                return graphs.Record(int(_read(driver.cuGraphEventRecordNodeGetEvent, node)))
            case NodeType.ALLOCATION:
                return _read_allocation(_read(driver.cuGraphMemAllocNodeGetParams, node))
            case NodeType.FREE:
                return graphs.Free(int(_read(driver.cuGraphMemFreeNodeGetParams, node)))
            case _:
                return graphs.Empty()

    def write(self, graph: int, node: int, parameters: Parameters) -> None:
        converted, _keeper = self._convert(parameters)
        if isinstance(parameters, graphs.KernelCall) and parameters.arguments is None:
            converted.kernel.kernelParams = _read(driver.cuGraphKernelNodeGetParams, node).kernelParams
        self._call(driver.cuGraphNodeSetParams, node, converted, action="updating a graph's node")
        if isinstance(parameters, graphs.KernelCall):
            self._set_attributes(node, parameters)

    def destroy_node(self, graph: int, node: int) -> None:
        self._call(driver.cuGraphDestroyNode, node, action="destroying a graph's node")

    def create_condition(self, graph: int, initial: int | None) -> int:
        default = initial or 0, 0 if initial is None else _ASSIGN_DEFAULT
        create = driver.cuGraphConditionalHandleCreate
        return int(self._call(create, graph, self._context.handle, *default, action="creating a condition"))

    def add_conditional(
        self, graph: int, after: Sequence[int], condition: int, kind: int, bodies: int
    ) -> tuple[int, list[int]]:
        converted = driver.CUgraphNodeParams()
        converted.type = driver.CUgraphNodeType(NodeType.CONDITIONAL.value)
        converted.conditional.handle = condition
        converted.conditional.type = driver.CUgraphConditionalNodeType(kind)
        converted.conditional.size = bodies
        converted.conditional.ctx = self._context.handle
        node = self._add(graph, after, converted)
        return node, [int(body) for body in converted.conditional.phGraph_out]

    def write_executable(self, executable: int, node: int, parameters: Parameters) -> None:
        converted, _keeper = self._convert(parameters)
        action = "updating a node of an executable graph"
        self._call(driver.cuGraphExecNodeSetParams, executable, node, converted, action=action)

    def set_enabled(self, executable: int, node: int, is_enabled: bool) -> None:
        action = "enabling or disabling a node"
        self._call(driver.cuGraphNodeSetEnabled, executable, node, int(is_enabled), action=action)

    def is_enabled(self, executable: int, node: int) -> bool:
        return bool(_read(driver.cuGraphNodeGetEnabled, executable, node))

    def substitute_kernels(self, executable: int, functions: Mapping[tuple[int, int], int]) -> None:
        """No tool sees a GPU, so each function stands for itself."""

    def _call(self, function: Any, *arguments: object, action: str) -> Any:
        with entered(self._context):
            return check(function(*arguments), action)

    def _add(self, graph: int, after: Sequence[int], converted: Any) -> int:
        add, arguments = (
            _with_edge_data("cuGraphAddNode"),
            (_handles(after), *_plain_edges(len(after)), converted),
        )
        return int(self._call(add, graph, *arguments, action="adding a node to a graph"))

    def _change_edges(self, name: str, graph: int, edges: Sequence[Edge]) -> None:
        earlier, later = (_handles(side) for side in zip(*edges, strict=True))
        action = "changing a graph's edges"
        self._call(_with_edge_data(name), graph, earlier, later, *_plain_edges(len(edges)), action=action)

    def _set_attributes(self, node: int, call: graphs.KernelCall) -> None:
        values = {name: driver.CUkernelNodeAttrValue() for name in (_CLUSTER, _COOPERATIVE, _PRIORITY)}
        size = values[_CLUSTER].clusterDim
        size.x, size.y, size.z = call.cluster or (0, 0, 0)
        values[_COOPERATIVE].cooperative = int(call.is_cooperative)
        values[_PRIORITY].priority = call.priority or 0
        wanted = call.cluster is not None, call.is_cooperative, call.priority is not None
        for (name, value), is_wanted in zip(values.items(), wanted, strict=True):
            if is_wanted:
                action = "setting a kernel node's attribute"
                self._call(driver.cuGraphKernelNodeSetAttribute, node, name, value, action=action)

    def _convert(self, parameters: Parameters) -> tuple[Any, object]:
        """A CUgraphNodeParams, and what it points into."""
        converted, keeper = driver.CUgraphNodeParams(), None
        converted.type = driver.CUgraphNodeType(graphs.TYPES[type(parameters)].value)
        match parameters:
            case graphs.KernelCall():
                keeper = _convert_kernel(converted.kernel, parameters)
            case graphs.Copy():
                converted.memcpy.copyCtx = self._context.handle
                with entered(self._context):
                    _convert_copy(converted.memcpy.copyParams, parameters)
            case graphs.Fill():
                fill = converted.memset
                fill.dst, fill.value, fill.elementSize, fill.width, fill.height, fill.pitch = parameters
                fill.ctx = self._context.handle
            case graphs.HostCall():
                converted.host.fn, converted.host.userData = parameters
            case graphs.Child():
                converted.graph.graph = parameters.graph
            case graphs.Wait():
                converted.eventWait.event = parameters.event
            case graphs.Record():
                converted.eventRecord.event = parameters.event
            case graphs.Allocation():
                _convert_allocation(converted.alloc, parameters)
            case graphs.Free():
                converted.free.dptr = parameters.address
        return converted, keeper


def _read(function: Any, *arguments: object) -> Any:
    return check(function(*arguments), "reading a graph")


def _read_id(name: str, handle: int) -> int:
    if not hasattr(driver, name) or check(driver.cuDriverGetVersion(), "reading its version") < 13010:
        raise Status.NOT_SUPPORTED.error("a GPU's graphs have ids from CUDA 13.1 of the driver and bindings")
    return int(_read(getattr(driver, name), handle))


def _read_lists(function: Any, handle: int, lists: int) -> list[list[int]]:
    """The first lists of nodes from a call that gives their length last, and is then asked for that many."""
    count = _read(function, handle, 0)[-1]
    found = _read(function, handle, count)[:lists] if count else [()] * lists
    return [[int(node) for node in nodes] for nodes in found]


def _convert_kernel(kernel: Any, call: graphs.KernelCall) -> object:
    kernel.func, kernel.sharedMemBytes = call.function, call.shared_bytes
    kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ = call.blocks
    kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ = call.block
    if call.arguments is None:
        return None
    packed, offsets = ctypes.create_string_buffer(call.arguments.packed), call.arguments.offsets
    pointers = (ctypes.c_void_p * (len(offsets) + 1))(*(ctypes.addressof(packed) + at for at in offsets))
    kernel.kernelParams = ctypes.addressof(pointers)
    return packed, pointers


def _read_kernel(node: int) -> graphs.KernelCall:
    kernel = _read(driver.cuGraphKernelNodeGetParams, node)
    # A GPU that is too old for clusters may refuse the question.
    status, value = driver.cuGraphKernelNodeGetAttribute(node, _CLUSTER)
    cluster = (0, 0, 0) if status else (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z)
    return graphs.KernelCall(
        function=int(kernel.func) or int(kernel.kern),
        module_data=0,
        blocks=(kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ),
        block=(kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ),
        shared_bytes=kernel.sharedMemBytes,
        cluster=cluster if max(cluster) > 1 else None,
        is_cooperative=bool(_read(driver.cuGraphKernelNodeGetAttribute, node, _COOPERATIVE).cooperative),
        priority=_read(driver.cuGraphKernelNodeGetAttribute, node, _PRIORITY).priority or None,
        arguments=None,
    )


def _convert_copy(converted: Any, copy: graphs.Copy) -> None:
    converted.WidthInBytes, converted.Height, converted.Depth = copy.size, 1, 1
    for side, address in (("dst", copy.dst), ("src", copy.src)):
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        is_unknown, kind = driver.cuPointerGetAttribute(attribute, address)
        on_host = bool(is_unknown) or int(kind) == int(_MEMORY.CU_MEMORYTYPE_HOST)
        kind = _MEMORY.CU_MEMORYTYPE_HOST if on_host else _MEMORY.CU_MEMORYTYPE_DEVICE
        setattr(converted, f"{side}MemoryType", kind)
        setattr(converted, f"{side}Host" if on_host else f"{side}Device", address)


def _read_copy(copy: Any) -> graphs.Copy:
    kinds = copy.dstMemoryType, copy.srcMemoryType
    offsets = copy.dstXInBytes, copy.dstY, copy.dstZ, copy.srcXInBytes, copy.srcY, copy.srcZ
    if copy.Height > 1 or copy.Depth > 1 or any(offsets) or _MEMORY.CU_MEMORYTYPE_ARRAY in kinds:
        return graphs.Copy(0, 0, 0)
    dst = copy.dstHost if kinds[0] == _MEMORY.CU_MEMORYTYPE_HOST else copy.dstDevice
    src = copy.srcHost if kinds[1] == _MEMORY.CU_MEMORYTYPE_HOST else copy.srcDevice
    return graphs.Copy(int(dst), int(src), copy.WidthInBytes)


def _convert_allocation(converted: Any, wanted: graphs.Allocation) -> None:
    kind = _MANAGED if wanted.memory_type == "managed" else _PINNED
    if kind == _MANAGED and not hasattr(driver.CUmemAllocationType, "CU_MEM_ALLOCATION_TYPE_MANAGED"):
        raise Status.NOT_SUPPORTED.error("a graph's managed memory needs CUDA 13")
    properties, on_host = converted.poolProps, wanted.memory_type == "host"
    properties.allocType = driver.CUmemAllocationType(kind)
    properties.location.type = _HOST_LOCATION if on_host else _DEVICE_LOCATION
    properties.location.id = 0 if on_host else wanted.ordinal
    converted.bytesize = wanted.size
    grants = [driver.CUmemAccessDesc() for _ in wanted.peers]
    for grant, peer in zip(grants, wanted.peers, strict=True):
        grant.location.type, grant.location.id, grant.flags = _DEVICE_LOCATION, peer, _READ_WRITE
    converted.accessDescs, converted.accessDescCount = grants, len(grants)


def _read_allocation(block: Any) -> graphs.Allocation:
    properties = block.poolProps
    on_host = properties.location.type != _DEVICE_LOCATION
    kind = "managed" if int(properties.allocType) == _MANAGED else "host" if on_host else "device"
    # The bindings cannot read the driver's list of peers: they give as many as they were last assigned.
    return graphs.Allocation(int(block.dptr), block.bytesize, properties.location.id, kind, ())
