"""Runs a case on a GPU through cuda.bindings alone, and notes it in `cases` and `arrays`."""

import functools

import numpy as np
from cuda.bindings import driver as cu

from .kernel import CUBE, LAYERED, ptx

FORMATS = {
    "uint8": 1,
    "uint16": 2,
    "uint32": 3,
    "int8": 8,
    "int16": 9,
    "int32": 10,
    "float16": 16,
    "float32": 32,
}
MODES = {"wrap": 0, "clamp": 1, "mirror": 2, "border": 3}
cases, arrays, kernels = [], {}, {}


class RefusedError(Exception):
    pass


def call(f, *a):
    status, *rest = f(*a)
    if status:
        raise RefusedError(int(status))
    return rest[0] if rest else None


def descriptor(fmt, channels, extent, flags):
    d = cu.CUDA_ARRAY3D_DESCRIPTOR()
    d.Width, d.Height, d.Depth = extent
    d.Format, d.NumChannels, d.Flags = cu.CUarray_format(FORMATS[fmt]), channels, flags
    return d


def copy(array, data, out=False):
    p = cu.CUDA_MEMCPY3D()
    types = cu.CUmemorytype
    p.Depth, p.Height, p.WidthInBytes = data.shape[0], data.shape[1], data[0, 0].nbytes
    if out:
        p.srcMemoryType, p.srcArray, p.dstMemoryType, p.dstHost, p.dstPitch, p.dstHeight = (
            types.CU_MEMORYTYPE_ARRAY,
            array,
            types.CU_MEMORYTYPE_HOST,
            data.ctypes.data,
            p.WidthInBytes,
            p.Height,
        )
    else:
        p.dstMemoryType, p.dstArray, p.srcMemoryType, p.srcHost, p.srcPitch, p.srcHeight = (
            types.CU_MEMORYTYPE_ARRAY,
            array,
            types.CU_MEMORYTYPE_HOST,
            data.ctypes.data,
            p.WidthInBytes,
            p.Height,
        )
    call(cu.cuMemcpy3D, p)


def resource(kind, fmt, channels, extent, flags=0, levels=1, data=None, pitch=0, skew=0):
    r = cu.CUDA_RESOURCE_DESC()
    types = cu.CUresourcetype
    array = None
    if kind == "array":
        array = call(cu.cuArray3DCreate, descriptor(fmt, channels, extent, flags))
        if data:
            copy(array, data[0])
        r.resType, r.res.array.hArray = types.CU_RESOURCE_TYPE_ARRAY, array
    elif kind == "mipmap":
        m = call(cu.cuMipmappedArrayCreate, descriptor(fmt, channels, extent, flags), levels)
        for k, level in enumerate(data or ()):
            copy(call(cu.cuMipmappedArrayGetLevel, m, k), level)
        r.resType, r.res.mipmap.hMipmappedArray = types.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, m
        array = m
    else:
        p = int(call(cu.cuMemAlloc, 1 << 16)) + skew
        if data:
            call(cu.cuMemcpyHtoD, p, data[0].ctypes.data, data[0].nbytes)
        r.resType = types.CU_RESOURCE_TYPE_LINEAR if kind == "linear" else types.CU_RESOURCE_TYPE_PITCH2D
        s = r.res.linear if kind == "linear" else r.res.pitch2D
        s.devPtr, s.format, s.numChannels = p, cu.CUarray_format(FORMATS[fmt]), channels
        if kind == "linear":
            s.sizeInBytes = extent[0] * channels * np.dtype(fmt).itemsize
        else:
            s.width, s.height, s.pitchInBytes = extent[0], extent[1], pitch
    return r, array


def texture(
    r,
    address="clamp",
    linear=0,
    unit=0,
    normalized=0,
    srgb=0,
    exact=1,
    seamless=0,
    aniso=0,
    mip_linear=0,
    bias=0.0,
    low=0.0,
    high=0.0,
    border=(0, 0, 0, 0),
):
    t = cu.CUDA_TEXTURE_DESC()
    t.addressMode = [
        cu.CUaddress_mode(MODES[m]) for m in ([address] * 3 if isinstance(address, str) else address)
    ]
    t.filterMode, t.mipmapFilterMode = cu.CUfilter_mode(linear), cu.CUfilter_mode(mip_linear)
    t.flags = (0 if unit else 1) | normalized * 2 | srgb * 16 | exact * 32 | seamless * 64
    t.maxAnisotropy, t.mipmapLevelBias, t.minMipmapLevelClamp, t.maxMipmapLevelClamp = aniso, bias, low, high
    t.borderColor = [float(b) for b in border]
    return call(cu.cuTexObjectCreate, r, t, None)


@functools.cache
def _buffers():
    return call(cu.cuMemAlloc, 1 << 22), call(cu.cuMemAlloc, 1 << 22)


def keep(a):
    for key, old in arrays.items():
        if old is a:
            return key
    arrays[key := f"a{len(arrays)}"] = a
    return key


def rows(*columns):
    columns = np.broadcast_arrays(*map(np.asarray, columns))
    return np.stack(
        [c.astype("f4").view("u4") if c.dtype.kind == "f" else c.astype("i8").astype("u4") for c in columns],
        1,
    )


def run(group, text, data, operands, kind="array", dims=2, flags=0, extent=None, surface=False, **sampler):
    """`data` has, for each level, an array of shape (depth, height, width, channels)."""
    data = data if isinstance(data, list) else [data]
    d, h, w, channels = data[0].shape
    extent = extent or (w, h if dims > 1 else 0, d if dims > 2 or flags & (LAYERED | CUBE) else 0)
    case = {
        "group": group,
        "text": text,
        "kind": kind,
        "extent": extent,
        "flags": flags,
        "surface": surface,
        "sampler": sampler,
        "data": [keep(x) for x in data],
        "operands": keep(operands),
    }
    cases.append(case)
    source = ptx(text, operands.shape[1])
    try:
        if source not in kernels:
            kernels[source] = call(
                cu.cuModuleGetFunction, call(cu.cuModuleLoadData, source.encode() + b"\0"), b"k"
            )
        r, array = resource(
            kind, data[0].dtype.name, channels, extent, flags, len(data), data, data[0][0, 0].nbytes
        )
        t = call(cu.cuSurfObjectCreate, r) if surface else texture(r, **sampler)
        n, (inputs, outputs) = len(operands), _buffers()
        out = np.zeros((n, 4), "u4")
        call(cu.cuMemcpyHtoD, inputs, operands.ctypes.data, operands.nbytes)
        values = np.array([int(t), int(inputs), int(outputs), n], "u8")
        pointers = values.ctypes.data + 8 * np.arange(4, dtype="u8")
        call(cu.cuLaunchKernel, kernels[source], -(-n // 128), 1, 1, 128, 1, 1, 0, 0, pointers.ctypes.data, 0)
        call(cu.cuMemcpyDtoH, out.ctypes.data, outputs, out.nbytes)
        case["result"] = keep(out)
        if surface:
            after = np.zeros_like(data[0])
            copy(array, after, True)
            case["after"] = keep(after)
    except RefusedError as e:
        case["status"] = e.args[0]
