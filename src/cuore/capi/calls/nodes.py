"""The nodes and edges of graphs.

Each kind of node has a reader, from a call's arguments to the runtime's `Work`. It serves to add a node, to
change one, and to change one in an executable graph. The driver shares it if its struct is the same.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from cuore import _native
from cuore.backends.graphs import TYPES, Empty, NodeType, Record, Wait
from cuore.capi import cdata, state
from cuore.capi.calls import arrays, copies, graphs, launches
from cuore.capi.calls.copies import Rows
from cuore.capi.calls.graphs import executable_of, graph_of, handle_of, handles_of, node_of
from cuore.capi.calls.streams import as_host_call
from cuore.capi.code import function_of
from cuore.capi.handlers import api
from cuore.runtime.context import Context
from cuore.runtime.event import Event
from cuore.runtime.graphs import node_kinds, work
from cuore.runtime.graphs.making import After
from cuore.runtime.graphs.nodes import GraphNode
from cuore.runtime.graphs.work import Work
from cuore.status import Status
from cuore.typing import GraphConditionalType

_Reader = Callable[..., Work]
_UNION_OFFSET = 16  # In cudaGraphNodeParams, and to the copy in cudaMemcpyNodeParams.
_bodies: dict[int, Any] = {}
"""For each conditional node, the array of its graphs that the program was given."""


class _KernelWork(Work):
    saved: graphs.SavedLaunch


def _kernel(context: Context, parameters: int) -> Work:
    given = cdata.struct("cudaKernelNodeParams", parameters)
    function = function_of(given.func or cdata.struct("CUDA_KERNEL_NODE_PARAMS", parameters).kern)
    sizes = [getattr(part, axis) for part in (given.gridDim, given.blockDim) for axis in "xyz"]
    launches.require_opt_in(function, config := launches.make_config(*sizes, given.sharedMemBytes))
    pointers = launches.pointers_from_extra(function, given.kernelParams, given.extra)
    arguments = given.kernelParams if pointers is None else ctypes.addressof(pointers)
    custom = work.CustomLaunch(
        lambda on, shape, kernel: _native.launch_packed(
            on, shape, kernel, arguments, state.Process.is_program
        )
    )
    made = _KernelWork(*work.kernel_work(context, config, function.kernel, [custom]))
    made.saved = graphs.SavedLaunch(function, arguments)
    return made


def _copy(context: Context, to: int, source: int, size: int, kind: int) -> Work:
    copies.check_copy(to, size, source, size, kind)
    return work.copy_work(context, to, source, size)


def _copy_box(context: Context, box: arrays.BoxCopy) -> Work:
    width, height, depth = box.extent
    if isinstance(box.to, Rows) and isinstance(box.source, Rows):
        sides = (box.to, box.source) if height * depth > 1 else ()
        sizes = {width * height * depth} | {side.span(*box.extent) for side in sides}
        if len(sizes) == 1:
            return _copy(context, box.to.address, box.source.address, sizes.pop(), box.kind)
    builder = context.device.create_graph_builder().begin_building()  # Any other copy is a child graph.
    handle = state.keep(builder.stream)
    try:
        box.run(handle)
        return work.child_work(context, builder.end_building(), False)
    finally:
        del state.OBJECTS[handle]
        builder.close()


def _runtime_copy(context: Context, parameters: int) -> Work:
    return _copy_box(context, arrays.read_runtime_copy(parameters))


def _driver_copy(context: Context, parameters: int, _context: int = 0) -> Work:
    return _copy_box(context, arrays.read_driver_copy(parameters))


def _copy_to_symbol(context: Context, symbol: int, source: int, size: int, offset: int, kind: int) -> Work:
    to = copies.symbol_address(symbol, size, offset, kind, copies.HOST_TO_DEVICE)
    return _copy(context, to, source, size, kind)


def _copy_from_symbol(context: Context, to: int, symbol: int, size: int, offset: int, kind: int) -> Work:
    return _copy(
        context, to, copies.symbol_address(symbol, size, offset, kind, copies.DEVICE_TO_HOST), size, kind
    )


def _fill(context: Context, parameters: int, _context: int = 0) -> Work:
    given = cdata.struct("cudaMemsetParams", parameters)
    if given.elementSize not in (1, 2, 4) or not given.width or not given.height:
        raise Status.INVALID_VALUE.error("a fill has at least one element, of 1, 2 or 4 bytes")
    size = Rows(given.dst, given.pitch).span(given.width * given.elementSize, given.height, 1)
    copies.check_side(given.dst, size, is_device=True)
    pattern = given.value.to_bytes(4, "little")[: given.elementSize]
    return work.fill_work(context, given.dst, pattern, (given.width, given.height, given.pitch))


def _host(context: Context, parameters: int) -> Work:
    return work.host_work(context, as_host_call(*cdata.words(parameters, 2)), None)


def _child(context: Context, graph: int) -> Work:
    return work.child_work(context, graph_of(graph), False)


def _event(kind: Any, context: Context, event: int) -> Work:
    return work.event_work(context, state.find(event, Event), kind)


_record, _wait = partial(_event, Record), partial(_event, Wait)


def _after(graph: int, nodes: int, count: int) -> After:
    return graph_of(graph).after(*map(node_of, cdata.words(nodes, count)))


def _write(node: GraphNode, changed: Work) -> None:
    if TYPES[type(changed.parameters)] != _type_of(node):
        raise Status.INVALID_VALUE.error("the node is of another kind")
    node._write(changed)
    _save(node, changed)


def _save(node: GraphNode, made: Work) -> GraphNode:
    if isinstance(made, _KernelWork):
        graphs.saved_launches(node.graph)[node._handle] = made.saved
    return node


def _add(place: After, made: Work) -> GraphNode:
    return _save(place._add(made), made)


def _add_kind(prefixes: str, added: str, setter: str, read: _Reader) -> None:
    def add(out: int, graph: int, nodes: int, count: int, *words: int) -> None:
        place = _after(graph, nodes, count)
        cdata.put_word(out, handle_of(_add(place, read(place._context, *words))))

    def change(handle: int, *words: int) -> None:
        _write(node := node_of(handle), read(node._context, *words))

    def change_executable(executable: int, handle: int, *words: int) -> None:
        executable_of(executable)._write(node := node_of(handle), read(node._context, *words))

    for prefix in prefixes.split():
        api(f"{prefix}GraphAdd{added}")(add)
        if setter:
            api(f"{prefix}Graph{setter}")(change)
            api(f"{prefix}GraphExec{setter}")(change_executable)


_add_kind("cuda cu", "KernelNode", "KernelNodeSetParams", _kernel)
_add_kind("cuda", "MemcpyNode", "MemcpyNodeSetParams", _runtime_copy)
_add_kind("cu", "MemcpyNode", "MemcpyNodeSetParams", _driver_copy)
_add_kind("cuda", "MemcpyNode1D", "MemcpyNodeSetParams1D", _copy)
_add_kind("cuda", "MemcpyNodeToSymbol", "MemcpyNodeSetParamsToSymbol", _copy_to_symbol)
_add_kind("cuda", "MemcpyNodeFromSymbol", "MemcpyNodeSetParamsFromSymbol", _copy_from_symbol)
_add_kind("cuda cu", "MemsetNode", "MemsetNodeSetParams", _fill)
_add_kind("cuda cu", "HostNode", "HostNodeSetParams", _host)
_add_kind("cuda cu", "ChildGraphNode", "ChildGraphNodeSetParams", _child)
_add_kind("cuda cu", "EventRecordNode", "EventRecordNodeSetEvent", _record)
_add_kind("cuda cu", "EventWaitNode", "EventWaitNodeSetEvent", _wait)
_add_kind("cuda cu", "EmptyNode", "", lambda _: Work(Empty(), {}))


def _allocate(place: After, parameters: int) -> GraphNode:
    given = cdata.struct("cudaMemAllocNodeParams", parameters)
    node = place.allocate(given.bytesize, device=state.device(given.poolProps.location.id))
    given.dptr = node.dptr
    graphs.note_allocation(node.graph, node.dptr, given.bytesize)
    return node


def _free(place: After, address: int) -> GraphNode:
    node = place.deallocate(address)
    graphs.note_free(node.graph, address)
    return node


def _conditional(place: After, parameters: int) -> GraphNode:
    given, tree = cdata.struct("cudaConditionalNodeParams", parameters), place._place()[0]._tree
    condition = next((each for each in tree.unused_conditions if each.handle == given.handle), None)
    if condition is None or not 0 <= given.type <= 2 or not 1 <= given.size <= (2, 1, 2**16)[given.type]:
        raise Status.INVALID_VALUE.error("that is not an unused condition of this graph, or no valid size")
    node = place._add_conditional(condition, list(GraphConditionalType)[given.type], given.size)
    _bodies[node._handle] = (ctypes.c_ulong * given.size)(*map(handle_of, node._bodies()))
    given.phGraph_out = ctypes.addressof(_bodies[node._handle])
    return node


@api("cudaGraphAddMemAllocNode cuGraphAddMemAllocNode")
def add_allocation(out: int, graph: int, nodes: int, count: int, parameters: int) -> None:
    cdata.put_word(out, handle_of(_allocate(_after(graph, nodes, count), parameters)))


@api("cudaGraphAddMemFreeNode cuGraphAddMemFreeNode")
def add_free(out: int, graph: int, nodes: int, count: int, address: int) -> None:
    cdata.put_word(out, handle_of(_free(_after(graph, nodes, count), address)))


@api("cudaGraphConditionalHandleCreate cuGraphConditionalHandleCreate")
def create_condition(out: int, graph: int, *words: int) -> None:
    default, assigns = words[-2:]
    cdata.put_word(out, graph_of(graph).create_condition(default if assigns else None).handle)


def _read_any(context: Context, parameters: int, copy: _Reader) -> Work:
    """From a cudaGraphNodeParams."""
    at = parameters + _UNION_OFFSET
    readers: dict[int, Callable[[], Work]] = {
        NodeType.KERNEL: lambda: _kernel(context, at),
        NodeType.COPY: lambda: copy(context, at + _UNION_OFFSET),
        NodeType.FILL: lambda: _fill(context, at),
        NodeType.HOST: lambda: _host(context, at),
        NodeType.CHILD: lambda: _child(context, cdata.word(at)),
        NodeType.EMPTY: lambda: Work(Empty(), {}),
        NodeType.WAIT: lambda: _wait(context, cdata.word(at)),
        NodeType.RECORD: lambda: _record(context, cdata.word(at)),
    }
    if (kind := cdata.int32(parameters)) not in readers:
        raise Status.NOT_SUPPORTED.error(f"nodes of type {kind} are not supported on the CPU device")
    return readers[kind]()


def _add_generic(prefix: str, copy: _Reader) -> None:
    @api(f"{prefix}GraphAddNode")
    def add(out: int, graph: int, nodes: int, *rest: int) -> None:
        count, parameters = rest[-2:]
        place, at = _after(graph, nodes, count), parameters + _UNION_OFFSET
        match cdata.int32(parameters):
            case NodeType.ALLOCATION:
                node = _allocate(place, at)
            case NodeType.FREE:
                node = _free(place, cdata.word(at))
            case NodeType.CONDITIONAL:
                node = _conditional(place, at)
            case _:
                node = _add(place, _read_any(place._context, parameters, copy))
        cdata.put_word(out, handle_of(node))

    @api(f"{prefix}GraphNodeSetParams")
    def change(handle: int, parameters: int) -> None:
        _write(node := node_of(handle), _read_any(node._context, parameters, copy))

    @api(f"{prefix}GraphExecNodeSetParams")
    def change_executable(executable: int, handle: int, parameters: int) -> None:
        executable_of(executable)._write(node := node_of(handle), _read_any(node._context, parameters, copy))


_add_generic("cuda", _runtime_copy)
_add_generic("cu", _driver_copy)


def _type_of(node: GraphNode) -> int:
    return node.graph._tree.backend.node_type(*node._address())


@api("cudaGraphNodeGetType cuGraphNodeGetType")
def get_type(handle: int, out: int) -> None:
    cdata.put_int(out, _type_of(node_of(handle)))


@api("cudaGraphKernelNodeGetParams cuGraphKernelNodeGetParams")
def get_launch(handle: int, out: int) -> None:
    node = state.find(handle, node_kinds.KernelNode, Status.INVALID_VALUE)
    if not (saved := graphs.saved_launches(node.graph).get(handle)):
        raise Status.NOT_SUPPORTED.error("a cloned kernel node cannot be read on the CPU device")
    given = cdata.cleared("cudaKernelNodeParams", out)
    given.func, given.kernelParams = saved.function.handle, ctypes.addressof(saved.pointers)
    given.gridDim, given.blockDim, given.sharedMemBytes = node.grid, node.block, node.shmem_size


@api("cudaGraphMemsetNodeGetParams cuGraphMemsetNodeGetParams")
def get_fill(handle: int, out: int) -> None:
    node = state.find(handle, node_kinds.MemsetNode, Status.INVALID_VALUE)
    given = cdata.struct("cudaMemsetParams", out)
    given.dst, given.value, given.elementSize = node.dptr, node.value, node.element_size
    given.width, given.height, given.pitch = node.width, node.height, node.pitch


@api("cudaGraphDestroyNode cuGraphDestroyNode")
def destroy_node(handle: int) -> None:
    node_of(handle).destroy()
    del state.OBJECTS[handle]


@api("cudaGraphGetNodes cuGraphGetNodes")
def get_nodes(graph: int, out: int, count: int) -> None:
    cdata.put_list(out, count, handles_of(graph_of(graph).nodes()))


@api("cudaGraphGetRootNodes cuGraphGetRootNodes")
def get_roots(graph: int, out: int, count: int) -> None:
    cdata.put_list(out, count, handles_of(each for each in graph_of(graph).nodes() if not each.pred))


def _put_nodes(out: int, edges_and_count: tuple[int, ...], handles: list[int]) -> None:
    """The newest forms also have a place for the edges' data, which are all 0 here."""
    *edges, count = edges_and_count
    cdata.put_list(out, count, handles)
    if out and any(edges):
        cdata.put_bytes(edges[0], bytes(8 * cdata.word(count)))


