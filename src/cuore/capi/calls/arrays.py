"""Opaque arrays, and the copies that may have one on either side."""

from typing import Any, NamedTuple

from cuore import _native
from cuore.capi import cdata, state
from cuore.capi.calls import copies
from cuore.capi.calls.copies import INFERRED, Rows
from cuore.capi.calls.streams import working_stream
from cuore.capi.handlers import api
from cuore.runtime.textures.arrays import MipmappedArray, OpaqueArray, Side, copy_box
from cuore.status import Status

_LAYERED, _SURFACE, _CUBEMAP, _GATHER = 1, 2, 4, 8
_INVALID_CHANNELS = 20
_CHANNEL_KINDS = ("int", "uint", "float")  # cudaChannelFormatKind
# CUarray_format
_FORMATS = {
    1: "uint8",
    2: "uint16",
    3: "uint32",
    8: "int8",
    9: "int16",
    10: "int32",
    16: "float16",
    32: "float32",
}
_ARRAY = 3  # CUmemorytype
_Box = tuple[int, int, int]


def runtime_format(channels: Any) -> dict[str, Any]:
    """From a cudaChannelFormatDesc."""
    if channels.f >= len(_CHANNEL_KINDS) + 1:
        raise Status.NOT_SUPPORTED.error(
            "normalised, packed and compressed formats are not on the CPU device"
        )
    bits = [channels.x, channels.y, channels.z, channels.w]
    count, name = 4 - bits.count(0), f"{(*_CHANNEL_KINDS, '')[channels.f]}{channels.x}"
    if bits[:count] != [channels.x] * count or count not in (1, 2, 4) or name not in _FORMATS.values():
        raise state.failure(_INVALID_CHANNELS, "an element has 1, 2 or 4 channels of one size")
    return {"format": name, "num_channels": count}


def driver_format(number: int, channels: int) -> dict[str, Any]:
    if number not in _FORMATS:
        raise Status.NOT_SUPPORTED.error(
            "normalised, packed and compressed formats are not on the CPU device"
        )
    return {"format": _FORMATS[number], "num_channels": channels}


def _create(out: int, element: dict[str, Any], extent: _Box, flags: int, levels: int | None = None) -> None:
    width, height, depth = extent
    if flags > 15:
        raise Status.NOT_SUPPORTED.error("sparse and deferred arrays are not supported on the CPU device")
    faces = 6 if flags & _CUBEMAP else 1
    if depth % faces or (flags & (_LAYERED | _CUBEMAP) and not depth):
        raise Status.INVALID_VALUE.error(f"the depth {depth} does not count whole layers")
    shape = (width, height) if flags & (_LAYERED | _CUBEMAP) or not depth else extent
    options = element | {
        "shape": shape[:1] if shape[1:] == (0,) else shape,
        "is_surface_load_store": bool(flags & _SURFACE),
        "num_layers": depth // faces if flags & _LAYERED else 0,
        "is_cubemap": bool(flags & _CUBEMAP),
    }
    context = state.current()
    cdata.put_word(out, 0)
    array = (
        context.device.create_opaque_array(options | {"is_texture_gather": bool(flags & _GATHER)})
        if levels is None
        else context.device.create_mipmapped_array(options | {"num_levels": max(levels, 1)})
    )
    cdata.put_word(out, state.keep(array, owner=context))


def _extent(address: int) -> _Box:
    extent = cdata.struct("cudaExtent", address)
    return extent.width, extent.height, extent.depth


@api("cudaMallocArray")
def create_2d(out: int, channels: int, width: int, height: int, flags: int) -> None:
    _create(out, runtime_format(cdata.struct("cudaChannelFormatDesc", channels)), (width, height, 0), flags)


@api("cudaMalloc3DArray")
def create_3d(out: int, channels: int, extent: int, flags: int) -> None:
    _create(out, runtime_format(cdata.struct("cudaChannelFormatDesc", channels)), _extent(extent), flags)


@api("cudaMallocMipmappedArray")
def create_mipmap(out: int, channels: int, extent: int, levels: int, flags: int) -> None:
    _create(
        out, runtime_format(cdata.struct("cudaChannelFormatDesc", channels)), _extent(extent), flags, levels
    )


@api("cuArrayCreate")
def create_2d_by_driver(out: int, description: int) -> None:
    given = cdata.struct("CUDA_ARRAY_DESCRIPTOR", description)
    _create(out, driver_format(given.Format, given.NumChannels), (given.Width, given.Height, 0), 0)


