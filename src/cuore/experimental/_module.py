"""`ObjectCode`, and `Kernel`, whose attributes are methods where those of 1.x are properties."""

from collections.abc import Callable
from typing import Any, Self

from cuore.experimental._launch_config import in_clusters
from cuore.runtime.code import kernel, kernel_attributes, object_code, occupancy
from cuore.runtime.code.kernel import ParamInfo
from cuore.runtime.code.launch import LaunchConfig
from cuore.runtime.code.occupancy import MaxPotentialBlockSizeOccupancyResult
from cuore.typing import IsStreamType

__all__ = [
    "Kernel",
    "KernelAttributes",
    "KernelOccupancy",
    "MaxPotentialBlockSizeOccupancyResult",
    "ObjectCode",
    "ParamInfo",
]


def _method(name: str) -> Callable[..., Any]:
    def read(self: "KernelAttributes", device_id: int | None = None) -> Any:
        return getattr(self._attributes if device_id is None else self._attributes[device_id], name)

    read.__name__, read.__doc__ = name, getattr(kernel_attributes.KernelAttributes, name).__doc__
    return read


class KernelAttributes:
    """Each attribute is a method that takes a device's ordinal, or None for the current device."""

    def __init__(self, attributes: kernel_attributes.KernelAttributes) -> None:
        self._attributes = attributes

    max_threads_per_block = _method("max_threads_per_block")
    shared_size_bytes = _method("shared_size_bytes")
    const_size_bytes = _method("const_size_bytes")
    local_size_bytes = _method("local_size_bytes")
    num_regs = _method("num_regs")
    ptx_version = _method("ptx_version")
    binary_version = _method("binary_version")
    cache_mode_ca = _method("cache_mode_ca")
    max_dynamic_shared_size_bytes = _method("max_dynamic_shared_size_bytes")
    preferred_shared_memory_carveout = _method("preferred_shared_memory_carveout")
    cluster_size_must_be_set = _method("cluster_size_must_be_set")
    required_cluster_width = _method("required_cluster_width")
    required_cluster_height = _method("required_cluster_height")
    required_cluster_depth = _method("required_cluster_depth")
    non_portable_cluster_size_allowed = _method("non_portable_cluster_size_allowed")
    cluster_scheduling_policy_preference = _method("cluster_scheduling_policy_preference")


class KernelOccupancy(occupancy.KernelOccupancy):
    __slots__ = ()

    def max_potential_cluster_size(self, config: Any, stream: IsStreamType | None = None) -> int:
        unclustered = LaunchConfig(config.grid, None, config.block, config.shmem_size)
        return super().max_potential_cluster_size(unclustered, stream)

    def max_active_clusters(self, config: Any, stream: IsStreamType | None = None) -> int:
        return super().max_active_clusters(in_clusters(config), stream)


class Kernel(kernel.Kernel):
    __slots__ = ()

    @property
    def attributes(self) -> KernelAttributes:  # type: ignore[override]
        return KernelAttributes(super().attributes)

    @property
    def occupancy(self) -> KernelOccupancy:
        return KernelOccupancy._create(self)


class ObjectCode(object_code.ObjectCode):
    _kernel_type = Kernel

    @classmethod
    def _sharing(cls, code: object_code.ObjectCode) -> Self:
        """An object of this class for the same loaded code and variables."""
        return cls._create(code._library, code.name)

    @property
    def _sym_map(self) -> dict[str, bytes]:
        """0.3 has no public way to the lowered names, so its programs use this."""
        return self.symbol_mapping
