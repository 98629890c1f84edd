"""The grid and block with which `Kernel.over` gives each point of an extent a thread."""

from collections.abc import Callable, Sequence
from math import prod
from operator import index
from typing import Any

from cuore.backends.base import BackendDevice, Dim3, Function
from cuore.compiler.reflection.indices import IndicesRead
from cuore.errors import InvalidValueError
from cuore.runtime.code.occupancy import block_choices
from cuore.runtime.interop.parameters import Signature, leaves

# Among blocks of equal occupancy, this size leaves few threads idle and enough blocks to spread.
_USUAL_THREADS = 256
_WARP = 32
_DEEPEST_BLOCK = 64
_MOST_BLOCKS_IN_Y = 65535


class LaunchGeometry:
    """One kernel's choice of block, for one device and size of dynamic shared memory."""

    def __init__(self, function: Function, device: BackendDevice, shared_bytes: int) -> None:
        choices = block_choices(function, device, lambda threads: shared_bytes)
        # With no choice, the launch itself says which limit is broken.
        self._threads, _ = max(
            choices, key=lambda choice: (prod(choice), -abs(choice[0] - _USUAL_THREADS)), default=(1, 0)
        )
        self._required_block = function.limits.required_block
        self._cluster = function.limits.required_cluster or (1, 1, 1)

    @property
    def threads_for_counts(self) -> int:
        """The block for any plain count, or 0 if the kernel's code has a say in its shape."""
        return 0 if self._required_block or self._cluster != (1, 1, 1) else self._threads

    def grid_and_block(self, name: str, extent: Dim3, reads: IndicesRead) -> tuple[Sequence[int], Dim3]:
        """Raises if the kernel `name`, which `reads` those indices, could not tell the points apart."""
        block = self._required_block or self._block_for(extent, reads)
        for axis, size, threads in zip("yz", extent[1:], block[1:], strict=True):
            if size > 1 and axis not in reads.threads | reads.blocks:
                raise InvalidValueError(
                    f"{name} never reads threadIdx.{axis} or blockIdx.{axis}, so the extent of {size} in "
                    f"{axis} would only repeat its work; for a thread a point, write over({prod(extent)})"
                )
            unread = "blockIdx" if axis not in reads.blocks and size > threads else None
            unread = "threadIdx" if axis not in reads.threads and min(size, threads) > 1 else unread
            if unread:
                raise InvalidValueError(
                    f"{name} never reads {unread}.{axis}, so blocks of {block} would not cover the extent of "
                    f"{size} in {axis}; write over({prod(extent)}) if it has one index, or choose the block"
                )
        axes = zip(extent, block, self._cluster, strict=True)
        return [-(-size // (threads * blocks)) * blocks for size, threads, blocks in axes], block

    def _block_for(self, extent: Dim3, reads: IndicesRead) -> Dim3:
        """Rows a warp wide, for coalescing. Few shapes can result, and the CPU device compiles for each."""
        x, y, z = (1 << (size - 1).bit_length() for size in extent)
        # A kernel that takes its row from blockIdx alone needs a block for each row.
        y, z = y if "y" in reads.threads else 1, z if "z" in reads.threads else 1
        threads = self._threads
        if extent[1:] == (1, 1):
            return threads, 1, 1
        width = min(x, _WARP, threads)
        while width > 1 and y > 1 and extent[1] > threads // width * _MOST_BLOCKS_IN_Y:
            width //= 2
        height = min(y, threads // width)
        depth = min(z, threads // (width * height), _DEEPEST_BLOCK)
        return max(width, min(x, threads // (height * depth))), height, depth


def read_extent(shape: Any, axes: Sequence[Any]) -> tuple[int, ...]:
    """The sizes that `over` was given, either as `shape` or as the `axes` x, y and z."""
    if (shape is None) == all(size is None for size in axes):
        raise TypeError("over() takes either a shape or x=, y= and z=")
    given = shape if shape is not None else tuple(1 if size is None else size for size in axes)
    try:
        sizes = tuple(map(index, given)) if isinstance(given, tuple | list) else (index(given),)
    except TypeError:
        raise TypeError(f"a shape is an integer or a tuple of up to three, not {given!r}") from None
    if len(sizes) > 3 or any(size < 0 for size in sizes):
        raise InvalidValueError(f"a shape has up to three sizes, none of them negative; got {given!r}")
    return sizes


def refusing_numpy_order(
    launch: Callable[..., None], signature: Signature, sizes: tuple[int, ...]
) -> Callable[..., None]:
    """`launch`, unless `sizes` is the shape of one of its arrays, and of none in the order x, y, z."""

    def checked(*args: object) -> None:
        # Other axes may be a batch or a pixel's channels, so any run of neighbouring axes counts.
        whole = [tuple(getattr(value, "shape", ())) for value in leaves(args)]
        shapes = [shape[start : start + len(sizes)] for shape in whole for start in range(len(shape))]
        if sizes in shapes and sizes[::-1] not in shapes:
            raise InvalidValueError(
                f"{signature.name}: over({sizes}) is ambiguous: it takes x first, and that is an array's "
                f"shape, which has x last. Write over({_keywords(sizes[::-1])}) if x runs along the last "
                f"axis, or over({_keywords(sizes)}) if along the first"
            )
        launch(*args)

    return checked


def _keywords(sizes: Sequence[int]) -> str:
    return ", ".join(f"{axis}={size}" for axis, size in zip("xyz", sizes, strict=False))
