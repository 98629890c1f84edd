"""What a tensor map describes, in the driver's terms, and the driver's rules for it."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from cuore import stored
from cuore.status import Status

_MOST_BOX_BYTES = 228 * 1024  # the shared memory of a multiprocessor
_CORNER_BITS = {3: 16, 4: 8, 5: 5}


class _Choice(IntEnum):
    """It pickles by its public name."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return stored.reduce(type(self), value=self.value)


class TensorMapDataType(_Choice):
    """`CUtensorMapDataType`. A load rounds the elements of a `TFLOAT32` tensor."""

    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    INT32 = 3
    UINT64 = 4
    INT64 = 5
    FLOAT16 = 6
    FLOAT32 = 7
    FLOAT64 = 8
    BFLOAT16 = 9
    FLOAT32_FTZ = 10
    TFLOAT32 = 11
    TFLOAT32_FTZ = 12

    @property
    def itemsize(self) -> int:
        """The bytes of an element."""
        return (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)[self]


class TensorMapInterleave(_Choice):
    """`CUtensorMapInterleave`: the size of a slice of channels, in a layout such as NC/8HWC8."""

    NONE = 0
    INTERLEAVE_16B = 1
    INTERLEAVE_32B = 2


class TensorMapSwizzle(_Choice):
    """`CUtensorMapSwizzle`: the width of the rows within which shared memory permutes 16-byte pieces."""

    NONE = 0
    SWIZZLE_32B = 1
    SWIZZLE_64B = 2
    SWIZZLE_128B = 3


class TensorMapL2Promotion(_Choice):
    """`CUtensorMapL2promotion`: how much the cache fetches at once. It changes no result."""

    NONE = 0
    L2_64B = 1
    L2_128B = 2
    L2_256B = 3


class TensorMapOOBFill(_Choice):
    """`CUtensorMapFloatOOBfill`: whether a load gives zeros or NaNs outside the tensor."""

    NONE = 0
    NAN_REQUEST_ZERO_FMA = 1


class Im2col(NamedTuple):
    """The corners have a number for each dimension of space, the innermost first."""

    lower_corner: Sequence[int]
    upper_corner: Sequence[int]
    channels_per_pixel: int
    pixels_per_column: int


class TensorMap(NamedTuple):
    """The arguments of `cuTensorMapEncodeTiled` or, if `box` is an `Im2col`, of `cuTensorMapEncodeIm2col`.

    Dimension 0 is the innermost. `strides` are in bytes, and start with that of dimension 1.
    """

    data_type: int
    address: int
    sizes: Sequence[int]
    strides: Sequence[int]
    box: Sequence[int] | Im2col
    element_strides: Sequence[int]
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    oob_fill: int = 0

    def validate(self) -> None:
        """Raise the driver's status for the first rule that is broken, and name the rule."""
        if problem := next(self._problems(), None):
            raise Status.INVALID_VALUE.error(f"cannot make a tensor map: {problem}")

    def _problems(self) -> Iterator[str]:
        for value, kind in (
            (self.data_type, TensorMapDataType),
            (self.interleave, TensorMapInterleave),
            (self.swizzle, TensorMapSwizzle),
            (self.l2_promotion, TensorMapL2Promotion),
            (self.oob_fill, TensorMapOOBFill),
        ):
            if not 0 <= value < len(kind):
                yield f"{value} is no {kind.__name__} of compute capability 9.0"
        rank, least = len(self.sizes), 3 if self.interleave or isinstance(self.box, Im2col) else 1
        if not least <= rank <= 5:
            yield f"the tensor's rank must be between {least} and 5, got {rank}"
        if (len(self.strides), len(self.element_strides)) != (rank - 1, rank):
            yield f"a tensor of rank {rank} needs {rank - 1} strides and {rank} element strides"
        alignment = 32 if self.interleave == TensorMapInterleave.INTERLEAVE_32B else 16
        if self.address % alignment:
            yield f"the tensor's address must be {alignment}-byte aligned, got {self.address:#x}"
        yield from _outside("the tensor's sizes", self.sizes, 1, 2**32)
        for stride in self.strides:
            if stride % alignment or not 0 <= stride < 2**40:
                yield f"strides must be multiples of {alignment} bytes, from 0 to below 2**40, got {stride}"
        yield from _outside("element_strides", self.element_strides, 1, 8)
        if self.oob_fill and self.data_type < TensorMapDataType.FLOAT16:
            yield "only a tensor of floats can be filled with NaNs"
        yield from self._box_problems()

    def _box_problems(self) -> Iterator[str]:
        box, rank = self.box, len(self.sizes)
        if isinstance(box, Im2col):
            yield from self._im2col_problems(box)
            width, rows = box.channels_per_pixel, box.pixels_per_column
        else:
            if len(box) != rank:
                yield f"box_dim must have {rank} elements, as the tensor has dimensions, got {len(box)}"
            yield from _outside("box_dim", box, 1, 256)
            steps = self.element_strides[1:]
            width, rows = box[0], prod(side // step for side, step in zip(box[1:], steps, strict=True))
        row_bytes = width * TensorMapDataType(self.data_type).itemsize
        if row_bytes % 16:
            yield f"the box's innermost side must be a multiple of 16 bytes, got {row_bytes}"
        if not self.interleave and self.swizzle and row_bytes > 16 << self.swizzle:
            yield f"the box's innermost side of {row_bytes} bytes exceeds the swizzle of {16 << self.swizzle}"
        if rows * row_bytes > _MOST_BOX_BYTES:
            yield f"the box has {rows * row_bytes} bytes, and shared memory only {_MOST_BOX_BYTES}"

    def _im2col_problems(self, box: Im2col) -> Iterator[str]:
        rank = len(self.sizes)
        if {len(box.lower_corner), len(box.upper_corner)} != {rank - 2}:
            yield f"each corner must have {rank - 2} elements, one for each dimension of space"
        limit = 1 << _CORNER_BITS[rank] - 1
        yield from _outside("the corners", [*box.lower_corner, *box.upper_corner], -limit, limit - 1)
        space = zip(self.sizes[not self.interleave :], box.lower_corner, box.upper_corner, strict=False)
        if any(size + upper <= lower for size, lower, upper in space):
            yield "the corners leave the bounding box empty"
        yield from _outside("channels_per_pixel", [box.channels_per_pixel], 1, 256)
        yield from _outside("pixels_per_column", [box.pixels_per_column], 1, 1024)


def _outside(name: str, values: Sequence[int], least: int, most: int) -> Iterator[str]:
    return (
        f"{name} must be in [{least}, {most}], got {each}" for each in values if not least <= each <= most
    )
