"""What arrays, textures and surfaces have beyond cuda.core's: parts, layers, ordering and lifetimes."""

import gc
import pickle

import numpy as np
import pytest

import cuore
from cuore.errors import ArgumentError, InvalidValueError, KernelCheckError, KernelFaultError
from cuore.texture import OpaqueArrayOptions, ResourceDescriptor, TextureObjectOptions

SOURCE = """
__global__ void read(cudaTextureObject_t t, int* out) { out[threadIdx.x] = tex2D<int>(t, threadIdx.x, 0); }
__global__ void each(const cudaTextureObject_t* t, int* out) {
    if (threadIdx.x % 5) out[threadIdx.x] = tex2D<int>(t[threadIdx.x % 3], 1, 0);
}
__global__ void each_surface(const cudaSurfaceObject_t* s, int* out) {
    if (threadIdx.x % 5) out[threadIdx.x] = surf2Dread<int>(s[threadIdx.x % 3], 4, 0);
}
__global__ void write(cudaSurfaceObject_t s, int step, int value, int delay) {
    for (int i = 0; i < delay; ++i) __nanosleep(10000);
    surf2Dwrite<int>(value + threadIdx.x, s, 4 * step * threadIdx.x, 0);
}
__global__ void shift(cudaTextureObject_t t, cudaSurfaceObject_t s) {
    surf2Dwrite(tex2D<int>(t, blockIdx.x + 1, 0), s, 4 * blockIdx.x, 0);
}
__global__ void faces(cudaTextureObject_t t, int* out) {
    int i = threadIdx.x, axis = i % 6 / 2;
    float sign = i % 2 ? -1 : 1;
    out[i] = texCubemapLayered<int>(t, sign * (axis == 0), sign * (axis == 1), sign * (axis == 2), i / 6);
}
"""


@pytest.fixture(scope="module")
def module():
    return cuore.compile(SOURCE)


class Image:
    def __init__(self, device, rows):
        rows = np.int32(rows)
        self.array = device.create_opaque_array(OpaqueArrayOptions(rows.shape[::-1], "int32", 1, True))
        self.array.copy_from(rows, stream=device.default_stream)
        resource = ResourceDescriptor.from_opaque_array(self.array)
        self.texture = device.create_texture_object(resource=resource)
        self.surface = device.create_surface_object(resource=resource)

    def rows(self):
        out = np.empty(self.array.shape[::-1], "i4")
        return self.array.copy_to(out, stream=self.array.device.default_stream).tolist()


def test_a_part_is_copied_with_a_pitch(device):
    image, stream = Image(device, np.zeros((3, 4))), device.default_stream
    image.array.copy_from(np.arange(10, dtype="i4"), stream=stream, origin=(1, 1), shape=(2,), pitch_bytes=20)
    assert image.rows() == [[0, 0, 0, 0], [0, 0, 1, 0], [0, 5, 6, 0]]
    other = Image(device, np.full((2, 3), 9))
    image.array.copy_to(other.array, stream=stream, origin=(2, 1))
    assert other.rows() == [[1, 0, 9], [6, 0, 9]]


@pytest.mark.parametrize(
    "part",
    [{"origin": (4,)}, {"shape": (4, 4)}, {"origin": (-1,)}, {"pitch_bytes": 8}, {"pitch_bytes": 2**40}],
)
def test_a_part_must_lie_within_both_sides(device, part):
    image = Image(device, np.ones((3, 4)))
    with pytest.raises(InvalidValueError):
        image.array.copy_from(np.zeros(64, "i4"), stream=device.default_stream, **part)
    assert image.rows() == [[1] * 4] * 3


def test_a_layered_cubemap_is_copied_by_layer_and_then_face(device, module):
    array = device.create_opaque_array(OpaqueArrayOptions((2, 2), "int32", 1, num_layers=2, is_cubemap=True))
    assert (array.num_layers, array.is_cubemap, array.size_bytes) == (2, True, 192)
    array.copy_from(np.arange(12, dtype="i4").repeat(4), stream=device.default_stream)
    resource, out = ResourceDescriptor.from_opaque_array(array), np.zeros(12, "i4")
    module.faces[1, 12](
        device.create_texture_object(resource=resource, options={"normalized_coords": True}), out
    )
    assert out.tolist() == list(range(12))


def test_each_thread_may_have_its_own_texture_or_surface(device, module):
    images = [Image(device, [[0, value]]) for value in (7, 8, 9)]
    for kernel, kind in ((module.each, "texture"), (module.each_surface, "surface")):
        out = np.zeros(40, "i4")
        kernel[1, 40](np.uint64([getattr(image, kind).handle for image in images]), out)
        assert out.tolist() == [7 + i % 3 if i % 5 else 0 for i in range(40)]


