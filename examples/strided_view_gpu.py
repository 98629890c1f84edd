"""Run a kernel on a slice of any library's device array, by passing its strides."""

import numpy as np

import cuore
from cuore.utils import StridedMemoryView

module = cuore.compile("""
__global__ void negate(float* data, int rows, int columns, long long row_stride, long long column_stride) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
    if (column < columns) data[row * row_stride + column * column_stride] *= -1;
}
""")


def negate(matrix, stream):
    """`matrix` is anything with DLPack or the CUDA Array Interface: CuPy's, PyTorch's or cuore's own."""
    view = StridedMemoryView.from_any_interface(matrix, stream_ptr=stream.handle)
    rows, columns = view.shape
    strides = view.strides or (columns, 1)
    module.negate[((columns + 127) // 128, rows), 128, stream](view.ptr, rows, columns, *strides)
    stream.sync()  # A bare address does not keep the array alive.


expected = np.arange(40, dtype=np.float32).reshape(5, 8)
matrix = cuore.to_device(expected)
negate(matrix[1:, ::3], cuore.Device().create_stream())
expected[1:, ::3] *= -1
np.testing.assert_array_equal(matrix.to_numpy(), expected)
print(matrix.to_numpy())
