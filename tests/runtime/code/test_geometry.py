"""`Kernel.over` gives each point a thread, or says why it will not."""

import numpy as np
import pytest

import cuore

SOURCE = r"""
__device__ __noinline__ int row() { return blockIdx.y * blockDim.y + threadIdx.y; }
__device__ int column() { return blockIdx.x * blockDim.x + threadIdx.x; }
__global__ void flat(int* x, int n) { if (column() < n) x[column()] += 1; }
__global__ void image(int* x, int rows, int columns) {
    if (row() < rows && column() < columns) x[row() * columns + column()] += 1;
}
__global__ void block_a_row(int* x, int rows, int columns) {
    if (column() < columns) x[blockIdx.y * columns + column()] += 1;
}
__global__ void one_block(int* x, int rows, int columns) {
    if (threadIdx.y < rows && column() < columns) x[threadIdx.y * columns + column()] += 1;
}
__global__ void pixels(uchar3* x, int rows, int columns) {
    if (row() < rows && column() < columns) x[row() * columns + column()] = {1, 1, 1};
}
__global__ void transpose(const int* x, int* y, int rows, int columns) {
    if (row() < rows && column() < columns) y[column() * rows + row()] = x[row() * columns + column()];
}
"""


@pytest.mark.parametrize(("name", "rows"), [("image", 20), ("block_a_row", 20), ("one_block", 5)])
def test_both_forms_visit_each_point_once(module, name, rows):
    counts = np.zeros((rows, 70), "i4")
    module[name].over(x=70, y=rows)(counts, *counts.shape)
    module[name].over(counts.shape[::-1])(counts, *counts.shape)
    assert (counts == 2).all()


def test_an_extent_that_the_kernel_never_reads_is_refused(module):
    with pytest.raises(cuore.InvalidValueError, match=r"never reads threadIdx.y or blockIdx.y.*over\(600\)"):
        module.flat.over((20, 30))
    with pytest.raises(cuore.InvalidValueError, match=r"never reads threadIdx.z or blockIdx.z"):
        module.image.over(x=4, z=2)
    with pytest.raises(cuore.InvalidValueError, match=r"never reads blockIdx.y"):
        module.one_block.over((70, 1000))
    counts = np.zeros((40, 1), "i4")
    module.flat.over(counts.shape)(counts, 40)
    module.flat.over(x=40)(counts, 40)
    assert (counts == 2).all()


def test_an_array_s_shape_in_numpy_s_order_is_ambiguous(module):
    counts, colours = np.zeros((20, 70), "i4"), np.zeros((20, 70, 3), "u1")
    for kernel, array in (
        (module.image, counts),
        (module.image, cuore.to_device(counts)),
        (module.pixels, colours),
        (module.image, np.zeros((20, 70, 3), "i4")),
        (module.image, np.zeros((2, 20, 70), "i4")),
    ):
        with pytest.raises(cuore.InvalidValueError, match=r"over\(x=70, y=20\).*over\(x=20, y=70\)"):
            kernel.over((20, 70))(array, 20, 70)
    assert not counts.any()
    module.image.over(x=20, y=70)(counts, 70, 20)
    module.image.over((20, 20))(counts[:, :20].copy(), 20, 20)
    turned = np.zeros((70, 20), "i4")
    module.transpose.over(counts.shape[::-1])(counts, turned, 20, 70)
    assert (turned == 1).all()


@pytest.mark.parametrize("arguments", [{}, {"shape": 4, "y": 2}, {"x": 2.0}, {"x": (2, 2)}])
def test_over_takes_a_shape_or_axes(module, arguments):
    with pytest.raises(TypeError, match="a shape"):
        module.image.over(**arguments)
