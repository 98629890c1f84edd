"""Dividing a device's multiprocessors and work queues among green contexts.

https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__GREEN__CONTEXTS.html
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from cuore import _native


class Group(NamedTuple):
    """A CU_DEV_SM_RESOURCE_GROUP_PARAMS. Each 0 leaves the choice to the device."""

    sm_count: int
    coscheduled: int
    preferred_coscheduled: int
    backfill: bool


@dataclass(frozen=True)
class Multiprocessors:
    """A CUdevResource of SMs. `members` says which, in the backend's own terms."""

    members: Any
    handle: int
    count: int
    min_partition_size: int
    coscheduled_alignment: int
    flags: int = 0


class Workqueues(Protocol):
    """A CUdevResource that configures work queues."""

    is_balanced: bool
    concurrency_limit: int

    @property
    def handle(self) -> int: ...


class Resources(Protocol):
    def multiprocessors(self) -> Multiprocessors: ...

    def workqueues(self) -> Workqueues:
        """A copy, which the caller may change."""


class Partition(Resources, Protocol):
    """A green context. It shares the primary one's memory, code and events. Its streams keep it alive."""

    @property
    def handle(self) -> int: ...

    def create_stream(self, stream: _native.Stream, priority: int) -> None:
        """Make `stream` a new nonblocking one of the primary `_native.Context`, whose kernels run here."""


class Partitions(Resources, Protocol):
    """The whole of one open device."""

    def split(
        self, whole: Multiprocessors, groups: Sequence[Group]
    ) -> tuple[list[Multiprocessors], Multiprocessors]:
        """The groups, and what is left."""

    def create(self, parts: Sequence[Multiprocessors], queues: Sequence[Workqueues]) -> Partition: ...
