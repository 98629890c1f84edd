"""Opaque arrays, textures and surfaces."""

import importlib

import numpy as np
import pytest

FORMATS = "uint8", "uint16", "uint32", "int8", "int16", "int32", "float16", "float32"


@pytest.fixture
def texture(core):
    return importlib.import_module("cuda.core.texture")


@pytest.fixture
def array_of(bench, texture):
    def make(data, channels=1, **options):
        shape = data.shape[: -1 if channels > 1 else None][::-1]
        options = texture.OpaqueArrayOptions(shape=shape, format=data.dtype, num_channels=channels, **options)
        array = bench.device.create_opaque_array(options)
        array.copy_from(data, stream=bench.stream)
        bench.stream.sync()
        return array

    return make


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("shape", "channels"), [((7,), 1), ((3, 5, 2), 2), ((2, 3, 5, 4), 4)])
def test_an_array_gives_back_what_was_copied_in(bench, array_of, name, shape, channels):
    data = np.arange(np.prod(shape)).astype(name).reshape(shape)
    with array_of(data, channels) as array:
        assert (array.format, array.num_channels, array.device) == (name, channels, bench.device)
        assert (array.size_bytes, array.element_bytes) == (data.nbytes, data.itemsize * channels)
        assert array.handle
        assert not array.is_surface_load_store
        buffer = bench.device.allocate(data.nbytes, stream=bench.stream)
        assert array.copy_to(buffer, stream=bench.stream) is buffer
        assert bench.download(buffer, name) == data.ravel().tolist()
    assert array.is_closed
    assert array.handle == 0


def test_a_copy_needs_enough_memory(bench, array_of):
    array = array_of(np.zeros((4, 4), np.float32))
    with pytest.raises(ValueError, match="64"):
        array.copy_from(np.zeros(15, np.float32), stream=bench.stream)
    with pytest.raises(ValueError, match="64"):
        array.copy_to(bench.device.allocate(60, stream=bench.stream), stream=bench.stream)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"shape": ()}, ValueError, "rank"),
        ({"shape": (1, 1, 1, 1)}, ValueError, "rank"),
        ({"shape": (4, 0)}, ValueError, "shape"),
        ({"shape": 4}, TypeError, "shape"),
        ({"num_channels": 3}, ValueError, "num_channels"),
        ({"format": "float64"}, ValueError, "format"),
        ({"format": np.complex64}, ValueError, "format"),
    ],
)
def test_options_check_their_fields(texture, change, error, words):
    with pytest.raises(error, match=words):
        texture.OpaqueArrayOptions(**{"shape": (4,), "format": "uint8", "num_channels": 1} | change)


def test_an_array_beyond_the_limits_gets_the_driver_s_error(bench, texture):
    too_wide = bench.device.properties.maximum_texture2d_width + 1
    with pytest.raises(importlib.import_module("cuda.core._utils.cuda_utils").CUDAError):
        bench.device.create_opaque_array(texture.OpaqueArrayOptions((too_wide, 1), "uint8", 1))


def test_only_a_device_makes_the_objects(texture):
    for name in ("OpaqueArray", "MipmappedArray", "TextureObject", "SurfaceObject", "ResourceDescriptor"):
        with pytest.raises(RuntimeError, match="directly"):
            getattr(texture, name)()


def test_a_level_outlives_its_mipmap(bench, texture):
    options = texture.MipmappedArrayOptions(shape=(12, 5), format="int16", num_channels=1, num_levels=4)
    with bench.device.create_mipmapped_array(options) as mipmap:
        levels = [mipmap.get_level(level) for level in range(mipmap.num_levels)]
        with pytest.raises(ValueError, match="num_levels"):
            mipmap.get_level(4)
    assert [level.shape for level in levels] == [(12, 5), (6, 2), (3, 1), (1, 1)]
    contents = [np.full(level.shape[::-1], number, np.int16) for number, level in enumerate(levels)]
    for level, content in zip(levels, contents, strict=True):
        level.copy_from(content, stream=bench.stream)
    copies = [level.copy_to(np.empty(level.shape[::-1], np.int16), stream=bench.stream) for level in levels]
    bench.stream.sync()
    assert all(map(np.array_equal, copies, contents))


def test_descriptors_of_buffers_check_their_sizes(bench, texture):
    buffer, describe = bench.device.allocate(1024, stream=bench.stream), texture.ResourceDescriptor
    element = {"format": "float32", "num_channels": 2}
    linear = describe.from_linear(buffer, **element)
    assert (linear.kind, linear.source, linear.size_bytes, linear.width) == ("linear", buffer, 1024, None)
    pitched = describe.from_pitch2d(buffer, **element, width=5, height=16, pitch_bytes=64)
    assert (pitched.kind, pitched.format, pitched.height, pitched.size_bytes) == (
        "pitch2d",
        "float32",
        16,
        None,
    )
    for size, words in ((2048, "exceeds"), (4, "at least one"), (12, "multiple")):
        with pytest.raises(ValueError, match=words):
            describe.from_linear(buffer, **element, size_bytes=size)
    for height, pitch in ((16, 32), (17, 64)):
        with pytest.raises(ValueError, match="pitch_bytes"):
            describe.from_pitch2d(buffer, **element, width=5, height=height, pitch_bytes=pitch)


