"""0.3's launches, whose grid counts blocks, and its kernels, whose attributes are methods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cuore.compat.helpers import cast_to_3_tuple
from cuore.compat.old.adoption import CONVERSIONS, counterpart
from cuore.errors import InvalidValueError
from cuore.runtime import kernel, kernel_attributes, occupancy
from cuore.runtime.launch import LaunchConfig as NewLaunchConfig
from cuore.runtime.launch import launch as new_launch
from cuore.runtime.options import read_options
from cuore.typing import IsStreamType


@dataclass
class LaunchConfig:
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


def _in_clusters(config: LaunchConfig) -> NewLaunchConfig:
    config = read_options(LaunchConfig, config)
    grid = config.grid
    if config.cluster is not None:
        axes = list(
            zip(cast_to_3_tuple("grid", grid), cast_to_3_tuple("cluster", config.cluster), strict=True)
        )
        if any(blocks % size for blocks, size in axes):
            raise InvalidValueError(
                f"a grid of {grid} blocks is not a whole number of clusters of {config.cluster}",
                code=912,
                name="CUDA_ERROR_INVALID_CLUSTER_SIZE",
            )
        grid = tuple(blocks // size for blocks, size in axes)
    return NewLaunchConfig(
        grid, config.cluster, config.block, config.shmem_size, bool(config.cooperative_launch)
    )


def require_stream(stream: IsStreamType | None) -> IsStreamType:
    if stream is None:
        raise InvalidValueError("stream must not be None; Device().default_stream is the default stream")
    return stream


def launch(stream: IsStreamType, config: LaunchConfig, kernel: kernel.Kernel, *kernel_args: object) -> None:
    """Enqueue `kernel` on `stream`."""
    new_launch(require_stream(stream), _in_clusters(config), kernel, *kernel_args)


class KernelAttributes:
    """Each attribute is a method that takes a device's ordinal, or None for the current device."""

    def __init__(self, attributes: kernel_attributes.KernelAttributes) -> None:
        self._attributes = attributes


def _attribute_method(name: str) -> Callable[..., Any]:
    def read(self: KernelAttributes, device_id: int | None = None) -> Any:
        return getattr(self._attributes if device_id is None else self._attributes[device_id], name)

    read.__name__, read.__doc__ = name, getattr(kernel_attributes.KernelAttributes, name).__doc__
    return read


for _name in vars(kernel_attributes.KernelAttributes):
    if not _name.startswith("_"):
        setattr(KernelAttributes, _name, _attribute_method(_name))
CONVERSIONS[kernel_attributes.KernelAttributes] = KernelAttributes


@counterpart()
class KernelOccupancy(occupancy.KernelOccupancy):
    __slots__ = ()

    def max_potential_cluster_size(self, config: Any, stream: IsStreamType | None = None) -> int:
        unclustered = NewLaunchConfig(config.grid, None, config.block, config.shmem_size)
        return super().max_potential_cluster_size(unclustered, stream)

    def max_active_clusters(self, config: Any, stream: IsStreamType | None = None) -> int:
        return super().max_active_clusters(_in_clusters(config), stream)


@counterpart("attributes", "occupancy")
class Kernel(kernel.Kernel):
    __slots__ = ()
