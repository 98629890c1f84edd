"""The grid and block with which `Kernel.over` covers a shape."""

from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any

from cuore.backends.base import BackendDevice, Dim3, Function
from cuore.errors import InvalidValueError
from cuore.runtime.occupancy import block_choices

# Among blocks of equal occupancy, this size leaves few threads idle and enough blocks to spread.
_USUAL_THREADS = 256
_WARP = 32
_DEEPEST_BLOCK = 64
_MOST_BLOCKS_IN_Y = 65535


class Cover:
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

    def launch_shape(self, shape: object) -> tuple[Sequence[int], Dim3] | None:
        """The grid and the block, or None if `shape` is empty."""
        sizes = _read_shape(shape)
        if 0 in sizes:
            return None
        block = self._required_block or self._block_for(sizes)
        axes = zip(sizes, block, self._cluster, strict=True)
        return [-(-size // (threads * blocks)) * blocks for size, threads, blocks in axes], block

    def _block_for(self, sizes: Dim3) -> Dim3:
        """Rows a warp wide, for coalescing. Few shapes can result, and the CPU device compiles for each."""
        x, y, z = (1 << (size - 1).bit_length() for size in sizes)
        threads = self._threads
        if y == z == 1:
            return threads, 1, 1
        width = min(x, _WARP, threads)
        while width > 1 and sizes[1] > threads // width * _MOST_BLOCKS_IN_Y:
            width //= 2
        height = min(y, threads // width)
        depth = min(z, threads // (width * height), _DEEPEST_BLOCK)
        return max(width, min(x, threads // (height * depth))), height, depth


def _read_shape(shape: Any) -> Dim3:
    try:
        sizes = [index(size) for size in shape] if isinstance(shape, tuple | list) else [index(shape)]
    except TypeError:
        raise TypeError(f"a shape is an integer or a tuple of up to three, not {shape!r}") from None
    if len(sizes) > 3 or any(size < 0 for size in sizes):
        raise InvalidValueError(f"a shape has up to three sizes, none of them negative; got {shape!r}")
    x, y, z, *_ = *sizes, 1, 1, 1
    return x, y, z
