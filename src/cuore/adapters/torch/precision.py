"""Sums of 16-bit floats. A GPU keeps them in float32, and some of PyTorch's CPU kernels do not.

Tests hold a kernel to such an operator's result, with a GPU's tolerances. So on the device these operators
run in float32, forward and backward, and round once. On most processors that is also far quicker.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from cuore.adapters.torch.placement import plainly, tensors_in

SUMMING = {
    *("matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "baddbmm", "linear", "einsum"),
    *("conv1d", "conv2d", "conv3d", "layer_norm", "group_norm"),
    *("softmax", "log_softmax", "cross_entropy", "nll_loss"),
}
_HALVES = torch.float16, torch.bfloat16


def call_in_float32(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It also supplies the products' `out_dtype`, which only a GPU's kernels have."""
    rest = {name: value for name, value in kwargs.items() if name not in ("out", "out_dtype")}
    values, out, dtype = (*args, *rest.values()), kwargs.get("out"), kwargs.get("out_dtype")
    with plainly():
        dtypes = {each.dtype for each in tensors_in(values) if each.is_floating_point()}
    if dtype is None:
        is_plain = len(dtypes) == 1 and not any(isinstance(each, torch.dtype) for each in values)
        if not is_plain or (dtype := dtypes.pop()) not in _HALVES:
            return func(*args, **kwargs)
    if out is not None and out.dtype != dtype:
        return func(*args, **kwargs)  # for PyTorch's error
    args, rest = tree_map_only(
        torch.Tensor, lambda each: each.float() if each.dtype in _HALVES else each, (args, rest)
    )
    result = func(*args, **rest).to(dtype)
    if out is None:
        return result
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
