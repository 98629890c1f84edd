"""The CPU device's virtual memory: shared files, mapped into reserved addresses under the driver's rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from threading import RLock

from cuore import _native, host
from cuore.backends.cpu.shared_files import checked_size, os_errors
from cuore.backends.memory import Location
from cuore.backends.virtual import Access, HandleType, Properties
from cuore.status import Status

GRANULE = 2 << 20
_MOST_ADDRESSES = 1 << 56


@dataclass
class _Physical:
    handle: int
    file: int
    size: int
    properties: Properties
    handles: int = 1
    mappings: int = 0


@dataclass
class _Mapping:
    physical: _Physical
    access: dict[Location, Access] = field(default_factory=dict)


# As on a GPU, all devices share these. The lock is re-entrant, since a collection can free a buffer anywhere.
_lock = RLock()
_reservations: dict[int, int] = {}
_mappings: dict[int, _Mapping] = {}
_physical: dict[int, _Physical] = {}
_handles = count(1)


class CpuVirtualMemory:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal

    def granularity(self, properties: Properties, recommended: bool) -> int:
        return GRANULE

    def reserve(self, size: int, alignment: int, hint: int) -> int:
        _require_granules(size, hint)
        if not 0 <= alignment < _MOST_ADDRESSES or alignment & (alignment - 1):
            raise Status.INVALID_VALUE.error(f"an alignment must be a power of two, not {alignment}")
        with _lock, os_errors(f"reserving {size} bytes of addresses"):
            address = _native.reserve_addresses(min(size, _MOST_ADDRESSES), max(alignment, GRANULE), hint)
            _reservations[address] = size
        return address

    def free_addresses(self, address: int, size: int) -> None:
        with _lock:
            if _reservations.get(address) != size or _is_any_mapped(address, size):
                raise Status.INVALID_VALUE.error(f"{_span(address, size)} are not one unmapped reservation")
            del _reservations[address]
            _native.free_addresses(address, size)

    def create(self, size: int, properties: Properties) -> int:
        _require_granules(size)
        if properties.handle_type not in (HandleType.NONE, HandleType.POSIX_FD) or properties.gpu_direct_rdma:
            raise Status.NOT_SUPPORTED.error("the CPU device has no RDMA, and exports only file descriptors")
        if size >= _MOST_ADDRESSES or not _native.host_can_spare(size):
            raise Status.OUT_OF_MEMORY.error(f"the host cannot spare {size} bytes")
        with os_errors(f"creating {size} bytes of physical memory"):
            file = _native.create_shared_file(size)
            try:
                host.fill_file(file, size)
            except BaseException:
                host.close_file(file)
                raise
        return _add_physical(file, size, properties)

    def release(self, handle: int) -> None:
        with _lock:
            physical = _find(handle)
            physical.handles -= 1
            _free_if_unused(physical)

    def retain(self, address: int) -> int:
        with _lock:
            physical = _mapping_at(address).physical
            physical.handles += 1
        return physical.handle

    def properties(self, handle: int) -> Properties:
        return _find(handle).properties

    def map(self, address: int, size: int, handle: int) -> None:
        _require_granules(size, address)
        with _lock:
            physical = _find(handle)
            if size != physical.size:
                raise Status.NOT_SUPPORTED.error(f"all {physical.size} bytes must be mapped, not {size}")
            if not _is_reserved(address, size) or _is_any_mapped(address, size):
                raise Status.INVALID_VALUE.error(f"{_span(address, size)} are not reserved and unmapped")
            with os_errors("mapping memory"):
                _native.map_file(address, size, physical.file)
            physical.mappings += 1
            _mappings[address] = _Mapping(physical)

    def unmap(self, address: int, size: int) -> None:
        with _lock:
            for begin, mapping in _whole_mappings(address, size).items():
                with os_errors("unmapping memory"):
                    _native.unmap_file(begin, mapping.physical.size)
                del _mappings[begin]
                mapping.physical.mappings -= 1
                _free_if_unused(mapping.physical)

    def set_access(self, address: int, size: int, access: Mapping[Location, Access]) -> None:
        with _lock, os_errors("setting the access to memory"):
            for begin, mapping in _whole_mappings(address, size).items():
                mapping.access.update(access)
                # The devices share one address space, so each can do what any may.
                _native.protect(begin, mapping.physical.size, max(mapping.access.values(), default=0))

    def get_access(self, address: int, location: Location) -> Access:
        with _lock:
            return _mapping_at(address).access.get(location, Access.NONE)

    def export_handle(self, handle: int) -> int:
        with _lock, os_errors("exporting memory"):
            physical = _find(handle)
            if physical.properties.handle_type != HandleType.POSIX_FD:
                raise Status.INVALID_VALUE.error("the memory was not created with an exportable handle type")
            return host.duplicate_file(physical.file)

    def import_handle(self, file: int) -> int:
        size = checked_size(file)
        with os_errors("importing memory"):
            own = host.duplicate_file(file)
        return _add_physical(own, size, Properties(Location("device", self._ordinal)))


def _add_physical(file: int, size: int, properties: Properties) -> int:
    with _lock:
        handle = next(_handles)
        _physical[handle] = _Physical(handle, file, size, properties)
    return handle


def _free_if_unused(physical: _Physical) -> None:
    if not physical.handles and not physical.mappings:
        host.close_file(_physical.pop(physical.handle).file)


def _find(handle: int) -> _Physical:
    if (found := _physical.get(handle)) is None or not found.handles:
        raise Status.INVALID_VALUE.error(f"{handle} is no handle of physical memory")
    return found


def _require_granules(size: int, address: int = 0) -> None:
    if size <= 0 or size % GRANULE or address % GRANULE or not 0 <= address < _MOST_ADDRESSES:
        raise Status.INVALID_VALUE.error(
            f"the size {size} and the address {address:#x} must be multiples of {GRANULE}, and the size not 0"
        )


def _is_reserved(address: int, size: int) -> bool:
    overlaps = (min(at + n, address + size) - max(at, address) for at, n in _reservations.copy().items())
    return sum(overlap for overlap in overlaps if overlap > 0) == size


def _is_any_mapped(address: int, size: int) -> bool:
    return any(address - each.physical.size < at < address + size for at, each in _mappings.copy().items())


def _mapping_at(address: int) -> _Mapping:
    for begin, mapping in _mappings.copy().items():
        if begin <= address < begin + mapping.physical.size:
            return mapping
    raise Status.INVALID_VALUE.error(f"no physical memory is mapped at {address:#x}")


def _whole_mappings(address: int, size: int) -> dict[int, _Mapping]:
    found, end = {}, address
    while end < address + size and end in _mappings:
        found[end] = _mappings[end]
        end += found[end].physical.size
    if end != address + size or not found:
        raise Status.INVALID_VALUE.error(f"{_span(address, size)} are not whole, adjacent mappings")
    return found


def _span(address: int, size: int) -> str:
    return f"the {size} bytes at {address:#x}"
