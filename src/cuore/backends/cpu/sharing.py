"""The CPU device's pools, allocations and events that other processes can use."""

import mmap
import weakref
from dataclasses import dataclass
from threading import Lock

from cuore import _native, host
from cuore.backends.cpu.shared_files import (
    checked_size,
    make_handle,
    open_handle,
    os_errors,
    read_handle,
)
from cuore.backends.cpu.virtual import GRANULE
from cuore.backends.memory import Location, MemoryKind, Pool
from cuore.status import Status

# A pool's file is sparse, so this costs only addresses. Twice the memory allows for gaps between blocks.
_UNLIMITED = 2 * host.physical_bytes()


class SharedPool(Pool):
    """All of a shared file, which it takes over. Its handle is the address of the file's first byte."""

    def __init__(self, context: _native.Context, kind: MemoryKind, file: int, max_size: int = 0) -> None:
        self.file = file
        self.size = host.file_size(file)
        self.name = host.file_name(file)
        self._close_file = weakref.finalize(self, host.close_file, file)
        self._close_file.atexit = False
        with os_errors("mapping a shared pool"):
            super().__init__(context, kind, _native.open_shared_pool(file, self.size), max_size)
        self._unmap = weakref.finalize(self, _native.close_shared_pool, self.handle)
        self._unmap.atexit = False
        self.imports: list[int] = []
        """The addresses of its open imports. Native code follows only the blocks that it gave out."""

    def destroy(self) -> None:
        super().destroy()
        self._close_file()
        self.unmap_if_unused()

    def unmap_if_unused(self) -> None:
        if not self._close_file.alive and not self.imports:
            self._unmap()


@dataclass
class _Opened:
    address: int
    size: int
    opens: int = 0


_lock = Lock()
_opened: dict[bytes, _Opened] = {}


class CpuSharing:
    def __init__(self, context: _native.Context) -> None:
        self._context = context

    def create_pool(self, kind: MemoryKind, location: Location, max_size: int) -> Pool:
        limit = -(-min(max_size, _UNLIMITED) // GRANULE) * GRANULE
        with os_errors("creating a shared pool"):
            file = _native.create_shared_file(min(2 * limit, _UNLIMITED) or _UNLIMITED)
        return SharedPool(self._context, kind, file, limit)

    def export_pool(self, pool: Pool) -> int:
        with os_errors("exporting a pool"):
            return host.duplicate_file(_shared(pool).file)

    def import_pool(self, kind: MemoryKind, file: int) -> Pool:
        checked_size(file)
        with os_errors("importing a pool"):
            return SharedPool(self._context, kind, host.duplicate_file(file))

    def export_pointer(self, pool: Pool, address: int, size: int) -> bytes:
        shared = _shared(pool)
        if not 0 <= address - shared.handle <= shared.size - size:
            raise Status.INVALID_VALUE.error(f"the memory at {address:#x} is not that pool's")
        return make_handle(shared.file, address - shared.handle, size)

    def import_pointer(self, pool: Pool, handle: bytes) -> tuple[int, int]:
        shared, (name, offset, size) = _shared(pool), read_handle(handle)
        if name != shared.name or offset + size > shared.size:
            raise Status.INVALID_VALUE.error("the descriptor is of no allocation from that pool")
        shared.imports.append(shared.handle + offset)
        _native.admit_import(shared.handle + offset, size)
        return shared.handle + offset, size

    def free_imported(self, pool: Pool, address: int, size: int) -> None:
        _native.dismiss_import(address, size)
        _shared(pool).imports.remove(address)
        _shared(pool).unmap_if_unused()

    def export_allocation(self, address: int) -> bytes:
        size = _native.unpooled_size(address)
        if not size:
            raise Status.INVALID_VALUE.error(
                f"no allocation of unpooled device memory begins at {address:#x}"
            )
        self._context.synchronize()  # The pages are about to be copied.
        with os_errors("sharing memory"):
            file = _native.share_pages(address, -(-size // mmap.PAGESIZE) * mmap.PAGESIZE)
        return make_handle(file, 0, size)

    def open_allocation(self, handle: bytes) -> int:
        name, _, size = read_handle(handle)
        with _lock:
            if name not in _opened:
                file = open_handle(handle, "allocation")
                try:
                    with os_errors("mapping shared memory"):
                        mapped = checked_size(file)
                        _opened[name] = _Opened(_native.open_shared_pool(file, mapped), min(size, mapped))
                finally:
                    host.close_file(file)
                _native.admit_import(_opened[name].address, _opened[name].size)
            _opened[name].opens += 1
            return _opened[name].address

    def close_allocation(self, address: int) -> None:
        with _lock:
            name = next((name for name, each in _opened.items() if each.address == address), None)
            if name is None:
                raise Status.INVALID_VALUE.error(f"no memory of another process is open at {address:#x}")
            _opened[name].opens -= 1
            if not _opened[name].opens:
                _native.dismiss_import(address, _opened.pop(name).size)
                _native.close_shared_pool(address)

    def export_event(self, event: int) -> bytes:
        if (file := _native.shared_event_file(event)) < 0:
            raise Status.INVALID_HANDLE.error("the event was not made to be shared")
        return make_handle(file)

    def open_event(self, handle: bytes) -> int:
        file = open_handle(handle, "event")
        if host.file_size(file) != _native.SHARED_EVENT_BYTES or read_handle(handle)[2]:
            host.close_file(file)
            raise Status.INVALID_HANDLE.error("the handle is not an event's")
        with os_errors("opening a shared event"):
            return _native.open_shared_event(file)


def _shared(pool: Pool) -> SharedPool:
    if not isinstance(pool, SharedPool):
        raise Status.INVALID_VALUE.error("the pool was not made to be shared")
    return pool
