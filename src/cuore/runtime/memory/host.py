"""`Host`, the host as a place for managed memory."""

from typing import ClassVar, NoReturn, Self

from cuore import host, stored
from cuore.errors import InvalidValueError


class Host:
    """Host memory: any of it, one NUMA node's, or that of the calling thread's node.

    There is one object for each.
    """

    __slots__ = ("__weakref__", "is_numa_current", "numa_id")
    numa_id: int | None
    is_numa_current: bool
    _made: ClassVar[dict[tuple[int | None, bool], Self]] = {}

    def __new__(cls, numa_id: int | None = None, *, is_numa_current: bool = False) -> Self:
        if numa_id is not None and (type(numa_id) is not int or numa_id < 0):
            raise InvalidValueError(f"numa_id must be a non-negative int, not {numa_id!r}")
        if numa_id is not None and is_numa_current:
            raise InvalidValueError("numa_id and is_numa_current are mutually exclusive")
        self = object.__new__(cls)
        object.__setattr__(self, "numa_id", numa_id)
        object.__setattr__(self, "is_numa_current", bool(is_numa_current))
        return cls._made.setdefault((numa_id, self.is_numa_current), self)

    @classmethod
    def numa_current(cls) -> Self:
        """The NUMA node of whichever thread uses the location."""
        return cls(is_numa_current=True)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Host cannot be changed")

    def __reduce__(self) -> tuple[object, ...]:
        return stored.reduce(Host, numa_id=self.numa_id, is_numa_current=self.is_numa_current)

    def __repr__(self) -> str:
        if self.is_numa_current:
            return "Host.numa_current()"
        return "Host()" if self.numa_id is None else f"Host(numa_id={self.numa_id})"


def existing_numa_node(numa_id: int) -> int:
    """`numa_id`, checked to be a node of this machine. Every machine has node 0."""
    if numa_id not in host.numa_nodes():
        raise InvalidValueError(f"numa_id must be >= 0 and name a NUMA node of this machine, not {numa_id}")
    return numa_id
