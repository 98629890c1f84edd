"""A device's virtual memory, call for call as the driver has it.

https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__VA.html
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple, Protocol

from cuore.backends.memory import Location


class Access(IntEnum):
    """A CUmemAccess_flags."""

    NONE = 0
    READ = 1
    READ_WRITE = 3


class HandleType(IntEnum):
    """A CUmemAllocationHandleType."""

    NONE = 0
    POSIX_FD = 1
    WIN32_KMT = 4
    FABRIC = 8


class Properties(NamedTuple):
    """A CUmemAllocationProp."""

    location: Location
    handle_type: int = HandleType.NONE
    gpu_direct_rdma: bool = False


class VirtualMemory(Protocol):
    """Addresses and physical memory, taken apart and then joined. Nothing here waits for the device."""

    def granularity(self, properties: Properties, recommended: bool) -> int:
        """What sizes and addresses must be multiples of."""

    def reserve(self, size: int, alignment: int, hint: int) -> int:
        """A range of addresses, at `hint` if that is free. Either of the last two may be 0."""

    def free_addresses(self, address: int, size: int) -> None:
        """Give back one whole reservation, which has nothing mapped."""

    def create(self, size: int, properties: Properties) -> int:
        """The handle of new physical memory."""

    def release(self, handle: int) -> None:
        """The memory is freed once it has no handles, mappings or exports."""

    def retain(self, address: int) -> int:
        """The handle of what is mapped at `address`, to be released once more."""

    def properties(self, handle: int) -> Properties: ...

    def map(self, address: int, size: int, handle: int) -> None:
        """Map all of the physical memory, at first with no access."""

    def unmap(self, address: int, size: int) -> None:
        """Undo one mapping, or several adjacent ones."""

    def set_access(self, address: int, size: int, access: Mapping[Location, Access]) -> None: ...

    def get_access(self, address: int, location: Location) -> Access: ...

    def export_handle(self, handle: int) -> int:
        """A file descriptor for the memory, which the caller closes."""

    def import_handle(self, file: int) -> int:
        """A handle for exported memory. The caller keeps the descriptor."""
