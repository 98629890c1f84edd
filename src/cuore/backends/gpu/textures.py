"""A GPU's opaque arrays, textures and surfaces."""

import sys
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from cuda.bindings import driver

from cuore import _native
from cuore.backends.gpu.calls import check, entered
from cuore.backends.textures import ADDRESS_CODES, FORMAT_CODES, Level, Resource, Sampler, Storage, Texels


class GpuTextures:
    def __init__(self, context: _native.Context) -> None:
        self._context = context

    def create_array(self, texels: Texels, levels: int | None) -> Storage:
        wanted, action = driver.CUDA_ARRAY3D_DESCRIPTOR(), "creating an array"
        wanted.Width, wanted.Height, depth, *_ = *texels.shape, 0, 0
        wanted.Depth, wanted.Flags = texels.layers or depth, int(texels.flags)
        _set_format(wanted, texels, "Format", "NumChannels")
        images = [texels.level(level) for level in range(levels or 1)]
        with entered(self._context):
            if levels is None:
                handle, destroy = check(driver.cuArray3DCreate(wanted), action), driver.cuArrayDestroy
            else:
                handle = check(driver.cuMipmappedArrayCreate(wanted, levels), action)
                destroy = driver.cuMipmappedArrayDestroy
            size = sum(prod(image.box) for image in images)
            memory = _native.borrow_memory(
                int(handle), size, None, None, None, lambda _: self._destroy(destroy, handle)
            )
            found, offset = [], 0
            for level, image in enumerate(images):
                array = check(driver.cuMipmappedArrayGetLevel(handle, level), action) if levels else handle
                found.append(Level(int(array), int(array), offset, image.box[0]))
                offset += prod(image.box)
        return Storage(int(handle), memory, found)

    def create_object(self, resource: Resource, sampler: Sampler | None) -> tuple[int, Callable[[], None]]:
        described = _describe_resource(resource)
        with entered(self._context):
            if sampler is None:
                handle = check(driver.cuSurfObjectCreate(described), "creating a surface")
                return int(handle), partial(self._destroy, driver.cuSurfObjectDestroy, handle)
            handle = check(
                driver.cuTexObjectCreate(described, _describe_sampler(sampler), None), "creating a texture"
            )
        return int(handle), partial(self._destroy, driver.cuTexObjectDestroy, handle)

    def _destroy(self, destroy: Callable[[Any], object], handle: object) -> None:
        """It can fail only after a fault, which the next wait reports."""
        if not sys.is_finalizing() and self._context.is_own and self._context.is_open:
            with entered(self._context):
                destroy(handle)


def _set_format(target: Any, texels: Texels, format_field: str, channels_field: str) -> None:
    setattr(target, format_field, driver.CUarray_format(FORMAT_CODES[texels.format]))
    setattr(target, channels_field, texels.channels)


def _describe_resource(resource: Resource) -> Any:
    described, texels = driver.CUDA_RESOURCE_DESC(), resource.texels
    described.resType = getattr(driver.CUresourcetype, f"CU_RESOURCE_TYPE_{resource.kind.upper()}")
    if resource.kind == "array":
        described.res.array.hArray = driver.CUarray(resource.handle)
    elif resource.kind == "mipmapped_array":
        described.res.mipmap.hMipmappedArray = driver.CUmipmappedArray(resource.handle)
    elif resource.kind == "linear":
        linear = described.res.linear
        linear.devPtr, linear.sizeInBytes = resource.address, texels.box[0]
        _set_format(linear, texels, "format", "numChannels")
    else:
        pitched = described.res.pitch2D
        pitched.devPtr, pitched.pitchInBytes = resource.address, resource.levels[0].pitch
        pitched.width, pitched.height = texels.shape
        _set_format(pitched, texels, "format", "numChannels")
    return described


def _describe_sampler(sampler: Sampler) -> Any:
    described = driver.CUDA_TEXTURE_DESC()
    described.addressMode = [driver.CUaddress_mode(ADDRESS_CODES[mode]) for mode in sampler.address_modes]
    described.filterMode = driver.CUfilter_mode(int(sampler.is_linear))
    described.mipmapFilterMode = driver.CUfilter_mode(int(sampler.is_linear_between_levels))
    described.flags, described.maxAnisotropy = int(sampler.flags), sampler.max_anisotropy
    described.mipmapLevelBias = sampler.level_bias
    described.minMipmapLevelClamp, described.maxMipmapLevelClamp = sampler.min_level, sampler.max_level
    described.borderColor = list(sampler.border_color)
    return described
