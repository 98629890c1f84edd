"""What the runtime needs of a device's pools and managed memory. Allocating and freeing are native."""

from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from cuore import _native

if TYPE_CHECKING:
    from cuore.backends.sharing import Sharing
    from cuore.backends.virtual import VirtualMemory

MemoryKind = Literal["device", "pinned", "managed"]
Advice = Literal["read_mostly", "preferred_location", "accessed_by"]

KEEP_ALL = 2**64 - 1
"""The release threshold of a pool that gives memory back only under pressure."""
_CACHE_BYTES = 64 << 20  # The most that native/python/memory/block_cache.cpp holds.


class Location(NamedTuple):
    """A CUmemLocation."""

    kind: Literal["device", "host", "host_numa", "host_numa_current"]
    id: int = 0


class Pool:
    """A pool as cuore's own records show it. A backend whose driver has pools asks the driver instead.

    With a `handle` of 0, memory is allocated and freed at once rather than in stream order.
    """

    def __init__(self, context: _native.Context, kind: MemoryKind, handle: int, max_size: int = 0) -> None:
        self.context = context
        self.kind = kind
        self.handle = handle
        self.native = context.make_pool(kind, handle, max_size)
        self._peers: set[int] = set()
        self._settings = {
            "release_threshold": 0,
            "reuse_allow_internal_dependencies": 1,
            "reuse_allow_opportunistic": 1,
            "reuse_follow_event_dependencies": 1,
        }

    def attribute(self, name: str) -> int:
        """The value of a field of `PoolAttributes`."""
        counters = ("used_mem_current", "used_mem_high", "reserved_mem_current", "reserved_mem_high")
        return self.native.usage()[counters.index(name)] if name in counters else self._settings[name]

    def set_attribute(self, name: str, value: int) -> None:
        if name in self._settings:
            self._settings[name] = value
        else:
            self.native.reset_peak(name == "reserved_mem_high")
        if name == "release_threshold":
            self.follow_threshold(value)

    def follow_threshold(self, threshold: int) -> None:
        """Cache freed blocks only if the pool would keep them. Managed ones would keep their advice."""
        self.native.keep_blocks(threshold >= _CACHE_BYTES and self.kind != "managed")

    def trim(self, bytes_to_keep: int) -> None:
        if self.native.usage()[2] > bytes_to_keep:
            self.native.release_blocks(True)

    def is_open_to(self, ordinal: int) -> bool:
        """Whether kernels on another device may use the memory."""
        return ordinal in self._peers

    def open_to(self, ordinal: int, allowed: bool) -> None:
        (self._peers.add if allowed else self._peers.discard)(ordinal)

    def destroy(self) -> None:
        """End the pool, once its memory has been freed."""
        self.native.keep_blocks(False)


class Memory(Protocol):
    """The memory of one open device."""

    @property
    def virtual(self) -> "VirtualMemory": ...

    @property
    def sharing(self) -> "Sharing": ...

    def shared_pool(self, kind: MemoryKind, location: Location | None) -> Pool:
        """The pool that all libraries use for such memory."""

    def create_pool(self, kind: MemoryKind, location: Location | None, max_size: int) -> Pool:
        """A new pool. A `max_size` of 0 sets no limit."""

    def free_foreign(self, pool: Pool, address: int, stream: int) -> None:
        """Free memory of `pool`'s kind that cuore did not allocate."""

    def advise(self, address: int, size: int, advice: Advice, applies: bool, location: Location) -> None:
        """Set or unset one piece of advice on managed memory."""

    def is_read_mostly(self, address: int, size: int) -> bool: ...

    def preferred_location(self, address: int, size: int) -> Location | None: ...

    def last_prefetch_location(self, address: int, size: int) -> Location | None: ...

    def accessed_by(self, address: int, size: int) -> list[Location]: ...

    def prefetch(self, address: int, size: int, location: Location, stream: int) -> None: ...

    def discard(self, address: int, size: int, stream: int) -> None:
        """Say that the contents are no longer needed. A device may ignore that."""
