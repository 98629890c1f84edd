"""Texture and surface objects, and tensor maps."""

from typing import Any

from cuore import _native
from cuore.backends.cpu import tensor_map
from cuore.backends.tensor_map import Im2col, TensorMap
from cuore.capi import cdata, state
from cuore.capi.calls.arrays import driver_format, runtime_format
from cuore.capi.calls.copies import check_side
from cuore.capi.handlers import api
from cuore.runtime.textures.arrays import MipmappedArray, OpaqueArray
from cuore.runtime.textures.objects import ResourceDescriptor, SurfaceObject, TextureObject
from cuore.status import Status

_ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")
_FILTERS = ("point", "linear")
_READ_AS_INTEGER, _NORMALIZED, _SRGB, _EXACT_TRILINEAR, _SEAMLESS = 1, 2, 0x10, 0x20, 0x40  # CU_TRSF_*
_INVALID_FILTER, _INVALID_NORMALIZATION = 26, 27


def _resource(address: int, *, is_runtime: bool) -> ResourceDescriptor:
    given = cdata.struct("cudaResourceDesc" if is_runtime else "CUDA_RESOURCE_DESC", address)
    kind = cdata.name_of("CUresourcetype_enum", "CU_RESOURCE_TYPE_", given.resType)
    first = cdata.word(address + type(given).res.offset)  # Each kind begins with its handle or its address.
    if kind == "array":
        return ResourceDescriptor.from_opaque_array(state.find(first, OpaqueArray))
    if kind == "mipmapped_array":
        return ResourceDescriptor.from_mipmapped_array(state.find(first, MipmappedArray))
    part = given.res.linear if kind == "linear" else given.res.pitch2D
    element = runtime_format(part.desc) if is_runtime else driver_format(part.format, part.numChannels)
    size = part.sizeInBytes if kind == "linear" else part.pitchInBytes * part.height
    check_side(first, 1, is_device=True)
    memory = _native.borrow_memory(first, size, None, None, None, None)
    if kind == "linear":
        return ResourceDescriptor.from_linear(memory, **element)
    return ResourceDescriptor.from_pitch2d(
        memory, width=part.width, height=part.height, pitch_bytes=part.pitchInBytes, **element
    )


def _choose(words: tuple[str, ...], number: int) -> str:
    if not 0 <= number < len(words):
        raise Status.INVALID_VALUE.error(f"{number} is none of {', '.join(words)}")
    return words[number]


def _create_texture(out: int, resource: ResourceDescriptor, given: Any, flags: int, view: int) -> None:
    if view:
        raise Status.NOT_SUPPORTED.error("a texture with a resource view is not supported on the CPU device")
    options = {
        "address_mode": tuple(_choose(_ADDRESS_MODES, each) for each in given.addressMode),
        "filter_mode": _choose(_FILTERS, given.filterMode),
        "read_mode": "element_type" if flags & _READ_AS_INTEGER else "normalized_float",
        "normalized_coords": bool(flags & _NORMALIZED),
        "srgb": bool(flags & _SRGB),
        "disable_trilinear_optimization": bool(flags & _EXACT_TRILINEAR),
        "seamless_cubemap": bool(flags & _SEAMLESS),
        "max_anisotropy": given.maxAnisotropy,
        "mipmap_filter_mode": _choose(_FILTERS, given.mipmapFilterMode),
        "mipmap_level_bias": given.mipmapLevelBias,
        "min_mipmap_level_clamp": given.minMipmapLevelClamp,
        "max_mipmap_level_clamp": given.maxMipmapLevelClamp,
        "border_color": tuple(given.borderColor),
    }
    context = state.current()
    texture = context.device.create_texture_object(resource=resource, options=options)
    cdata.put_word(out, state.keep(texture, texture.handle, context))


@api("cudaCreateTextureObject")
def create_texture(out: int, resource_at: int, description: int, view: int) -> None:
    resource, given = _resource(resource_at, is_runtime=True), cdata.struct("cudaTextureDesc", description)
    channel = str(resource.format or getattr(resource.source, "format", None))
    if given.readMode and not channel.endswith(("int8", "int16")) and channel != "float16":
        raise state.failure(
            _INVALID_NORMALIZATION, "only integers of 8 and 16 bits are read as normalised floats"
        )
    if given.filterMode and not given.readMode and "int" in channel and resource.kind != "linear":
        raise state.failure(_INVALID_FILTER, "only a texture that gives floats is filtered")
    flags = {
        _READ_AS_INTEGER: not given.readMode,
        _NORMALIZED: given.normalizedCoords,
        _SRGB: given.sRGB,
        _EXACT_TRILINEAR: given.disableTrilinearOptimization,
        _SEAMLESS: given.seamlessCubemap,
    }
    _create_texture(out, resource, given, sum(flag for flag, is_set in flags.items() if is_set), view)


@api("cuTexObjectCreate")
def create_texture_by_driver(out: int, resource: int, description: int, view: int) -> None:
    given = cdata.struct("CUDA_TEXTURE_DESC", description)
    _create_texture(out, _resource(resource, is_runtime=False), given, given.flags, view)


@api("cudaCreateSurfaceObject cuSurfObjectCreate")
def create_surface(out: int, resource: int) -> None:
    """For an array, the two descriptions are alike."""
    context = state.current()
    surface = context.device.create_surface_object(resource=_resource(resource, is_runtime=True))
    cdata.put_word(out, state.keep(surface, surface.handle, context))


@api("cudaDestroyTextureObject cuTexObjectDestroy")
def destroy_texture(handle: int) -> None:
    if handle:
        state.drop(handle, TextureObject, Status.INVALID_VALUE).close()


@api("cudaDestroySurfaceObject cuSurfObjectDestroy")
def destroy_surface(handle: int) -> None:
    if handle:
        state.drop(handle, SurfaceObject, Status.INVALID_VALUE).close()


def _encode(out: int, tensor: tuple[int, ...], box: Any, rest: tuple[int, ...]) -> None:
    data_type, rank, address, sizes, strides = tensor
    steps, *options = rest
    if out % 64:
        raise Status.INVALID_VALUE.error("a CUtensorMap is aligned to 64 bytes")
    described = TensorMap(
        data_type,
        address,
        tuple(cdata.words(sizes, rank)),
        tuple(cdata.words(strides, rank - 1)),
        box,
        tuple(cdata.array("unsigned int", steps, rank)),
        *options,
    )
    device = state.current().device
    cdata.put_bytes(out, device._hardware.encode_tensor_map(device.context._native, described))


def _rank(rank: int, least: int) -> int:
    if not least <= rank <= 5:
        raise Status.INVALID_VALUE.error(f"the rank must be from {least} to 5, not {rank}")
    return rank


@api("cuTensorMapEncodeTiled")
def encode_tiled(out: int, *words: int) -> None:
    _encode(out, words[:5], tuple(cdata.array("unsigned int", words[5], _rank(words[1], 1))), words[6:])


@api("cuTensorMapEncodeIm2col")
def encode_im2col(out: int, *words: int) -> None:
    lower, upper = (tuple(cdata.array("int", each, _rank(words[1], 3) - 2)) for each in words[5:7])
    _encode(out, words[:5], Im2col(lower, upper, *words[7:9]), words[9:])


@api("cuTensorMapReplaceAddress")
def replace_address(out: int, address: int) -> None:
    cdata.put_bytes(out, tensor_map.replace_address(bytes(cdata.array("char", out, 128)), address))
