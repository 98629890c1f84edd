"""Record two steps of heat diffusion as a graph, and replay them with one call each time."""

import numpy as np

import cuore

diffuse = cuore.compile("""
__global__ void diffuse(const float* before, float* after, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) after[i] = (before[(i + n - 1) % n] + 2 * before[i] + before[(i + 1) % n]) / 4;
}
""").diffuse

n, replays = 1024, 50
expected = np.random.default_rng(0).random(n, np.float32)
heat, scratch = cuore.to_device(expected), cuore.empty(n, np.float32)
device = cuore.Device()
device.sync()

builder = device.create_graph_builder().begin_building()
config = cuore.LaunchConfig(grid=n // 256, block=256)
cuore.launch(builder, config, diffuse, heat, scratch, n)
cuore.launch(builder, config, diffuse, scratch, heat, n)
graph = builder.end_building().complete()

stream = device.create_stream()
for _ in range(replays):
    graph.launch(stream)
stream.sync()

for _ in range(2 * replays):
    expected = (np.roll(expected, 1) + 2 * expected + np.roll(expected, -1)) / 4
np.testing.assert_array_equal(heat.to_numpy(), expected)
print(f"replayed a graph of 2 kernels {replays} times")
