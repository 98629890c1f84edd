"""Rotate a picture through a filtered texture, into a surface. It writes rotated.png, and needs Pillow."""

import numpy as np
from PIL import Image

import cuore
from cuore.texture import OpaqueArrayOptions, ResourceDescriptor, TextureObjectOptions

SOURCE = """
__global__ void rotate(cudaTextureObject_t picture, cudaSurfaceObject_t result, int n, float angle) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float u = (x + .5f) / n - .5f, v = (y + .5f) / n - .5f, s = sinf(angle), c = cosf(angle);
    float4 p = tex2D<float4>(picture, c * u - s * v + .5f, s * u + c * v + .5f);
    uchar4 pixel = make_uchar4(255 * p.x + .5f, 255 * p.y + .5f, 255 * p.z + .5f, 255);
    surf2Dwrite(pixel, result, x * sizeof pixel, y, cudaBoundaryModeZero);
}
"""
n = 512
y, x = np.mgrid[:n, :n]
squares = 255 * ((x // 32 + y // 32) % 2)
picture = np.stack([x // 2, y // 2, squares, np.full_like(x, 255)], axis=-1).astype(np.uint8)

device = cuore.Device()
stream = device.default_stream
options = OpaqueArrayOptions(shape=(n, n), format="uint8", num_channels=4, is_surface_load_store=True)
source, target = device.create_opaque_array(options), device.create_opaque_array(options)
source.copy_from(picture, stream=stream)
sampling = TextureObjectOptions(
    address_mode="mirror", filter_mode="linear", read_mode="normalized_float", normalized_coords=True
)
texture = device.create_texture_object(
    resource=ResourceDescriptor.from_opaque_array(source), options=sampling
)
surface = device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(target))
kernel = cuore.compile(SOURCE).rotate[(n // 16, n // 16), (16, 16)]


def rotated(degrees):
    kernel(texture, surface, n, np.radians(degrees))
    return target.copy_to(np.empty_like(picture), stream=stream)


np.testing.assert_array_equal(rotated(90), np.rot90(picture))
Image.fromarray(rotated(30)).save("rotated.png")
print(f"wrote rotated.png on {device.name}")
