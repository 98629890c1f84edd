"""Build a graph node by node, then edit it: first its definition, and then the graph that is ready to run."""

import numpy as np

import cuore
from cuore.graph import GraphDefinition

module = cuore.compile("""
__global__ void scale(float* x, float factor) { x[threadIdx.x] *= factor; }
__global__ void shift(float* x, float amount) { x[threadIdx.x] += amount; }
""")
x, config = cuore.empty(32, np.float32), cuore.LaunchConfig(grid=1, block=32)


def show(graph, formula, expected):
    graph.launch()
    np.testing.assert_array_equal(x.to_numpy(), expected)
    print(f"{formula} = {expected}")


definition = GraphDefinition()
ones = definition.memset(x, np.float32(1), 32)
scale = ones.launch(config, module.scale, x, 3)
shift = scale.launch(config, module.shift, x, 4)
show(definition.instantiate(), "1 * 3 + 4", 7)

# The edges alone give the order, so changing them swaps the kernels.
shift.pred = {ones}
scale.pred = {shift}
graph = definition.instantiate()
show(graph, "(1 + 4) * 3", 15)

# A graph's own nodes can change too, with no need to instantiate it again.
graph[scale].update(config=config, kernel=module.scale, args=(x, 10))
show(graph, "(1 + 4) * 10", 50)
graph[shift].disable()
show(graph, "1 * 10", 10)
