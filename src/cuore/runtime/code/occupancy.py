"""`KernelOccupancy`. Every answer agrees with the limits that launches enforce, on both backends."""

import ctypes
from bisect import bisect_left
from collections.abc import Callable, Iterator
from math import prod
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple, Self, SupportsIndex

from cuore import _native
from cuore.backends.base import BackendDevice, Dim3, Function
from cuore.errors import CUDAError, InvalidValueError, OccupancyError
from cuore.runtime.code.launch import LaunchConfig
from cuore.runtime.code.launch_limits import broken_limit
from cuore.runtime.stream import context_of
from cuore.status import Status
from cuore.typing import IsStreamType

if TYPE_CHECKING:
    from cuore.runtime.code.kernel import Kernel

_WARP = 32


class MaxPotentialBlockSizeOccupancyResult(NamedTuple):
    min_grid_size: int
    max_block_size: int


class KernelOccupancy:
    """Queries about one kernel on the current device or, for clusters, on a stream's."""

    __slots__ = ("_kernel",)
    _kernel: "Kernel"

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("KernelOccupancy cannot be made directly; use Kernel.occupancy")

    @classmethod
    def _create(cls, kernel: "Kernel") -> Self:
        self = object.__new__(cls)
        self._kernel = kernel
        return self

    def max_active_blocks_per_multiprocessor(self, block_size: int, dynamic_shared_memory_size: int) -> int:
        """How many such blocks a multiprocessor holds at once: 0 if they cannot be launched."""
        threads = _count("block_size", block_size, least=1)
        shared_bytes = _count("dynamic_shared_memory_size", dynamic_shared_memory_size)
        return resident_blocks(*self._current(), threads, shared_bytes)

    def max_potential_block_size(
        self, dynamic_shared_memory_needed: int | Callable[[int], int], block_size_limit: int
    ) -> MaxPotentialBlockSizeOccupancyResult:
        """The largest block that keeps the most threads resident, and how many of them fill the device.

        The memory is a size, or a function from a block's threads to one, in Python or as a
        `CUoccupancyB2DSize`. A limit of 0 is none.
        """
        function, device = self._current()
        limit = _count("block_size_limit", block_size_limit)
        choices = block_choices(function, device, _size_function(dynamic_shared_memory_needed), limit)
        threads, blocks = max(choices, key=prod, default=(0, 0))
        return MaxPotentialBlockSizeOccupancyResult(
            blocks * device.attribute("multiprocessor_count"), threads
        )

    def available_dynamic_shared_memory_per_block(
        self, num_blocks_per_multiprocessor: int, block_size: int
    ) -> int:
        """The most that lets a multiprocessor hold so many blocks, up to `max_dynamic_shared_size_bytes`."""
        function, device = self._current()
        wanted = _count("num_blocks_per_multiprocessor", num_blocks_per_multiprocessor, least=1)
        threads = _count("block_size", block_size, least=1)
        sizes = range(function.attribute("max_dynamic_shared_size_bytes") + 1)
        too_much = bisect_left(
            sizes, True, key=lambda size: resident_blocks(function, device, threads, size) < wanted
        )
        if too_much == 0:
            raise self._refusal(
                f"a multiprocessor holds {resident_blocks(function, device, threads, 0)} blocks of {threads} "
                f"threads at most, not {wanted}"
            )
        return too_much - 1

    def max_potential_cluster_size(self, config: LaunchConfig, stream: IsStreamType | None = None) -> int:
        """The most blocks that a cluster of this launch can have. The config's own cluster is ignored."""
        function, device = self._on(config, stream)
        required = function.limits.required_cluster
        self._check(function, device, config, required or (1, 1, 1))
        if required:
            return prod(required)
        x, y, z = (a * b for a, b in zip(config.grid, config.cluster or (1, 1, 1), strict=True))
        return function.largest_cluster((x, y, z), config.block, config.shmem_size)

    def max_active_clusters(self, config: LaunchConfig, stream: IsStreamType | None = None) -> int:
        """How many of this launch's clusters the device holds at once."""
        function, device = self._on(config, stream)
        cluster = config.cluster or function.limits.required_cluster
        if cluster is None:
            raise self._refusal("neither the config nor the kernel sets a cluster")
        self._check(function, device, config, cluster)
        return function.resident_clusters(cluster, config.block, config.shmem_size)

    def _current(self) -> tuple[Function, BackendDevice]:
        context = _native.current_context()
        return self._kernel._function(context), context._state.hardware

    def _on(self, config: LaunchConfig, stream: IsStreamType | None) -> tuple[Function, BackendDevice]:
        if not isinstance(config, _native.LaunchConfig):
            raise TypeError(f"expected a LaunchConfig, got {type(config).__name__}")
        context = context_of(stream)
        return self._kernel._function(context), context._state.hardware

    def _check(self, function: Function, device: BackendDevice, config: LaunchConfig, cluster: Dim3) -> None:
        if problem := broken_limit(device, function.limits, config.block, config.shmem_size, cluster):
            raise self._refusal(problem)

    def _refusal(self, problem: str) -> CUDAError:
        return Status.INVALID_VALUE.error(f"{self._kernel.name}: {problem}", OccupancyError)


def resident_blocks(function: Function, device: BackendDevice, threads: int, shared_bytes: int) -> int:
    limits = function.limits
    most_shared = device.attribute("max_shared_memory_per_block_optin") - limits.static_shared_bytes
    if threads > limits.max_threads or shared_bytes > most_shared:
        return 0
    return function.blocks_per_multiprocessor(threads, shared_bytes)


def block_choices(
    function: Function, device: BackendDevice, shared_bytes: Callable[[int], int], limit: int = 0
) -> Iterator[tuple[int, int]]:
    """Each block size worth launching, largest first, with how many a multiprocessor holds."""
    limits = function.limits
    most = min(limit or limits.max_threads, limits.max_threads)
    sizes = [most, *range((most - 1) // _WARP * _WARP, 0, -_WARP)]
    if limits.required_block:
        sizes = [prod(limits.required_block)] if prod(limits.required_block) <= most else []
    for threads in sizes:
        if blocks := resident_blocks(function, device, threads, shared_bytes(threads)):
            yield threads, blocks


def _function_address(pointer: Any) -> int:
    """`CUoccupancyB2DSize(f)` holds the address, and its `getPtr` is then a place within the object.

    cuda.core takes `CUoccupancyB2DSize(_ptr=f)`, whose `getPtr` is the function itself.
    """
    place: int = pointer.getPtr()
    return int(pointer) if 0 <= place - id(pointer) < type(pointer).__basicsize__ else place


def _size_function(needed: object) -> Callable[[int], int]:
    name = "dynamic_shared_memory_needed"
    if type(needed).__name__ == "CUoccupancyB2DSize":
        if not (address := _function_address(needed)):
            return lambda threads: 0
        needed = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(address)
    if callable(needed):
        return lambda threads: _count(name, needed(threads))
    size = _count(name, needed)
    return lambda threads: size


def _count(name: str, value: object, least: int = 0) -> int:
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if index(value) < least:
        raise InvalidValueError(f"{name} must be at least {least}, not {value}")
    return index(value)
