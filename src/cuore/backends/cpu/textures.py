"""The CPU device's opaque arrays, which are pitched memory, and its textures and surfaces.

A texture's or a surface's handle is the address of its descriptor: see native/cpu/sampling/abi.h.
"""

import ctypes
from collections.abc import Callable, Sequence

from cuore import _native
from cuore.backends.cpu.attributes import ATTRIBUTES
from cuore.backends.textures import (
    ADDRESS_CODES,
    FORMAT_CODES,
    ArrayFlag,
    Level,
    Resource,
    Sampler,
    SamplerFlag,
    Storage,
    Texels,
)
from cuore.simt import sampling_abi as abi
from cuore.simt.sampling_abi import Trait
from cuore.status import Status
from cuore.typing import AddressModeType

_ROW_ALIGNMENT = 16  # A surface's widest access.
_ADDRESS_ALIGNMENT = 256  # What this device's allocations have. A GPU's have its `texture_alignment`.
_MOST_TEXELS = 1 << 30  # The sampler's indices have 32 bits.
_invalid = Status.INVALID_VALUE.error


class CpuTextures:
    def __init__(self, context: _native.Context) -> None:
        self._context = context

    def create_array(self, texels: Texels, levels: int | None) -> Storage:
        _check_array(texels, is_mipmapped=levels is not None)
        places, size = [], 0
        for level in range(levels or 1):
            row, rows, slices = texels.level(level).box
            places.append((size, pitch := row + -row % _ROW_ALIGNMENT))
            size += pitch * rows * slices
        _check_count(size // texels.element_bytes)
        memory = self._context.allocate(size)
        images = [Level(memory.handle + offset, 0, offset, pitch) for offset, pitch in places]
        return Storage(memory.handle + (levels is not None), memory, images)

    def create_object(self, resource: Resource, sampler: Sampler | None) -> tuple[int, Callable[[], None]]:
        if resource.kind in ("linear", "pitch2d"):
            _check_memory(resource)
        fields = dict.fromkeys(abi.DESCRIPTOR, 0) | _describe_image(resource)
        if sampler:
            fields |= _describe_sampler(resource, sampler)
        fields |= _numbered("answers", _answers(resource, sampler))
        descriptor = self._context.allocate(abi.DESCRIPTOR.size)
        ctypes.memmove(descriptor.handle, abi.DESCRIPTOR.pack(*fields.values()), descriptor.size)

        def destroy() -> None:
            ctypes.c_uint64.from_address(descriptor.handle).value = 0  # the tag
            descriptor.close()

        return descriptor.handle, destroy


def _check_array(texels: Texels, *, is_mipmapped: bool) -> None:
    """Holds an array to the limits of its kind, which are an H100's."""
    flags, shape, axes = texels.flags, texels.shape, ("width", "height", "depth")
    if ArrayFlag.GATHER in flags and (len(shape) != 2 or texels.layers):
        raise _invalid("only a plain 2D array can be declared for texture gathers")
    kind = "cubemap" if ArrayFlag.CUBEMAP in flags else f"{len(shape)}d"
    extents = dict(zip(axes, shape[:1] if ArrayFlag.CUBEMAP in flags else shape, strict=False))
    if ArrayFlag.LAYERED in flags:
        kind, extents["layers"] = f"{kind}_layered", texels.layers
    variant = "_gather" * (ArrayFlag.GATHER in flags) or "_mipmapped" * (
        is_mipmapped and kind in ("1d", "2d")
    )

    def excess(prefix: str, suffix: str = "") -> str | None:
        limits = {axis: f"maximum_{prefix}_{axis}{suffix}" for axis in extents}
        return next((name for axis, name in limits.items() if extents[axis] > ATTRIBUTES[name]), None)

    broken = excess(f"texture{kind}{variant}")
    if kind == "3d" and not excess("texture3d", "_alternate"):
        broken = None
    if ArrayFlag.SURFACE in flags:
        broken = broken or excess(f"surface{kind}")
    if broken:
        layers = f" in {texels.layers} layers" * bool(texels.layers)
        raise _invalid(f"an array of {shape}{layers} exceeds the device's {broken} of {ATTRIBUTES[broken]}")


def _check_memory(resource: Resource) -> None:
    if resource.address % _ADDRESS_ALIGNMENT:
        raise _invalid(
            f"a texture's memory must be aligned as an allocation is; it is at {resource.address:#x}"
        )
    shape, pitch = resource.texels.shape, resource.levels[0].pitch
    if resource.kind == "linear":  # For narrow elements the driver allows more than its attribute says.
        if shape[0] > _MOST_TEXELS:
            raise _invalid(f"a texture of linear memory has at most 2**30 elements, not {shape[0]}")
        return
    if pitch % (alignment := ATTRIBUTES["texture_pitch_alignment"]):
        raise _invalid(f"a texture's pitch must be a multiple of {alignment} bytes, not {pitch}")
    for name, extent in zip(("width", "height", "pitch"), (*shape, pitch), strict=True):
        if extent > (limit := ATTRIBUTES[f"maximum_texture2d_linear_{name}"]):
            raise _invalid(f"{extent} exceeds the device's maximum_texture2d_linear_{name} of {limit}")
    _check_count(resource.size // resource.texels.element_bytes)


def _check_count(texels: int) -> None:
    if texels > _MOST_TEXELS:
        raise Status.OUT_OF_MEMORY.error(
            f"the CPU device holds at most 2**30 elements in one image, not {texels}"
        )


def _describe_image(resource: Resource) -> dict[str, int]:
    texels, first = resource.texels, resource.levels[0]
    width, height, depth, *_ = *texels.shape, 1, 1
    size = texels.element_bytes
    return {
        "tag": abi.SURFACE_TAG,
        "texels": resource.address + first.offset,
        "reach": resource.size - first.offset,
        "dimensions": len(texels.shape),
        "width": width,
        "height": height,
        "depth": depth,
        "layers": texels.layers or 1,
        "row_bytes": texels.box[0] % 2**32,
        "pitch_bytes": first.pitch % 2**32,
        "slices": texels.box[2],
        "format": FORMAT_CODES[texels.format],
        "channels": texels.channels,
        "texel_bytes": size,
        "levels": len(resource.levels),
        **_numbered("level_start", [(level.offset - first.offset) // size for level in resource.levels]),
        **_numbered("level_pitch", [level.pitch // size for level in resource.levels]),
    }


def _describe_sampler(resource: Resource, sampler: Sampler) -> dict[str, int]:
    flags, name = sampler.flags, resource.texels.format
    is_buffer, is_mipmapped = resource.kind == "linear", resource.kind == "mipmapped_array"
    is_unit = SamplerFlag.READ_AS_INTEGER not in flags and name.endswith(("int8", "int16"))
    is_normalized = SamplerFlag.NORMALIZED_COORDINATES in flags or is_mipmapped
    is_cube = ArrayFlag.CUBEMAP in resource.texels.flags
    if SamplerFlag.SEAMLESS_CUBEMAP in flags and not is_cube:
        raise _invalid("seamless_cubemap needs a cubemap")
    traits = {
        Trait.NORMALIZED: is_normalized,
        Trait.LINEAR: sampler.is_linear,
        Trait.LINEAR_LEVELS: sampler.is_linear_between_levels,
        Trait.UNIT_RANGE: is_unit,
        Trait.SRGB: SamplerFlag.SRGB in flags and is_unit and name == "uint8",
        Trait.SEAMLESS: SamplerFlag.SEAMLESS_CUBEMAP in flags,
        Trait.LAYERED: ArrayFlag.LAYERED in resource.texels.flags,
        Trait.MIPMAPPED: is_mipmapped,
        Trait.BUFFER: is_buffer,
        Trait.CUBE: is_cube,
    }
    modes = [AddressModeType.CLAMP] * 3 if is_buffer or traits[Trait.SEAMLESS] else sampler.address_modes
    if not is_normalized:
        modes = [mode if mode == AddressModeType.BORDER else AddressModeType.CLAMP for mode in modes]
    return {
        "tag": abi.TEXTURE_TAG,
        "sample": _native.find_sampler(),
        "traits": sum(trait for trait, holds in traits.items() if holds),
        "anisotropy": sampler.max_anisotropy,
        "level_bias": _bits(sampler.level_bias),
        "min_level": _bits(sampler.min_level),
        "max_level": _bits(sampler.max_level),
        **{f"address_mode.{axis}": ADDRESS_CODES[mode] for axis, mode in zip("xyz", modes, strict=True)},
        **_numbered("border", _border(sampler.border_color, resource.texels, traits)),
    }


def _border(color: Sequence[float], texels: Texels, traits: dict[Trait, bool]) -> list[int]:
    """The colour as the channels of a texel, each widened to 32 bits."""
    if not any(map(_bits, color)):
        return []
    import numpy as np

    name, channels = str(texels.format), np.array(list(map(_bits, color)), np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        if name == "float16":  # Rounded towards zero.
            near = channels.astype(name)
            channels = np.where(
                abs(near) > abs(channels), np.nextafter(near, near.dtype.type(0)), near
            ).astype("f4")
        elif traits[Trait.UNIT_RANGE]:
            unit = np.nan_to_num(channels).clip(-name.startswith("int"), 1)
            if traits[Trait.SRGB]:
                colors = unit[: max(texels.channels - 1, 1)]
                colors[:] = np.where(colors > 0.0031308, 1.055 * colors ** (1 / 2.4) - 0.055, 12.92 * colors)
            steps = abs(unit) * np.float32(np.iinfo(name).max)
            channels = np.copysign(np.ceil(steps - 0.5), unit).astype(np.int32)
        elif name != "float32":
            channels = channels.view(np.uint32).astype(name).astype(np.int32)
    return list(map(int, channels.view(np.uint32)))


def _answers(resource: Resource, sampler: Sampler | None) -> list[int]:
    """Layers count as the next dimension, and what is missing is 0. A texture counts whole cubemaps."""
    texels = resource.texels
    layers = texels.layers
    if sampler and ArrayFlag.CUBEMAP in texels.flags:
        layers = layers // 6 * (ArrayFlag.LAYERED in texels.flags)
    if sampler and len(texels.shape) == 1 and resource.kind != "linear":
        layers = layers or 1
    return [*texels.shape, layers, 0][:3]


def _numbered(name: str, values: Sequence[int]) -> dict[str, int]:
    return {f"{name}.{index}": value for index, value in enumerate(values)}


def _bits(number: float) -> int:
    return ctypes.c_uint32.from_buffer(ctypes.c_float(number)).value
