"""Sharing a device's pools, allocations and events with other processes, as the driver does.

A pool travels as a file descriptor. The rest travel as `HANDLE_BYTES` opaque bytes, which are valid while the
exporter keeps the object.
"""

from typing import Protocol

from cuore.backends.memory import Location, MemoryKind, Pool

HANDLE_BYTES = 64


class Sharing(Protocol):
    def create_pool(self, kind: MemoryKind, location: Location, max_size: int) -> Pool:
        """A new pool that can be exported. A `max_size` of 0 sets no limit."""

    def export_pool(self, pool: Pool) -> int:
        """A file descriptor, which the caller closes."""

    def import_pool(self, kind: MemoryKind, file: int) -> Pool:
        """A pool that takes pointers, and cannot allocate. The caller keeps the descriptor."""

    def export_pointer(self, pool: Pool, address: int, size: int) -> bytes: ...

    def import_pointer(self, pool: Pool, handle: bytes) -> tuple[int, int]:
        """The address and size here of an allocation of the imported `pool`."""

    def free_imported(self, pool: Pool, address: int, size: int) -> None:
        """Undo `import_pointer`, once no work uses the memory."""

    def export_allocation(self, address: int) -> bytes:
        """As cuIpcGetMemHandle, for device memory that comes from no pool. It may wait for the device."""

    def open_allocation(self, handle: bytes) -> int:
        """As cuIpcOpenMemHandle. Opening one again gives the same address, and needs another close."""

    def close_allocation(self, address: int) -> None: ...

    def export_event(self, event: int) -> bytes: ...

    def open_event(self, handle: bytes) -> int:
        """An event of the device, which the caller destroys."""
