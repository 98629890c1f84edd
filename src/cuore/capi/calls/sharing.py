"""Virtual memory, and memory and events that processes share."""

import ctypes

from cuore.backends.sharing import HANDLE_BYTES, Sharing
from cuore.backends.virtual import Access, HandleType, Properties, VirtualMemory
from cuore.capi import cdata, state
from cuore.capi.calls.memory import Block, read_location
from cuore.capi.calls.pools import pool_of
from cuore.capi.calls.streams import finish_device
from cuore.capi.handlers import api
from cuore.capi.host_guard import GUARD
from cuore.runtime.event import Event, IPCEventDescriptor
from cuore.runtime.memory.buffer import Buffer
from cuore.runtime.memory.ipc import IPCBufferDescriptor
from cuore.runtime.memory.resources import DeviceMemoryResource
from cuore.status import Status

_LOCATION_TYPES = {"device": 1, "host": 2, "host_numa": 3}


def _virtual() -> VirtualMemory:
    return (state.current_or_none() or state.primary(0)).device._state.memory.virtual


def _sharing() -> Sharing:
    return state.current().device._state.memory.sharing


def _properties(address: int) -> Properties:
    given = cdata.struct("CUmemAllocationProp", address)
    if given.type != 1:
        raise Status.INVALID_VALUE.error("the allocation's type must be CU_MEM_ALLOCATION_TYPE_PINNED")
    location = read_location(ctypes.addressof(given.location))
    return Properties(location, given.requestedHandleTypes, bool(given.allocFlags.gpuDirectRDMACapable))


def _require_descriptor(handle_type: int) -> None:
    if handle_type != HandleType.POSIX_FD:
        raise Status.NOT_SUPPORTED.error("the CPU device shares memory only by file descriptors")


@api("cuMemGetAllocationGranularity", needs_context=False)
def get_granularity(out: int, properties: int, is_recommended: int) -> None:
    cdata.put_word(out, _virtual().granularity(_properties(properties), bool(is_recommended)))


@api("cuMemAddressReserve", needs_context=False)
def reserve(out: int, size: int, alignment: int, hint: int, flags: int) -> None:
    cdata.put_word(out, _virtual().reserve(size, alignment, hint))


@api("cuMemAddressFree", needs_context=False)
def free_addresses(address: int, size: int) -> None:
    _virtual().free_addresses(address, size)


@api("cuMemCreate", needs_context=False)
def create(out: int, size: int, properties: int, flags: int) -> None:
    cdata.put_word(out, _virtual().create(size, _properties(properties)))


@api("cuMemRelease", needs_context=False)
def release(handle: int) -> None:
    _virtual().release(handle)


@api("cuMemRetainAllocationHandle", needs_context=False)
def retain(out: int, address: int) -> None:
    cdata.put_word(out, _virtual().retain(address))


@api("cuMemGetAllocationPropertiesFromHandle", needs_context=False)
def get_properties(out: int, handle: int) -> None:
    known, given = _virtual().properties(handle), cdata.cleared("CUmemAllocationProp", out)
    given.type, given.requestedHandleTypes = 1, known.handle_type
    given.location.type, given.location.id = _LOCATION_TYPES[known.location.kind], known.location.id


@api("cuMemMap", needs_context=False)
def map_memory(address: int, size: int, offset: int, handle: int, flags: int) -> None:
    if offset:
        raise Status.NOT_SUPPORTED.error("the offset must be 0")
    _virtual().map(address, size, handle)


@api("cuMemUnmap", needs_context=False)
def unmap(address: int, size: int) -> None:
    if state.current_or_none():  # A copy that lost its memory would end the process.
        finish_device()
    _virtual().unmap(address, size)


@api("cuMemSetAccess", needs_context=False)
def set_access(address: int, size: int, descriptions: int, count: int) -> None:
    given = cdata.array("CUmemAccessDesc", descriptions, count)
    access = {read_location(ctypes.addressof(each.location)): Access(each.flags) for each in given}
    _virtual().set_access(address, size, access)


