"""Memory that is allocated and freed in stream order."""

from cuore.capi import cdata, state
from cuore.capi.calls.memory import Block, read_location
from cuore.capi.calls.streams import is_capturing, stream_of
from cuore.capi.handlers import api
from cuore.capi.host_guard import GUARD
from cuore.runtime.memory.resources import DeviceMemoryResource, PinnedMemoryResource, PoolResource
from cuore.status import Status

_READ_WRITE = 3
_defaults: dict[int, int] = {}
_chosen: dict[int, int] = {}


def _default_pool(ordinal: int) -> int:
    if ordinal not in _defaults:
        _defaults[ordinal] = state.keep(DeviceMemoryResource(state.device(ordinal)))
    return _defaults[ordinal]


def pool_of(handle: int) -> PoolResource:
    return state.find(handle, PoolResource, Status.INVALID_VALUE)


@api("cudaDeviceGetDefaultMemPool cuDeviceGetDefaultMemPool", needs_context=False)
def get_default_pool(out: int, ordinal: int) -> None:
    cdata.put_word(out, _default_pool(ordinal))


@api("cudaDeviceGetMemPool cuDeviceGetMemPool", needs_context=False)
def get_pool(out: int, ordinal: int) -> None:
    cdata.put_word(out, _chosen.get(ordinal) or _default_pool(ordinal))


@api("cudaDeviceSetMemPool cuDeviceSetMemPool", needs_context=False)
def set_pool(ordinal: int, handle: int) -> None:
    if pool_of(handle).device_id != ordinal:
        raise Status.INVALID_VALUE.error("the pool belongs to another device")
    _chosen[ordinal] = handle


@api("cudaMemPoolCreate cuMemPoolCreate", needs_context=False)
def create_pool(out: int, properties_at: int) -> None:
    properties = cdata.struct("CUmemPoolProps", properties_at)
    if properties.allocType != 1 or properties.handleTypes > 1:
        raise Status.NOT_SUPPORTED.error("a pool holds pinned memory, and is shared by a file descriptor")
    location = read_location(properties_at + type(properties).location.offset)
    options = {"max_size": properties.maxSize, "ipc_enabled": bool(properties.handleTypes)}
    state.current()
    is_device = location.kind == "device"
    pool = (
        DeviceMemoryResource(state.device(location.id), options)
        if is_device
        else PinnedMemoryResource(options)
    )
    cdata.put_word(out, state.keep(pool))


@api("cudaMemPoolDestroy cuMemPoolDestroy", needs_context=False)
def destroy_pool(handle: int) -> None:
    pool = pool_of(handle)
    if handle in _defaults.values():
        raise Status.INVALID_VALUE.error("a default pool cannot be destroyed")
    if _chosen.get(pool.device_id) == handle:
        del _chosen[pool.device_id]
    state.drop(handle, PoolResource).close()


@api("cudaMallocFromPoolAsync cuMemAllocFromPoolAsync")
def allocate_from(out: int, size: int, handle: int, stream_handle: int) -> None:
    pool, stream = pool_of(handle), stream_of(stream_handle)
    cdata.put_word(out, 0)
    if is_capturing(stream):
        from cuore.capi.calls.graphs import allocate_in_capture

        return cdata.put_word(out, allocate_in_capture(stream, size))
    block = Block(pool.allocate(size, stream=stream), pool._kind, pool=handle)
    return cdata.put_word(out, block.address)


@api("cudaMallocAsync cuMemAllocAsync")
def allocate(out: int, size: int, stream: int) -> None:
    ordinal = stream_of(stream).device.device_id
    allocate_from(out, size, _chosen.get(ordinal) or _default_pool(ordinal), stream)


@api("cudaFreeAsync cuMemFreeAsync")
def free(address: int, stream_handle: int) -> None:
    stream = stream_of(stream_handle)
    if address and (is_capturing(stream) or address not in state.OBJECTS):
        from cuore.capi.calls.graphs import free_graph_memory

        free_graph_memory(address, stream)
    elif address:
        GUARD.remove(address)
        state.drop(address, Block, Status.INVALID_VALUE).buffer.close(stream)


def _attribute(number: int) -> str:
    return cdata.name_of("CUmemPool_attribute_enum", "CU_MEMPOOL_ATTR_", number)


@api("cudaMemPoolGetAttribute cuMemPoolGetAttribute", needs_context=False)
def get_attribute(handle: int, attribute: int, out: int) -> None:
    name = _attribute(attribute)
    if (value := getattr(pool_of(handle).attributes, name, None)) is None:
        raise Status.NOT_SUPPORTED.error(f"the pool attribute {name} is not supported on the CPU device")
    (cdata.put_int if name.startswith("reuse") else cdata.put_word)(out, value)


@api("cudaMemPoolSetAttribute cuMemPoolSetAttribute", needs_context=False)
def set_attribute(handle: int, attribute: int, value: int) -> None:
    name = _attribute(attribute)
    try:
        setattr(
            pool_of(handle).attributes, name, (cdata.int32 if name.startswith("reuse") else cdata.word)(value)
        )
    except AttributeError:
        raise Status.INVALID_VALUE.error(f"{name} cannot be set") from None


@api("cudaMemPoolTrimTo cuMemPoolTrimTo", needs_context=False)
def trim(handle: int, size: int) -> None:
    pool_of(handle).trim(size)


@api("cudaMemPoolSetAccess cuMemPoolSetAccess", needs_context=False)
def set_access(handle: int, descriptions: int, count: int) -> None:
    pool = pool_of(handle)
    for each in cdata.array("CUmemAccessDesc", descriptions, count):
        if state.device(each.location.id).device_id != pool.device_id:
            pool._open_pool.open_to(each.location.id, bool(each.flags))


@api("cudaMemPoolGetAccess cuMemPoolGetAccess", needs_context=False)
def get_access(out: int, handle: int, location: int) -> None:
    pool, ordinal = pool_of(handle), read_location(location).id
    cdata.put_int(out, _READ_WRITE * (ordinal == pool.device_id or pool._open_pool.is_open_to(ordinal)))