def test_a_texture_waits_for_a_surface_on_another_stream(device, module):
    image, out = Image(device, [[0] * 4]), np.zeros(4, "i4")
    first, second = device.create_stream(), device.create_stream()
    module.read[1, 4](image.texture, out)
    module.write[1, 4, first](image.surface, 1, 5, 2000)
    module.read[1, 4, second](image.texture, out)
    assert out.tolist() == [5, 6, 7, 8]


def test_a_graph_keeps_the_objects_that_it_captured(device, module):
    image, out = Image(device, [[0] * 4]), cuore.zeros(4, "i4")
    source = cuore.to_device(np.int32([1, 2, 3, 4]))
    builder = device.create_graph_builder().begin_building()
    image.array.copy_from(source, stream=builder)
    module.write[1, 2, builder](image.surface, 2, 50, 0)
    module.read[1, 4, builder](image.texture, out)
    graph = builder.end_building().complete()
    for each in vars(image).values():
        each.close()
    del image
    gc.collect()
    Image(device, [[-1] * 4])
    graph.launch(device.default_stream)
    assert out.to_numpy().tolist() == [50, 2, 51, 4]


def test_closing_awaits_work_that_was_given_the_bare_handle(cpu, module):
    image, stream = Image(cpu, [[0] * 4]), cpu.create_stream()
    module.write[1, 4, stream](image.surface.handle, 1, 5, 2000)
    image.surface.close()
    assert image.rows() == [[5, 6, 7, 8]]


def test_an_object_is_refused_where_it_cannot_work(device, module):
    image, out = Image(device, [[0]]), np.zeros(1, "i4")
    with pytest.raises(ArgumentError, match="TextureObject"):
        module.read[1, 1](image.texture, image.texture)
    image.texture.close()
    with pytest.raises(InvalidValueError, match="closed"):
        module.read[1, 1](image.texture, out)
    image.array.close()
    with pytest.raises(InvalidValueError, match="closed"):
        device.create_texture_object(resource=image.surface.resource)


def test_options_pickle():
    for options in (
        OpaqueArrayOptions((4, 4), "uint8", 2, is_cubemap=True),
        TextureObjectOptions(("wrap", "border")),
    ):
        assert pickle.loads(pickle.dumps(options)) == options


def test_a_handle_of_the_wrong_kind_is_a_fault(cpu, module):
    image = Image(cpu, [[0]])
    for handle in (0, image.surface):
        with pytest.raises(KernelFaultError, match="no open texture"):
            module.read[1, 1](handle, np.zeros(1, "i4"))
        cpu.reset()


def test_a_store_outside_a_surface_names_its_place(cpu, module):
    module.write[1, 4](Image(cpu, [[0] * 4] * 2).surface, 2, 0, 0)
    with pytest.raises(KernelFaultError, match=r"\[16,0,0\] is outside the surface(.|\n)*thread \[2,0,0\]"):
        cpu.sync()
    cpu.reset()


def findings(launch):
    with pytest.raises(KernelCheckError) as raised, cuore.check():
        launch()
    return [finding.kind for finding in raised.value.findings], str(raised.value)


def test_the_checker_sees_through_surfaces_and_textures(cpu, module):
    image, out = Image(cpu, [[0] * 4] * 2), np.zeros(4, "i4")
    with cuore.check():
        module.write[1, 4](image.surface, 1, 1, 0)
        module.read[1, 4](image.texture, out)
    assert out.tolist() == [1, 2, 3, 4]
    assert findings(lambda: module.write[1, 4](image.surface, 2, 5, 0))[0] == ["out-of-bounds"]
    assert image.rows() == [[5, 2, 6, 4], [0] * 4]
    assert findings(lambda: module.write[1, 4](image.surface, 0, 0, 0))[0] == ["race"]
    kinds, report = findings(lambda: module.shift[3, 1](image.texture, image.surface))
    assert set(kinds) == {"race"}
    assert "4-byte read" in report


def test_the_checker_sees_a_texel_that_was_never_written(cpu, module):
    def launch():
        array = cpu.create_opaque_array(OpaqueArrayOptions((4, 1), "int32", 1))
        array.copy_from(np.zeros(3, "i4"), stream=cpu.default_stream, shape=(3,))
        texture = cpu.create_texture_object(resource=ResourceDescriptor.from_opaque_array(array))
        module.read[1, 4](texture, np.zeros(4, "i4"))

    assert findings(launch)[0] == ["uninitialized"]