@api("cuMemGetAccess", needs_context=False)
def get_access(out: int, location: int, address: int) -> None:
    cdata.put_word(out, _virtual().get_access(address, read_location(location)))


@api("cuMemExportToShareableHandle", needs_context=False)
def export_handle(out: int, handle: int, handle_type: int, flags: int) -> None:
    _require_descriptor(handle_type)
    cdata.put_int(out, _virtual().export_handle(handle))


@api("cuMemImportFromShareableHandle", needs_context=False)
def import_handle(out: int, file: int, handle_type: int) -> None:
    _require_descriptor(handle_type)
    cdata.put_word(out, _virtual().import_handle(file & 0x7FFF_FFFF))


def _handle_at(address: int) -> bytes:
    return bytes(cdata.array("char", address, HANDLE_BYTES))


@api("cudaIpcGetMemHandle cuIpcGetMemHandle")
def export_allocation(out: int, address: int) -> None:
    GUARD.remove(state.find(address, Block, Status.INVALID_VALUE).address)
    cdata.put_bytes(out, _sharing().export_allocation(address))


@api("cudaIpcOpenMemHandle cuIpcOpenMemHandle")
def open_allocation(out: int, handle: int, flags: int) -> None:
    cdata.put_word(out, _sharing().open_allocation(_handle_at(handle)))


@api("cudaIpcCloseMemHandle cuIpcCloseMemHandle")
def close_allocation(address: int) -> None:
    finish_device()
    _sharing().close_allocation(address)


@api("cudaIpcGetEventHandle cuIpcGetEventHandle")
def export_event(out: int, handle: int) -> None:
    if not (event := state.find(handle, Event)).is_ipc_enabled:
        raise Status.INVALID_HANDLE.error("the event was made without cudaEventInterprocess")
    cdata.put_bytes(out, event.ipc_descriptor._reserved)


@api("cudaIpcOpenEventHandle cuIpcOpenEventHandle")
def open_event(out: int, handle: int) -> None:
    context = state.current()
    event = Event.from_ipc_descriptor(IPCEventDescriptor._init(_handle_at(handle), False))
    cdata.put_word(out, state.keep(event, owner=context))


@api("cudaMemPoolExportToShareableHandle cuMemPoolExportToShareableHandle")
def export_pool(out: int, handle: int, handle_type: int, flags: int) -> None:
    _require_descriptor(handle_type)
    cdata.put_int(out, _sharing().export_pool(pool_of(handle)._open_pool))


@api("cudaMemPoolImportFromShareableHandle cuMemPoolImportFromShareableHandle")
def import_pool(out: int, file: int, handle_type: int, flags: int) -> None:
    _require_descriptor(handle_type)
    pool = DeviceMemoryResource.from_allocation_handle(state.current().device, file & 0x7FFF_FFFF)
    cdata.put_word(out, state.keep(pool))


@api("cudaMemPoolExportPointer cuMemPoolExportPointer")
def export_pointer(out: int, address: int) -> None:
    block = state.find(address, Block, Status.INVALID_VALUE)
    GUARD.remove(address)
    cdata.put_bytes(
        out, _sharing().export_pointer(pool_of(block.pool)._open_pool, address, block.buffer.size)
    )


@api("cudaMemPoolImportPointer cuMemPoolImportPointer")
def import_pointer(out: int, handle: int, exported: int) -> None:
    resource, sharing = pool_of(handle), _sharing()
    pool = resource._open_pool
    address, size = sharing.import_pointer(pool, _handle_at(exported))
    try:  # The runtime's import wants the size, and then follows the memory as it does its own.
        descriptor = IPCBufferDescriptor._init(_handle_at(exported), size)
        buffer = Buffer.from_ipc_descriptor(resource, descriptor, stream=state.current().legacy_stream)
    finally:
        sharing.free_imported(pool, address, size)
    cdata.put_word(out, Block(buffer, "device", pool=handle).address)
    GUARD.remove(buffer.handle)