@api("cudaGraphNodeGetDependencies cuGraphNodeGetDependencies")
def get_earlier(handle: int, out: int, *rest: int) -> None:
    _put_nodes(out, rest, handles_of(node_of(handle).pred))


@api("cudaGraphNodeGetDependentNodes cuGraphNodeGetDependentNodes")
def get_later(handle: int, out: int, *rest: int) -> None:
    _put_nodes(out, rest, handles_of(node_of(handle).succ))


@api("cudaGraphGetEdges cuGraphGetEdges")
def get_edges(graph: int, earlier: int, later: int, *rest: int) -> None:
    edges = sorted(graph_of(graph).edges(), key=lambda edge: (edge[1].local_id, edge[0].local_id))
    _put_nodes(earlier, rest, [handle_of(edge[0]) for edge in edges])
    _put_nodes(later, rest, [handle_of(edge[1]) for edge in edges])


def _edges(earlier: int, later: int, count: int) -> list[tuple[GraphNode, GraphNode]]:
    return [
        (node_of(a), node_of(b))
        for a, b in zip(cdata.words(earlier, count), cdata.words(later, count), strict=True)
    ]


@api("cudaGraphAddDependencies cuGraphAddDependencies")
def add_edges(graph: int, earlier: int, later: int, *rest: int) -> None:
    for first, second in _edges(earlier, later, rest[-1]):
        if second in first.succ:
            raise Status.INVALID_VALUE.error("the graph has that edge already")
        first.succ.add(second)