@api("cuArray3DCreate cuMipmappedArrayCreate")
def create_3d_by_driver(out: int, description: int, levels: int | None = None) -> None:
    given = cdata.struct("CUDA_ARRAY3D_DESCRIPTOR", description)
    extent = given.Width, given.Height, given.Depth
    _create(out, driver_format(given.Format, given.NumChannels), extent, given.Flags, levels)


_levels: dict[int, dict[int, int]] = {}


@api("cudaGetMipmappedArrayLevel cuMipmappedArrayGetLevel")
def get_level(out: int, handle: int, level: int) -> None:
    mipmap, known = state.find(handle, MipmappedArray), _levels.setdefault(handle, {})
    if level not in known:
        known[level] = state.keep(mipmap.get_level(level), owner=state.current())
    cdata.put_word(out, known[level])


@api("cudaFreeArray cuArrayDestroy")
def destroy(handle: int) -> None:
    if handle:
        state.drop(handle, OpaqueArray).close()


@api("cudaFreeMipmappedArray cuMipmappedArrayDestroy")
def destroy_mipmap(handle: int) -> None:
    if handle:
        state.drop(handle, MipmappedArray).close()
    for level in _levels.pop(handle, {}).values():
        state.OBJECTS.pop(level, None)


def _describe(array: OpaqueArray) -> tuple[_Box, int]:
    width, height, depth = (*array.shape, 0, 0)[:3]
    return (width, height, depth or array._texels.layers), int(array._texels.flags)


