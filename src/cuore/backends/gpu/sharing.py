"""A GPU's pools, allocations and events that other processes can use."""

import ctypes
from typing import Any

from cuda.bindings import driver

from cuore import _native, host
from cuore.backends.gpu.calls import check, entered
from cuore.backends.gpu.memory import GpuMemory, pool_properties
from cuore.backends.gpu.virtual import POSIX_FD
from cuore.backends.memory import Location, MemoryKind, Pool
from cuore.backends.sharing import HANDLE_BYTES

_LAZY_PEER_ACCESS = 1


class GpuSharing:
    def __init__(self, context: _native.Context, memory: GpuMemory) -> None:
        self._context = context
        self._memory = memory

    def create_pool(self, kind: MemoryKind, location: Location, max_size: int) -> Pool:
        _require_descriptors()
        properties = pool_properties(location, max_size)
        properties.handleTypes = POSIX_FD
        handle = self._call("creating a shared pool", driver.cuMemPoolCreate, properties)
        return self._memory.adopt(kind, int(handle), is_owned=True)

    def export_pool(self, pool: Pool) -> int:
        export = driver.cuMemPoolExportToShareableHandle
        return int(self._call("exporting a pool", export, pool.handle, POSIX_FD, 0))

    def import_pool(self, kind: MemoryKind, file: int) -> Pool:
        _require_descriptors()
        handle = self._call("importing a pool", driver.cuMemPoolImportFromShareableHandle, file, POSIX_FD, 0)
        return self._memory.adopt(kind, int(handle), is_owned=True)

    def export_pointer(self, pool: Pool, address: int, size: int) -> bytes:
        return _to_bytes(self._call("exporting a buffer", driver.cuMemPoolExportPointer, address))

    def import_pointer(self, pool: Pool, handle: bytes) -> tuple[int, int]:
        data, action = _from_bytes(driver.CUmemPoolPtrExportData, handle), "importing a buffer"
        address = self._call(action, driver.cuMemPoolImportPointer, pool.handle, data)
        extent = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_SIZE
        return int(address), int(self._call(action, driver.cuPointerGetAttribute, extent, address))

    def free_imported(self, pool: Pool, address: int, size: int) -> None:
        if self._context.is_open:
            self._call("closing an imported buffer", driver.cuMemFree, address)

    def export_allocation(self, address: int) -> bytes:
        return _to_bytes(self._call("sharing memory", driver.cuIpcGetMemHandle, address))

    def open_allocation(self, handle: bytes) -> int:
        data = _from_bytes(driver.CUipcMemHandle, handle)
        return int(self._call("opening shared memory", driver.cuIpcOpenMemHandle, data, _LAZY_PEER_ACCESS))

    def close_allocation(self, address: int) -> None:
        self._call("closing shared memory", driver.cuIpcCloseMemHandle, address)

    def export_event(self, event: int) -> bytes:
        return _to_bytes(self._call("sharing an event", driver.cuIpcGetEventHandle, event))

    def open_event(self, handle: bytes) -> int:
        data = _from_bytes(driver.CUipcEventHandle, handle)
        return int(self._call("opening a shared event", driver.cuIpcOpenEventHandle, data))

    def _call(self, action: str, function: Any, *arguments: object) -> Any:
        with entered(self._context):
            return check(function(*arguments), action)


def _require_descriptors() -> None:
    if not host.GPU_SHARES_MEMORY:  # The type and the first words are cuda.core's.
        raise RuntimeError("IPC is not available on Windows for a GPU's pools; copy through the host")


def _to_bytes(opaque: Any) -> bytes:
    return ctypes.string_at(opaque.getPtr(), HANDLE_BYTES)


def _from_bytes(kind: Any, handle: bytes) -> Any:
    made = kind()
    (ctypes.c_char * HANDLE_BYTES).from_address(made.getPtr()).raw = handle
    return made
