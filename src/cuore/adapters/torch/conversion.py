"""Floats that an integer type cannot hold. A GPU mostly clamps them, and each host has a way of its own."""

from functools import cache
from typing import Any

import torch

import cuore
from cuore.adapters.torch.placement import is_on_device, plainly

CONVERTING = {"to", "type", "char", "byte", "short", "int", "long"}
ASSIGNING = {"copy_", "__setitem__"}
# The type that each is cast to. PyTorch takes a uint8 from an int64.
_C_TYPES = {
    torch.int8: "int",
    torch.uint8: "long long",
    torch.int16: "int",
    torch.uint16: "unsigned",
    torch.int32: "int",
    torch.uint32: "unsigned",
    torch.int64: "long long",
    torch.uint64: "unsigned long long",
}
_SOURCE = """
template <class Cast, class From> __global__ void convert(long long* to, const From* from, size_t count) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) to[i] = static_cast<Cast>(from[i]);
}"""


def convert(func: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = func(source, *args, **kwargs)
    converted = _saturated(source, result.dtype)
    return result if converted is source else result.copy_(converted)


def assign(func: Any, index: int, /, *args: Any, **kwargs: Any) -> Any:
    """The first argument is written, and the one at `index` is the source."""
    changed = list(args)
    changed[index] = _saturated(args[index], args[0].dtype)
    return func(*changed, **kwargs)


def _saturated(source: Any, dtype: Any) -> Any:
    """`source` as a kernel converts it, or itself if the host would agree."""
    with plainly():
        if not (
            isinstance(source, torch.Tensor)
            and dtype in _C_TYPES
            and source.is_floating_point()
            and source.layout == torch.strided
            and source.numel()
            and is_on_device(source)
            and not torch._C._functorch.is_functorch_wrapped_tensor(source)
        ):
            return source
        is_double = source.dtype == torch.float64
        values, limits = (source if is_double else source.float()).detach(), torch.iinfo(dtype)
        if limits.min - 1 < values.min().item() <= values.max().item() < limits.max + 1:
            return source
        wide = torch.empty(values.shape, dtype=torch.int64)
        name = f"convert<{_C_TYPES[dtype]}, {'double' if is_double else 'float'}>"
        _module()[name].over(wide.numel())(wide.numpy(), values.contiguous().numpy(), wide.numel())
        return wide.to(dtype)


@cache
def _module() -> cuore.Module:
    return cuore.compile(_SOURCE, name="PyTorch's conversions")
