"""Hand any library's host array, of any strides, to native code: here, to the C library's memset."""

import ctypes

import numpy as np

from cuore.utils import args_viewable_as_strided_memory


@args_viewable_as_strided_memory((0,))
def zero_rows(matrix):
    view = matrix.view(-1)  # Host memory has no stream to be ordered on.
    rows, columns = view.shape
    row_stride, column_stride = view.strides or (columns, 1)
    if view.device_id != -1 or view.readonly or column_stride != 1:
        raise ValueError("expected a writable host matrix whose rows are contiguous")
    for row in range(rows):
        ctypes.memset(view.ptr + row * row_stride * view.dtype.itemsize, 0, columns * view.dtype.itemsize)


matrix = np.ones((6, 8), np.int32)
expected = matrix.copy()
zero_rows(matrix[::-2, 2:5])
expected[::-2, 2:5] = 0
np.testing.assert_array_equal(matrix, expected)
print(matrix)
