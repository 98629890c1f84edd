"""The CPU device's green contexts. Their grids get the same part of the host's threads as of the SMs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cuore import _native
from cuore.backends.partitions import Group, Multiprocessors, Workqueues
from cuore.status import Status

_COSCHEDULED, _MOST_COSCHEDULED = 8, 32  # as on an H100
_ALL = tuple(range(_native.MULTIPROCESSORS))


@dataclass
class CpuWorkqueues:
    """Each stream has a thread of its own, so these are only remembered."""

    is_balanced: bool = False
    concurrency_limit: int = 8

    @property
    def handle(self) -> int:
        return id(self)


class CpuPartition:
    def __init__(
        self, context: _native.Context, members: tuple[int, ...] = _ALL, queues: CpuWorkqueues | None = None
    ) -> None:
        self._context, self._members, self._queues = context, members, queues or CpuWorkqueues()

    @property
    def handle(self) -> int:
        return id(self)

    def multiprocessors(self) -> Multiprocessors:
        return _resource(self._members, _COSCHEDULED)

    def workqueues(self) -> CpuWorkqueues:
        return replace(self._queues)

    def create_stream(self, stream: _native.Stream, priority: int) -> None:
        self._context.create_stream(stream, True, priority)
        _native.confine_stream(stream.handle, sum(1 << member for member in self._members))

    def split(
        self, whole: Multiprocessors, groups: Sequence[Group]
    ) -> tuple[list[Multiprocessors], Multiprocessors]:
        parts, rest = [], whole.members
        for group in groups:
            together = group.coscheduled or _COSCHEDULED
            unit = 2 if group.backfill else together
            count = group.sm_count or len(rest) // unit * unit
            if (
                together % 2
                or together > _MOST_COSCHEDULED
                or count % unit
                or not together <= count <= len(rest)
            ):
                raise Status.INVALID_RESOURCE_CONFIGURATION.error(
                    f"{len(rest)} SMs cannot give a group of {count}, with {together} scheduled together: a "
                    "group is a multiple of those or, with backfill, any even number that is no less "
                    "(CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION)"
                )
            parts.append(_resource(rest[:count], together))
            rest = rest[count:]
        return parts, _resource(rest, 2)

    def create(self, parts: Sequence[Multiprocessors], queues: Sequence[Workqueues]) -> "CpuPartition":
        members = [member for part in parts for member in part.members]
        if not members or len(set(members)) < len(members) or len(queues) > 1:
            raise Status.INVALID_RESOURCE_CONFIGURATION.error(
                "a green context needs SMs, none of them twice, and takes at most one workqueue resource"
            )
        chosen = [CpuWorkqueues(each.is_balanced, each.concurrency_limit) for each in queues]
        return CpuPartition(self._context, tuple(sorted(members)), *chosen)


def _resource(members: tuple[int, ...], together: int) -> Multiprocessors:
    return Multiprocessors(members, id(members), len(members), together, together)
