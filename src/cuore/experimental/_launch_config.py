"""`LaunchConfig`, whose grid counts blocks where that of 1.x counts clusters."""

from dataclasses import dataclass
from typing import Any

from cuore.compat.helpers import cast_to_3_tuple
from cuore.runtime.code import launch
from cuore.runtime.options import Options, read_options
from cuore.status import Status


@dataclass
class LaunchConfig(Options):
    """The shape of a launch. `grid` counts blocks, and must be a multiple of any `cluster`."""

    grid: Any = None
    cluster: Any = None
    block: Any = None
    shmem_size: int | None = None
    cooperative_launch: bool | None = False

    def __post_init__(self) -> None:
        self.grid, self.block = cast_to_3_tuple("grid", self.grid), cast_to_3_tuple("block", self.block)
        if self.cluster is not None:
            self.cluster = cast_to_3_tuple("cluster", self.cluster)
        self.shmem_size = self.shmem_size or 0


def in_clusters(config: LaunchConfig) -> launch.LaunchConfig:
    """The same launch as 1.x describes it."""
    config = read_options(LaunchConfig, config)
    grid, cluster = config.grid, config.cluster
    if cluster is not None:
        axes = list(zip(cast_to_3_tuple("grid", grid), cast_to_3_tuple("cluster", cluster), strict=True))
        if any(blocks % size for blocks, size in axes):
            raise Status.INVALID_CLUSTER_SIZE.error(
                f"a grid of {grid} blocks is not a whole number of clusters of {cluster}"
            )
        grid = tuple(blocks // size for blocks, size in axes)
    return launch.LaunchConfig(
        grid, cluster, config.block, config.shmem_size, bool(config.cooperative_launch)
    )