@api("cudaGetChannelDesc")
def get_channels(out: int, handle: int) -> None:
    array = state.find(handle, OpaqueArray)
    bits = [8 * array.element_bytes // array.num_channels * (i < array.num_channels) for i in range(4)]
    cdata.array("int", out, 5)[:] = [*bits, _CHANNEL_KINDS.index(array.format.rstrip("123468"))]


@api("cudaArrayGetInfo")
def describe(channels: int, extent_out: int, flags_out: int, handle: int) -> None:
    extent, flags = _describe(state.find(handle, OpaqueArray))
    if channels:
        get_channels(channels, handle)
    if extent_out:
        cdata.array("unsigned long", extent_out, 3)[:] = extent
    if flags_out:
        cdata.put_int(flags_out, flags)


@api("cuArray3DGetDescriptor")
def describe_by_driver(out: int, handle: int, kind: str = "CUDA_ARRAY3D_DESCRIPTOR") -> None:
    array, given = state.find(handle, OpaqueArray), cdata.struct(kind, out)
    (given.Width, given.Height, given.Depth), given.Flags = _describe(array)
    given.Format = next(number for number, name in _FORMATS.items() if name == array.format)
    given.NumChannels = array.num_channels


@api("cuArrayGetDescriptor")
def describe_2d_by_driver(out: int, handle: int) -> None:
    describe_by_driver(out, handle, "CUDA_ARRAY_DESCRIPTOR")


class BoxCopy(NamedTuple):
    """A copy of up to three dimensions. Its extent's width is in bytes."""

    to: Side | Rows
    source: Side | Rows
    extent: _Box
    kind: int

    def run(self, handle: int | None) -> None:
        if isinstance(self.to, Rows) and isinstance(self.source, Rows):
            return copies.copy_rows(self.to, self.source, self.extent, self.kind, handle)
        stream = working_stream(handle or 0)
        if not 0 <= self.kind <= INFERRED:
            raise state.failure(copies.INVALID_DIRECTION, f"{self.kind} is not a kind of copy")
        if all(self.extent):
            to, to_kind = self._side(self.to, self.kind in (copies.HOST_TO_DEVICE, copies.DEVICE_TO_DEVICE))
            source, source_kind = self._side(
                self.source, self.kind in (copies.DEVICE_TO_HOST, copies.DEVICE_TO_DEVICE)
            )
            copy_box(to, source, self.extent, stream)
            copies.end_copy(stream, (to_kind, source_kind), is_async=handle is not None)
        return None

    def _side(self, side: Side | Rows, is_device: bool) -> tuple[Side, str]:
        if isinstance(side, Side):
            return side, "device"
        size = side.span(*self.extent)
        kind = copies.check_side(side.address, size, is_device=is_device)
        memory = _native.borrow_memory(side.address, size, None, None, None, None)
        rows = side.height if self.extent[2] > 1 else None
        return Side(memory, pitch=max(side.pitch, self.extent[0]), rows=rows), kind


def _in_array(handle: int, x: int, y: int = 0, z: int = 0) -> Side:
    return Side(state.find(handle, OpaqueArray), (x, y, z))


def read_runtime_copy(address: int) -> BoxCopy:
    """From a cudaMemcpy3DParms, which counts in elements where it has an array."""
    given = cdata.struct("cudaMemcpy3DParms", address)
    sides: list[Side | Rows] = []
    element_bytes = 1
    for array, at, pitched in (
        (given.dstArray, given.dstPos, given.dstPtr),
        (given.srcArray, given.srcPos, given.srcPtr),
    ):
        if bool(array) == bool(pitched.ptr):
            raise Status.INVALID_VALUE.error("each side of a copy is either an array or a pointer")
        if array:
            element_bytes = state.find(array, OpaqueArray).element_bytes
            sides.append(_in_array(array, at.x * element_bytes, at.y, at.z))
        else:
            sides.append(Rows(pitched.ptr, pitched.pitch, pitched.ysize).at(at.x, at.y, at.z))
    extent = given.extent.width * element_bytes, given.extent.height, given.extent.depth
    return BoxCopy(sides[0], sides[1], extent, given.kind)


def read_driver_copy(address: int, struct: str = "CUDA_MEMCPY3D") -> BoxCopy:
    given = cdata.struct(struct, address)

    def side(prefix: str) -> Side | Rows:
        names = ("MemoryType", "XInBytes", "Y", "Z", "Host", "Device", "Array", "Pitch", "Height")
        kind, x, y, z, host, device, array, pitch, height = (
            getattr(given, prefix + each, 0) for each in names
        )
        if kind == _ARRAY:
            return _in_array(array, x, y, z)
        return Rows(host if kind == 1 else device, pitch, height or given.Height).at(x, y, z)

    return BoxCopy(
        side("dst"), side("src"), (given.WidthInBytes, given.Height, getattr(given, "Depth", 1)), INFERRED
    )


@api("cudaMemcpy3D cudaMemcpy3DAsync")
def copy_3d(description: int, stream: int | None = None) -> None:
    read_runtime_copy(description).run(stream)


@api("cuMemcpy3D cuMemcpy3DAsync")
def copy_3d_by_driver(description: int, stream: int | None = None) -> None:
    read_driver_copy(description).run(stream)


@api("cuMemcpy2D cuMemcpy2DUnaligned cuMemcpy2DAsync")
def copy_2d_by_driver(description: int, stream: int | None = None) -> None:
    read_driver_copy(description, "CUDA_MEMCPY2D").run(stream)


@api("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync")
def copy_to(
    array: int,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: int | None = None,
) -> None:
    BoxCopy(_in_array(array, x, y), Rows(source, pitch), (width, height, 1), kind).run(stream)


@api("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync")
def copy_from(
    to: int,
    pitch: int,
    array: int,
    x: int,
    y: int,
    width: int,
    height: int,
    kind: int,
    stream: int | None = None,
) -> None:
    BoxCopy(Rows(to, pitch), _in_array(array, x, y), (width, height, 1), kind).run(stream)


@api("cudaMemcpy2DArrayToArray")
def copy_between(*words: int) -> None:
    width, height, kind = words[6:]
    BoxCopy(_in_array(*words[:3]), _in_array(*words[3:6]), (width, height, 1), kind).run(None)


def _copy_bytes(
    array: int, x: int, y: int, address: int, size: int, kind: int, stream: int | None, is_written: bool
) -> None:
    """The oldest calls take an array as its rows, end to end."""
    row = state.find(array, OpaqueArray)._texels.box[0]
    if x >= row:
        raise Status.INVALID_VALUE.error(f"a row has {row} bytes")
    while size:
        width = min(row - x, size)
        height = size // row if width == row else 1
        sides = _in_array(array, x, y), Rows(address, width)
        BoxCopy(sides[not is_written], sides[is_written], (width, height, 1), kind).run(stream)
        x, y, address, size = 0, y + height, address + width * height, size - width * height


@api("cudaMemcpyToArray cudaMemcpyToArrayAsync")
def copy_bytes_to(
    array: int, x: int, y: int, source: int, size: int, kind: int, stream: int | None = None
) -> None:
    _copy_bytes(array, x, y, source, size, kind, stream, is_written=True)


@api("cudaMemcpyFromArray cudaMemcpyFromArrayAsync")
def copy_bytes_from(
    to: int, array: int, x: int, y: int, size: int, kind: int, stream: int | None = None
) -> None:
    _copy_bytes(array, x, y, to, size, kind, stream, is_written=False)


@api("cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyDtoA")
def copy_bytes_to_by_driver(array: int, x: int, source: int, size: int, stream: int | None = None) -> None:
    copy_bytes_to(array, x, 0, source, size, INFERRED, stream)


@api("cuMemcpyAtoH cuMemcpyAtoHAsync cuMemcpyAtoD")
def copy_bytes_from_by_driver(to: int, array: int, x: int, size: int, stream: int | None = None) -> None:
    copy_bytes_from(to, array, x, 0, size, INFERRED, stream)
