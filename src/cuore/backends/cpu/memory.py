"""The CPU device's pools and managed memory. All of it is host memory, so advice is only remembered."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from cuore import _native
from cuore.backends.memory import KEEP_ALL, Advice, Location, MemoryKind, Pool
from cuore.errors import CUDAError
from cuore.status import Status

if TYPE_CHECKING:
    from cuore.backends.sharing import Sharing
    from cuore.backends.virtual import VirtualMemory

POOL = 1  # The heap, in stream order: kHeapPool in native/cpu/device/heap.h.
_POOL_GRANULE = 2 << 20  # A GPU rounds a pool's limit up to this at the least.


class CpuMemory:
    def __init__(self, context: _native.Context) -> None:
        self._context = context
        self._shared: dict[tuple[MemoryKind, Location | None], Pool] = {}

    @cached_property
    def virtual(self) -> "VirtualMemory":
        from cuore.backends.cpu.virtual import CpuVirtualMemory

        return CpuVirtualMemory(self._context.ordinal)

    @cached_property
    def sharing(self) -> "Sharing":
        from cuore.backends.cpu.sharing import CpuSharing

        return CpuSharing(self._context)

    def shared_pool(self, kind: MemoryKind, location: Location | None) -> Pool:
        if (kind, location) not in self._shared:
            pool = self.create_pool(kind, location, 0)
            pool.set_attribute("release_threshold", KEEP_ALL)
            self._shared.setdefault((kind, location), pool)
        return self._shared[kind, location]

    def create_pool(self, kind: MemoryKind, location: Location | None, max_size: int) -> Pool:
        return Pool(self._context, kind, POOL, -(-max_size // _POOL_GRANULE) * _POOL_GRANULE)

    def free_foreign(self, pool: Pool, address: int, stream: int) -> None:
        raise _invalid(f"no live allocation of the CPU device begins at {address:#x}")

    def advise(self, address: int, size: int, advice: Advice, applies: bool, location: Location) -> None:
        notes = _notes(address)
        if advice == "accessed_by":
            locations = notes.setdefault(advice, set())
            (locations.add if applies else locations.discard)(location)
        else:
            notes[advice] = _resolved(location) if applies else None

    def is_read_mostly(self, address: int, size: int) -> bool:
        return _notes(address).get("read_mostly") is not None

    def preferred_location(self, address: int, size: int) -> Location | None:
        return _notes(address).get("preferred_location")

    def last_prefetch_location(self, address: int, size: int) -> Location | None:
        return _notes(address).get("prefetched_to")

    def accessed_by(self, address: int, size: int) -> list[Location]:
        return sorted(_notes(address).get("accessed_by", ()))

    def prefetch(self, address: int, size: int, location: Location, stream: int) -> None:
        _notes(address)["prefetched_to"] = _resolved(location)

    def discard(self, address: int, size: int, stream: int) -> None:
        _notes(address)


def _notes(address: int) -> dict[str, Any]:
    found = _native.find_allocation(address)
    if found is None or found[2] != "managed":
        raise _invalid(f"the memory at {address:#x} is not managed")
    return found[3]


def _resolved(location: Location) -> Location:
    return Location("host_numa") if location.kind == "host_numa_current" else location


def _invalid(message: str) -> CUDAError:
    return Status.INVALID_VALUE.error(message)
