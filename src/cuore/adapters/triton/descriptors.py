"""Tensor maps, from the arguments that Triton gives its driver. It lists dimensions outermost first."""

from collections.abc import Sequence

from cuore.backends.tensor_map import Im2col, TensorMap
from cuore.runtime.device import Device


def encode(
    address: int,
    swizzle: int,
    item_size: int,
    data_type: int,
    block: Sequence[int],
    shape: Sequence[int],
    strides: Sequence[int],
    padding: int,
    lower_corner: Sequence[int] | None = None,
    upper_corner: Sequence[int] = (),
    element_strides: Sequence[int] = (),
) -> bytes:
    """With corners, it is for im2col, and `block` is the pixels of a column and the channels of a pixel."""
    box: Sequence[int] | Im2col = block[::-1]
    if lower_corner is not None:
        box = Im2col(lower_corner[::-1], upper_corner[::-1], block[1], block[0])
    tensor = TensorMap(
        data_type,
        address,
        sizes=shape[::-1],
        strides=[stride * item_size for stride in reversed(strides[:-1])],
        box=box,
        element_strides=element_strides[::-1] or [1] * len(shape),
        swizzle=swizzle,
        oob_fill=padding,
    )
    state = Device("cpu")._state
    return state.hardware.encode_tensor_map(state.context._native, tensor)
