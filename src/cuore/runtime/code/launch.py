"""`LaunchConfig` and `launch`. Both are native, since every launch pays for them."""

from cuore import _native, stored
from cuore._native import launch

__all__ = ["LaunchConfig", "launch"]

_FIELDS = (
    "grid",
    "cluster",
    "block",
    "shmem_size",
    "is_cooperative",
    "programmatic_stream_serialization",
    "cluster_scheduling_policy_preference",
    "priority",
)


class LaunchConfig(_native.LaunchConfig):
    """The shape of a launch: `LaunchConfig(grid, cluster, block, shmem_size, is_cooperative, ...)`.

    A dimension is an int or a tuple of up to three. Where `cluster` is set, `grid` counts clusters.
    """

    __slots__ = ("__weakref__",)

    def _values(self) -> tuple[object, ...]:
        return tuple(getattr(self, field) for field in _FIELDS)

    def __eq__(self, other: object) -> bool:
        return self._values() == other._values() if isinstance(other, LaunchConfig) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._values())

    def __reduce__(self) -> tuple[object, ...]:
        return stored.reduce(LaunchConfig, **dict(zip(_FIELDS, self._values(), strict=True)))

    def __repr__(self) -> str:
        return f"LaunchConfig({', '.join(f'{field}={getattr(self, field)!r}' for field in _FIELDS)})"
