"""What the runtime needs of a device's opaque arrays, textures and surfaces, in the driver's terms."""

from collections.abc import Callable, Sequence
from enum import IntFlag
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from cuore.typing import AddressModeType, ArrayFormatType

if TYPE_CHECKING:
    from cuore import _native

FORMAT_CODES = dict(
    zip(
        map(ArrayFormatType, ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float16", "float32")),
        (0x01, 0x02, 0x03, 0x08, 0x09, 0x0A, 0x10, 0x20),
        strict=True,
    )
)
"""Each format's CUarray_format."""
ADDRESS_CODES = {AddressModeType(name): i for i, name in enumerate(("wrap", "clamp", "mirror", "border"))}
"""Each mode's CUaddress_mode."""

ResourceKind = Literal["array", "mipmapped_array", "linear", "pitch2d"]


class ArrayFlag(IntFlag):
    """CUDA_ARRAY3D_*."""

    NONE = 0
    LAYERED = 1
    SURFACE = 2
    CUBEMAP = 4
    GATHER = 8


class SamplerFlag(IntFlag):
    """CU_TRSF_*."""

    READ_AS_INTEGER = 0x01
    NORMALIZED_COORDINATES = 0x02
    SRGB = 0x10
    EXACT_TRILINEAR = 0x20
    SEAMLESS_CUBEMAP = 0x40


class Texels(NamedTuple):
    """The format and size of an image. `shape` is its width, and its height and depth if it has them.

    `layers` counts each face of a cubemap. It is 0 for an image that has neither layers nor faces.
    """

    format: ArrayFormatType
    channels: int
    shape: tuple[int, ...]
    layers: int = 0
    flags: ArrayFlag = ArrayFlag.NONE

    @property
    def element_bytes(self) -> int:
        return int(self.format.lstrip("uintfloa")) // 8 * self.channels

    @property
    def box(self) -> tuple[int, int, int]:
        """The bytes in a row, the rows in a slice, and the slices or layers."""
        width, height, depth, *_ = *self.shape, 1, 1
        return width * self.element_bytes, height, self.layers or depth

    def level(self, level: int) -> "Texels":
        return self._replace(shape=tuple(max(extent >> level, 1) for extent in self.shape))


class Level(NamedTuple):
    """One image of a `Storage`, at `offset` in its memory. `pitch` is in bytes.

    A copy names it by `driver_array`, or by its address if that is 0.
    """

    handle: int
    driver_array: int
    offset: int
    pitch: int


class Storage(NamedTuple):
    """An array, which lasts as long as `memory`. On a GPU that Buffer only orders its uses."""

    handle: int
    memory: "_native.Buffer"
    levels: Sequence[Level]


class Resource(NamedTuple):
    """A CUDA_RESOURCE_DESC. `handle` is an array's, and `address` is where its levels' offsets count from."""

    kind: ResourceKind
    handle: int
    address: int
    size: int
    texels: Texels
    levels: Sequence[Level]


class Sampler(NamedTuple):
    """A CUDA_TEXTURE_DESC."""

    address_modes: Sequence[AddressModeType]
    is_linear: bool
    flags: SamplerFlag
    max_anisotropy: int
    is_linear_between_levels: bool
    level_bias: float
    min_level: float
    max_level: float
    border_color: Sequence[float]


class Textures(Protocol):
    """A `create_` method raises the driver's error for what the device refuses."""

    def create_array(self, texels: Texels, levels: int | None) -> Storage:
        """With `levels`, which a full chain has room for, the array is mipmapped."""

    def create_object(self, resource: Resource, sampler: Sampler | None) -> tuple[int, Callable[[], None]]:
        """A texture's handle or, with no sampler, a surface's; and the function that destroys it."""
