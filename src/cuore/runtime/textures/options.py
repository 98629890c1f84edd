"""The options of arrays and textures. Each checks its own fields; the device then checks its limits."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from operator import index
from typing import Any, TypeVar

from cuore.backends.textures import ArrayFlag, Sampler, SamplerFlag, Texels
from cuore.runtime.options import Options
from cuore.status import Status
from cuore.typing import AddressModeType, ArrayFormatType, FilterModeType, ReadModeType

_Word = TypeVar("_Word", bound=StrEnum)
_FACES = 6
invalid = Status.INVALID_VALUE.error


def read_count(name: str, value: Any, least: int = 1) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= index(value) < 2**63:
        raise invalid(f"{name} must be >= {least} and below 2**63, got {value}")
    return index(value)


def read_format(format: Any, num_channels: int) -> ArrayFormatType:  # noqa: A002
    if isinstance(num_channels, bool) or num_channels not in (1, 2, 4):
        raise invalid(f"num_channels must be 1, 2, or 4, got {num_channels!r}")
    if not isinstance(format, str):
        import numpy as np

        try:
            return _read_word("format", str(np.dtype(format)), ArrayFormatType)
        except TypeError:
            pass
    return _read_word("format", format, ArrayFormatType)


def _read_word(name: str, value: Any, kind: type[_Word]) -> _Word:
    try:
        return kind(value)
    except ValueError:
        raise invalid(f"{name} must be one of {', '.join(kind)}, got {value!r}") from None


class _ArrayOptions(Options):
    shape: tuple[int, ...]
    format: Any
    num_channels: int
    is_surface_load_store: bool
    num_layers: int
    is_cubemap: bool

    def __post_init__(self) -> None:
        self.format = read_format(self.format, self.num_channels)
        if not isinstance(self.shape, Iterable):
            raise TypeError(f"shape must be a tuple of ints, got {type(self.shape).__name__}")
        self.shape = tuple(read_count(f"shape[{axis}]", extent) for axis, extent in enumerate(self.shape))
        self.num_layers = read_count("num_layers", self.num_layers, 0)
        if not 1 <= len(self.shape) <= 3:
            raise invalid(f"shape rank must be 1, 2, or 3, got {len(self.shape)}")
        if self.is_cubemap and self.shape != self.shape[:1] * 2:
            raise invalid(f"a cubemap's shape is that of one square face, not {self.shape}")
        if self.num_layers and len(self.shape) == 3:
            raise invalid("a layered array has one or two dimensions")

    def _texels(self) -> Texels:
        flags = ArrayFlag.SURFACE * bool(self.is_surface_load_store) | ArrayFlag.LAYERED * bool(
            self.num_layers
        )
        flags |= ArrayFlag.CUBEMAP * bool(self.is_cubemap)
        flags |= ArrayFlag.GATHER * bool(getattr(self, "is_texture_gather", False))
        layers = _FACES * (self.num_layers or 1) if self.is_cubemap else self.num_layers
        return Texels(self.format, int(self.num_channels), self.shape, layers, ArrayFlag(flags))


@dataclass
class OpaqueArrayOptions(_ArrayOptions):
    """`shape` is (width,), (width, height) or (width, height, depth): the reverse of NumPy's order.

    `format` is an `ArrayFormatType`, its name or a NumPy dtype, and an element has 1, 2 or 4 channels.
    A surface needs `is_surface_load_store`. With `num_layers`, the array has that many images of `shape`.
    With `is_cubemap`, each is six square faces. `is_texture_gather` declares a 2D array for `tex2Dgather`.
    """

    shape: tuple[int, ...]
    format: Any
    num_channels: int
    is_surface_load_store: bool = False
    num_layers: int = field(default=0, kw_only=True)
    is_cubemap: bool = field(default=False, kw_only=True)
    is_texture_gather: bool = field(default=False, kw_only=True)


@dataclass
class MipmappedArrayOptions(_ArrayOptions):
    """As `OpaqueArrayOptions`, for level 0. Each of the other levels halves the shape of the one before."""

    shape: tuple[int, ...]
    format: Any
    num_channels: int
    num_levels: int
    is_surface_load_store: bool = False
    num_layers: int = field(default=0, kw_only=True)
    is_cubemap: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.num_levels = read_count("num_levels", self.num_levels)


@dataclass
class TextureObjectOptions(Options):
    """How a texture is sampled. Each enum may be given as its string.

    `address_mode` is one mode, or one for each axis. `read_mode="normalized_float"` maps 8- and 16-bit
    integers to [0, 1] or [-1, 1]. Only level 0 of a mipmap is read until `max_mipmap_level_clamp` is raised.
    `border_color` has four numbers, and None is zero.
    """

    address_mode: AddressModeType | str | tuple[AddressModeType | str, ...] = AddressModeType.CLAMP
    filter_mode: FilterModeType | str = FilterModeType.POINT
    read_mode: ReadModeType | str = ReadModeType.ELEMENT_TYPE
    normalized_coords: bool = False
    srgb: bool = False
    disable_trilinear_optimization: bool = False
    seamless_cubemap: bool = False
    max_anisotropy: int = 0
    mipmap_filter_mode: FilterModeType | str = FilterModeType.POINT
    mipmap_level_bias: float = 0.0
    min_mipmap_level_clamp: float = 0.0
    max_mipmap_level_clamp: float = 0.0
    border_color: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        self.filter_mode = _read_word("filter_mode", self.filter_mode, FilterModeType)
        self.read_mode = _read_word("read_mode", self.read_mode, ReadModeType)
        self.mipmap_filter_mode = _read_word("mipmap_filter_mode", self.mipmap_filter_mode, FilterModeType)

    def _sampler(self) -> Sampler:
        own = replace(self)  # Its fields may have been assigned since they were checked.
        border = (0.0,) * 4 if own.border_color is None else tuple(map(float, own.border_color))
        if len(border) != 4:
            raise invalid(f"border_color must have 4 elements, got {len(border)}")
        flags = {
            SamplerFlag.READ_AS_INTEGER: own.read_mode == ReadModeType.ELEMENT_TYPE,
            SamplerFlag.NORMALIZED_COORDINATES: own.normalized_coords,
            SamplerFlag.SRGB: own.srgb,
            SamplerFlag.EXACT_TRILINEAR: own.disable_trilinear_optimization,
            SamplerFlag.SEAMLESS_CUBEMAP: own.seamless_cubemap,
        }
        return Sampler(
            _read_address_modes(own.address_mode),
            own.filter_mode == FilterModeType.LINEAR,
            SamplerFlag(sum(flag for flag, is_set in flags.items() if is_set)),
            min(read_count("max_anisotropy", own.max_anisotropy, 0), 16),
            own.mipmap_filter_mode == FilterModeType.LINEAR,
            float(own.mipmap_level_bias),
            float(own.min_mipmap_level_clamp),
            float(own.max_mipmap_level_clamp),
            border,
        )


def _read_address_modes(given: Any) -> list[AddressModeType]:
    """The last mode holds for the axes that have none."""
    if not isinstance(given, Iterable):
        raise TypeError(f"address_mode must be an AddressModeType or a tuple of them, not {given!r}")
    words = [given] if isinstance(given, str) else list(given)
    if not 1 <= len(words) <= 3:
        raise invalid(f"an address_mode tuple must have 1-3 entries, got {len(words)}")
    return [_read_word("address_mode", word, AddressModeType) for word in (words + words[-1:] * 2)[:3]]
