"""Time a bilinear texture fetch against the same arithmetic written by hand, in a rotation of an image."""

import argparse
import os

os.environ.update(CUORE_BACKEND="cpu", OPENBLAS_NUM_THREADS="1")
os.environ.setdefault("CUORE_CPU_THREADS", "1")

import numpy as np
from timing import best_times

import cuore
from cuore.texture import ResourceDescriptor

SOURCE = """
__device__ float widen(float v) { return v; }
__device__ float4 widen(float4 v) { return v; }
__device__ float4 widen(uchar4 v) {
    const float unit = 1 / 255.f;
    return {v.x * unit, v.y * unit, v.z * unit, v.w * unit};
}
__device__ float mix(float a, float b, float t) { return a + t * (b - a); }
__device__ float4 mix(float4 a, float4 b, float t) {
    return {mix(a.x, b.x, t), mix(a.y, b.y, t), mix(a.z, b.z, t), mix(a.w, b.w, t)};
}

template <typename Out, typename Fetch>
__device__ void rotate(Out* out, int n, Fetch fetch) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float u = x - .5f * n, v = y - .5f * n;
    if (x < n && y < n) out[y * n + x] = fetch(.8f * u - .6f * v + .5f * n, .6f * u + .8f * v + .5f * n);
}

template <typename Out>
__global__ void by_texture(cudaTextureObject_t image, Out* out, int n) {
    rotate(out, n, [&](float x, float y) { return tex2D<Out>(image, x, y); });
}

template <typename In, typename Out>
__global__ void by_hand(const In* image, Out* out, int n) {
    rotate(out, n, [&](float x, float y) {
        int fx = __float2int_rn(x * 256) - 128, fy = __float2int_rn(y * 256) - 128;
        auto at = [&](int i, int j) {
            return widen(image[min(max((fy >> 8) + j, 0), n - 1) * n + min(max((fx >> 8) + i, 0), n - 1)]);
        };
        float a = (fx & 255) / 256.f, b = (fy & 255) / 256.f;
        return mix(mix(at(0, 0), at(1, 0), a), mix(at(0, 1), at(1, 1), a), b);
    });
}
"""
TEXELS = {
    "float": ("float32", 1, "float"),
    "float4": ("float32", 4, "float4"),
    "uchar4": ("uint8", 4, "float4"),
}


def measure(module, texel, n, rounds):
    dtype, channels, result = TEXELS[texel]
    device, top = cuore.Device(), 255 if dtype == "uint8" else 1
    image = cuore.to_device((np.random.default_rng(0).random((n, n, channels)) * top).astype(dtype))
    array = device.create_opaque_array({"shape": (n, n), "format": dtype, "num_channels": channels})
    array.copy_from(image, stream=device.default_stream)
    options = {"filter_mode": "linear", "read_mode": "normalized_float"}
    texture = device.create_texture_object(
        resource=ResourceDescriptor.from_opaque_array(array), options=options
    )
    sources = {f"by_texture<{result}>": texture, f"by_hand<{texel}, {result}>": image}
    outputs = {name: cuore.zeros((n, n, channels), np.float32) for name in sources}

    def runner(name):
        launch = module[name][(n // 16, n // 16), (16, 16)]
        return lambda: (launch(sources[name], outputs[name], n), device.sync())

    times = best_times({name: runner(name) for name in sources}, rounds)
    if not np.allclose(*(output.to_numpy() for output in outputs.values()), rtol=0, atol=1 / 128):
        raise SystemExit(f"the two kernels disagree for {texel}")
    return times.values()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help="the image's side, a multiple of 16")
    parser.add_argument("--rounds", type=int, default=10)
    options, module = parser.parse_args(), cuore.compile(SOURCE)
    print(f"{'texel':8}{'texture ms':>12}{'by hand ms':>12}{'ratio':>8}")
    for texel in TEXELS:
        fetched, by_hand = measure(module, texel, options.size, options.rounds)
        print(f"{texel:8}{fetched * 1e3:12.2f}{by_hand * 1e3:12.2f}{fetched / by_hand:8.2f}", flush=True)


if __name__ == "__main__":
    main()
