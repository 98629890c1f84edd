"""Runs the cases of record.py through cuore's own objects."""

import functools
import io
import json
import lzma
from pathlib import Path

import numpy as np

import cuore
from cuore.texture import ResourceDescriptor

from .kernel import CUBE, GATHER, LAYERED, SURFACE, ptx


@functools.cache
def load():
    """The recording's index, and its arrays by name."""
    packed = lzma.decompress(Path(__file__).with_name("recorded.npz.xz").read_bytes())
    with np.load(io.BytesIO(packed)) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("index").tobytes()), arrays


@functools.cache
def _kernel(text, operands):
    return cuore.ObjectCode.from_ptx(ptx(text, operands).encode()).get_kernel("k")


def make_resource(device, kind, fmt, channels, extent, flags=0, levels=1, data=(), pitch=0, skew=0):
    """`extent` and `flags` are the driver's."""
    stream, element = device.default_stream, {"format": fmt, "num_channels": channels}
    width, height, depth = extent
    if kind in ("linear", "pitch2d"):
        whole = device.allocate(1 << 16)
        buffer = cuore.Buffer.from_handle(whole.handle + skew, 1 << 40, owner=whole)
        for content in data:
            cuore.Buffer.from_handle(whole.handle, content.nbytes, owner=whole).copy_from(
                content, stream=stream
            )
        if kind == "pitch2d":
            return ResourceDescriptor.from_pitch2d(
                buffer, **element, width=width, height=height, pitch_bytes=pitch
            )
        size = width * channels * np.dtype(fmt).itemsize
        return ResourceDescriptor.from_linear(buffer, **element, size_bytes=size)
    rank = 3 if depth and not flags & (LAYERED | CUBE) else 2 if height else 1
    options = element | {"shape": tuple(extent[:rank]), "is_surface_load_store": bool(flags & SURFACE)}
    options |= {
        "is_cubemap": bool(flags & CUBE),
        "num_layers": bool(flags & LAYERED) * depth // (6 if flags & CUBE else 1),
    }
    if kind == "array":
        array = device.create_opaque_array(options | {"is_texture_gather": bool(flags & GATHER)})
        for content in data:
            array.copy_from(content, stream=stream)
        return ResourceDescriptor.from_opaque_array(array)
    mipmap = device.create_mipmapped_array(options | {"num_levels": levels})
    for level, content in enumerate(data):
        mipmap.get_level(level).copy_from(content, stream=stream)
    return ResourceDescriptor.from_mipmapped_array(mipmap)


def make_texture(device, resource, sampler):
    filters, get = ("point", "linear"), sampler.get
    options = {
        "address_mode": get("address", "clamp"),
        "filter_mode": filters[get("linear", 0)],
        "read_mode": "normalized_float" if get("unit") else "element_type",
        "normalized_coords": get("normalized"),
        "srgb": get("srgb"),
        "disable_trilinear_optimization": get("exact", 1),
        "seamless_cubemap": get("seamless"),
        "max_anisotropy": get("aniso", 0),
        "mipmap_filter_mode": filters[get("mip_linear", 0)],
        "mipmap_level_bias": get("bias", 0),
        "min_mipmap_level_clamp": get("low", 0),
        "max_mipmap_level_clamp": get("high", 0),
        "border_color": get("border"),
    }
    return device.create_texture_object(resource=resource, options=options)


def run(device, case, arrays):
    """Each thread's four words and, for a surface, its contents afterwards."""
    data, operands = [arrays[name] for name in case["data"]], arrays[case["operands"]]
    first, stream = data[0], device.default_stream
    described = case["kind"], first.dtype.name, first.shape[-1], case["extent"], case["flags"]
    resource = make_resource(device, *described, len(data), data, first[0, 0].nbytes)
    if case["surface"]:
        handle = device.create_surface_object(resource=resource)
    else:
        handle = make_texture(device, resource, case["sampler"])
    count, width = operands.shape
    results, config = np.zeros((count, 4), np.uint32), cuore.LaunchConfig(grid=-(-count // 128), block=128)
    cuore.launch(stream, config, _kernel(case["text"], width), handle, operands, results, count)
    return results, resource.source.copy_to(np.empty_like(first), stream=stream) if case["surface"] else None
