"""Operators whose CPU kernels sum less exactly than a GPU's. They run in a wider type, and round once.

Tests hold a kernel to such an operator's result, with a GPU's tolerances. A GPU sums 16-bit floats in
float32, which on most processors is also far quicker. It sums a softmax's row as a tree, where the CPU's long
float32 chain loses two digits over a language model's vocabulary.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from cuore.adapters.torch.placement import plainly, tensors_in

_SOFTMAXES = {"softmax", "log_softmax", "cross_entropy"}
SUMMING = {
    *("matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "baddbmm", "linear", "einsum"),
    *("conv1d", "conv2d", "conv3d", "layer_norm", "group_norm", "nll_loss"),
    *_SOFTMAXES,
}
_FOR_HALVES = {torch.float16: torch.float32, torch.bfloat16: torch.float32}
_FOR_SOFTMAXES = _FOR_HALVES | {torch.float32: torch.float64}


def call_widened(name: str, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It also supplies the products' `out_dtype`, which only a GPU's kernels have."""
    wider = _FOR_SOFTMAXES if name in _SOFTMAXES else _FOR_HALVES
    rest = {key: value for key, value in kwargs.items() if key not in ("out", "out_dtype")}
    values, out, dtype = (*args, *rest.values()), kwargs.get("out"), kwargs.get("out_dtype")
    with plainly():
        dtypes = {each.dtype for each in tensors_in(values) if each.is_floating_point()}
    if dtype is None:
        is_plain = len(dtypes) == 1 and not any(isinstance(each, torch.dtype) for each in values)
        if not is_plain or (dtype := dtypes.pop()) not in wider:
            return func(*args, **kwargs)
    if out is not None and out.dtype != dtype:
        return func(*args, **kwargs)  # for PyTorch's error
    args, rest = tree_map_only(
        torch.Tensor, lambda each: each.to(wider.get(each.dtype, each.dtype)), (args, rest)
    )
    result = func(*args, **rest).to(dtype)
    if out is None:
        return result
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
