"""A GPU's virtual memory."""

from collections.abc import Mapping
from typing import Any

from cuda.bindings import driver

from cuore import _native
from cuore.backends.gpu.calls import beside_captures, check, entered
from cuore.backends.gpu.memory import LOCATION_KINDS, PINNED, driver_location, set_location
from cuore.backends.memory import Location
from cuore.backends.virtual import Access, Properties

POSIX_FD = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


class GpuVirtualMemory:
    """The calls that give something back need no context, and so work after the last `deinit` too."""

    def __init__(self, context: _native.Context) -> None:
        self._context = context

    def granularity(self, properties: Properties, recommended: bool) -> int:
        option = driver.CUmemAllocationGranularity_flags(int(recommended))
        function = driver.cuMemGetAllocationGranularity
        return int(self._call("reading the granularity", function, _driver_properties(properties), option))

    def reserve(self, size: int, alignment: int, hint: int) -> int:
        action = f"reserving {size} bytes of addresses"
        return int(self._call(action, driver.cuMemAddressReserve, size, alignment, hint, 0))

    def free_addresses(self, address: int, size: int) -> None:
        with beside_captures():
            check(driver.cuMemAddressFree(address, size), "freeing addresses")

    def create(self, size: int, properties: Properties) -> int:
        action = f"creating {size} bytes of physical memory"
        return int(self._call(action, driver.cuMemCreate, size, _driver_properties(properties), 0))

    def release(self, handle: int) -> None:
        with beside_captures():
            check(driver.cuMemRelease(handle), "releasing physical memory")

    def retain(self, address: int) -> int:
        return int(self._call("finding physical memory", driver.cuMemRetainAllocationHandle, address))

    def properties(self, handle: int) -> Properties:
        found = self._call("describing memory", driver.cuMemGetAllocationPropertiesFromHandle, handle)
        location = Location(LOCATION_KINDS[int(found.location.type)], found.location.id)
        is_for_rdma = bool(found.allocFlags.gpuDirectRDMACapable)
        return Properties(location, int(found.requestedHandleTypes), is_for_rdma)

    def map(self, address: int, size: int, handle: int) -> None:
        self._call("mapping memory", driver.cuMemMap, address, size, 0, handle, 0)

    def unmap(self, address: int, size: int) -> None:
        with beside_captures():
            check(driver.cuMemUnmap(address, size), "unmapping memory")

    def set_access(self, address: int, size: int, access: Mapping[Location, Access]) -> None:
        grants = [driver.CUmemAccessDesc() for _ in access]
        for grant, (location, flags) in zip(grants, access.items(), strict=True):
            set_location(grant.location, location)
            grant.flags = driver.CUmemAccess_flags(flags)
        self._call("setting the access to memory", driver.cuMemSetAccess, address, size, grants, len(grants))

    def get_access(self, address: int, location: Location) -> Access:
        action = "reading the access to memory"
        return Access(self._call(action, driver.cuMemGetAccess, driver_location(location), address))

    def export_handle(self, handle: int) -> int:
        return int(self._call("exporting memory", driver.cuMemExportToShareableHandle, handle, POSIX_FD, 0))

    def import_handle(self, file: int) -> int:
        return int(self._call("importing memory", driver.cuMemImportFromShareableHandle, file, POSIX_FD))

    def _call(self, action: str, function: Any, *arguments: object) -> Any:
        with entered(self._context):
            return check(function(*arguments), action)


def _driver_properties(properties: Properties) -> Any:
    made = driver.CUmemAllocationProp()
    made.type = PINNED
    made.requestedHandleTypes = driver.CUmemAllocationHandleType(properties.handle_type)
    made.allocFlags.gpuDirectRDMACapable = int(properties.gpu_direct_rdma)
    set_location(made.location, properties.location)
    return made