def test_a_surface_needs_an_array_that_was_made_for_one(bench, texture, array_of):
    resource = texture.ResourceDescriptor.from_opaque_array(array_of(np.zeros(4, np.uint8)))
    with pytest.raises(ValueError, match="is_surface_load_store"):
        bench.device.create_surface_object(resource=resource)
    with bench.device.create_texture_object(resource=resource) as made:
        assert made.handle
        assert (made.resource, made.options) == (resource, texture.TextureObjectOptions())
    assert (made.is_closed, made.handle) == (True, 0)


def fetch(bench, made, expression, count, dtype=np.float32):
    """What `expression` gives in each thread `i`, with the object's handle as `t`."""
    element = {np.float32: "float", np.int32: "int"}[dtype]
    kernel = bench.kernel(
        f"unsigned long long t, {element}* out", f"int i = threadIdx.x; out[i] = {expression};"
    )
    out = bench.upload(np.zeros(count), dtype)
    bench.launch(kernel, np.uint64(made.handle), out, block=count)
    return bench.download(out, dtype)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("clamp", [1, 1, 1, 2, 4, 8, 8, 8]),
        ("wrap", [4, 8, 1, 2, 4, 8, 1, 2]),
        ("mirror", [2, 1, 1, 2, 4, 8, 8, 4]),
        ("border", [7, 7, 1, 2, 4, 8, 7, 7]),
    ],
)
def test_an_address_mode_decides_what_lies_beyond_the_edges(bench, texture, array_of, mode, expected):
    resource = texture.ResourceDescriptor.from_opaque_array(array_of(np.float32([1, 2, 4, 8])))
    options = texture.TextureObjectOptions(
        address_mode=mode, normalized_coords=True, border_color=(7, 0, 0, 0)
    )
    made = bench.device.create_texture_object(resource=resource, options=options)
    assert fetch(bench, made, "tex1D<float>(t, (i - 1.5f) / 4)", 8) == expected


def test_a_filter_s_weights_have_eight_bits(bench, texture, array_of):
    resource = texture.ResourceDescriptor.from_opaque_array(array_of(np.float32([[0, 256], [512, 768]])))
    options = texture.TextureObjectOptions(filter_mode="linear")
    made = bench.device.create_texture_object(resource=resource, options=options)
    expected = [256 + round(256 * i / 7) for i in range(8)]
    assert fetch(bench, made, "tex2D<float>(t, .5f + i / 7.f, 1.f)", 8) == expected


def test_a_texture_reads_linear_and_pitched_memory(bench, texture):
    buffer, element = bench.upload(np.arange(32)), {"format": "int32", "num_channels": 1}
    describe, create = texture.ResourceDescriptor, bench.device.create_texture_object
    linear = create(resource=describe.from_linear(buffer, **element, size_bytes=16))
    pitched = create(resource=describe.from_pitch2d(buffer, **element, width=3, height=4, pitch_bytes=32))
    buffer.close()
    assert fetch(bench, linear, "tex1Dfetch<int>(t, i)", 6, np.int32) == [0, 1, 2, 3, 0, 0]
    assert fetch(bench, pitched, "tex2D<int>(t, i, i)", 5, np.int32) == [0, 9, 18, 26, 26]


def test_a_mipmap_blends_the_levels_that_surfaces_wrote(bench, texture):
    options = texture.MipmappedArrayOptions((8, 8), "float32", 1, num_levels=3, is_surface_load_store=True)
    mipmap, describe = bench.device.create_mipmapped_array(options), texture.ResourceDescriptor
    fill = bench.kernel("cudaSurfaceObject_t s, float v", "surf2Dwrite(v, s, 4 * threadIdx.x, threadIdx.y);")
    for level in range(3):
        with bench.device.create_surface_object(
            resource=describe.from_opaque_array(mipmap.get_level(level))
        ) as surface:
            bench.launch(fill, np.uint64(surface.handle), np.float32(10 * level), block=(8 >> level,) * 2)
            bench.stream.sync()
    options = texture.TextureObjectOptions(
        normalized_coords=True,
        mipmap_filter_mode="linear",
        max_mipmap_level_clamp=2,
        disable_trilinear_optimization=True,
    )
    made = bench.device.create_texture_object(resource=describe.from_mipmapped_array(mipmap), options=options)
    assert fetch(bench, made, "tex2DLod<float>(t, .3f, .6f, i / 2.f)", 6) == [0, 5, 10, 15, 20, 20]