@api("cudaGraphRemoveDependencies cuGraphRemoveDependencies")
def remove_edges(graph: int, earlier: int, later: int, *rest: int) -> None:
    for first, second in _edges(earlier, later, rest[-1]):
        if second not in first.succ:
            raise Status.INVALID_VALUE.error("the graph has no such edge")
        first.succ.discard(second)


@api("cudaGraphNodeFindInClone cuGraphNodeFindInClone")
def find_in_clone(out: int, handle: int, clone: int) -> None:
    cdata.put_word(out, handle_of(graph_of(clone).counterpart(node_of(handle))))


@api("cudaGraphChildGraphNodeGetGraph cuGraphChildGraphNodeGetGraph")
def get_child(handle: int, out: int) -> None:
    cdata.put_word(
        out, handle_of(state.find(handle, node_kinds.ChildGraphNode, Status.INVALID_VALUE).child_graph)
    )


@api("cudaGraphNodeSetEnabled cuGraphNodeSetEnabled")
def set_enabled(executable: int, handle: int, is_enabled: int) -> None:
    executable_of(executable)._set_enabled(node_of(handle), bool(is_enabled))


@api("cudaGraphNodeGetEnabled cuGraphNodeGetEnabled")
def get_enabled(executable: int, handle: int, out: int) -> None:
    graph = executable_of(executable)
    tree, node = graph._find(node_of(handle))
    cdata.put_int(out, tree.backend.is_enabled(graph.handle, node))
