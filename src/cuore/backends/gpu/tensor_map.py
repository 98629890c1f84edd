"""Has the driver write tensor maps."""

import ctypes

from cuda.bindings import driver

from cuore import _native
from cuore.backends.gpu.calls import check, entered
from cuore.backends.tensor_map import Im2col, TensorMap

_MAP_BYTES = 128


def encode(context: _native.Context, tensor: TensorMap) -> bytes:
    tensor.validate()
    head = (
        driver.CUtensorMapDataType(tensor.data_type),
        len(tensor.sizes),
        tensor.address,
        [driver.cuuint64_t(size) for size in tensor.sizes],
        # The driver refuses a null list, even where it reads nothing from it.
        [driver.cuuint64_t(stride) for stride in tensor.strides or (0,)],
    )
    tail = (
        [driver.cuuint32_t(step) for step in tensor.element_strides],
        driver.CUtensorMapInterleave(tensor.interleave),
        driver.CUtensorMapSwizzle(tensor.swizzle),
        driver.CUtensorMapL2promotion(tensor.l2_promotion),
        driver.CUtensorMapFloatOOBfill(tensor.oob_fill),
    )
    with entered(context):
        if isinstance(box := tensor.box, Im2col):
            corners = list(box.lower_corner), list(box.upper_corner)
            column = box.channels_per_pixel, box.pixels_per_column
            result = driver.cuTensorMapEncodeIm2col(*head, *corners, *column, *tail)
        else:
            result = driver.cuTensorMapEncodeTiled(*head, [driver.cuuint32_t(side) for side in box], *tail)
    encoded = check(result, "making a tensor map")
    return ctypes.string_at(encoded.getPtr(), _MAP_BYTES)
