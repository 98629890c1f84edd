"""`torch.autocast("cuda")`. PyTorch's own casts pass over CPU tensors, and its rules for the CPU differ."""

import re
from functools import cache, lru_cache, reduce
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from cuore.adapters.torch.placement import plainly, tensors_in

_LOWER, _FLOAT32, _FLOAT32_UNLESS_GIVEN, _WIDEST = (
    "LOWER_PRECISION_FP",
    "FP32",
    "FP32_SET_OPT_DTYPE",
    "PROMOTE",
)
# Operators that are not listed, but are made in C++ of ones that are.
_COMPOSITES = {
    **dict.fromkeys(
        ("__matmul__", "__rmatmul__", "linalg_matmul", "lstm", "gru", "rnn_tanh", "rnn_relu"), _LOWER
    ),
    **dict.fromkeys(("__pow__", "__rpow__", "square", "cross_entropy", "cross_entropy_loss"), _FLOAT32),
    **dict.fromkeys(("__rdiv__", "__rtruediv__", "nll_loss_nd", "ctc_loss"), _FLOAT32),
    **dict.fromkeys(("norm", "linalg_norm", "special_softmax", "special_log_softmax"), _FLOAT32_UNLESS_GIVEN),
}


@cache
def _rules() -> dict[str, str]:
    """The rule of each operator, from the lists in the header that the installed PyTorch was built with."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text().replace("\\\n", "")
    lists = dict(re.findall(r"#define AT_FORALL_(\w+)\(_\)(.*)", header))
    rules = _LOWER, _FLOAT32, _FLOAT32_UNLESS_GIVEN, _WIDEST
    return {name: rule for rule in rules for name in re.findall(r"_\((\w+)", lists[rule])} | _COMPOSITES


def is_enabled() -> bool:
    """Whether a call on the device needs `call`: for the device's autocast, or to escape the host's."""
    return bool(torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"))


@lru_cache(256)
def see_through(name: str, func: Any) -> Any:
    """For a function of `torch.nn.functional` with no rule, a copy that does not hand itself to the mode.

    The mode can then stay on, and apply the rules to the operators that the function calls.
    """
    if name in _rules() or name == "binary_cross_entropy" or not isinstance(func, FunctionType):
        return None
    if func.__globals__ is not vars(torch.nn.functional) or func.__closure__:
        return None
    checks = {f"has_torch_function{suffix}": lambda *_: False for suffix in ("", "_unary", "_variadic")}
    copy = FunctionType(func.__code__, func.__globals__ | checks, name, func.__defaults__)
    copy.__kwdefaults__ = func.__kwdefaults__
    return copy


def call(name: str, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.is_autocast_enabled("cuda") and kwargs.get("out") is None:
        if name == "binary_cross_entropy":
            raise RuntimeError(
                "binary_cross_entropy is unsafe to autocast; use binary_cross_entropy_with_logits"
            )
        with plainly():
            if dtype := _dtype_for(_rules().get(name), (*args, *kwargs.values())):
                args, kwargs = tree_map_only(
                    torch.Tensor, lambda each: each.to(dtype) if _is_eligible(each) else each, (args, kwargs)
                )
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        return func(*args, **kwargs)


def _is_eligible(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.dtype != torch.float64)


def _dtype_for(rule: str | None, values: tuple[Any, ...]) -> Any:
    if rule == _LOWER:
        return torch.get_autocast_dtype("cuda")
    if rule == _WIDEST:
        dtypes = [each.dtype for each in tensors_in(values) if _is_eligible(each)]
        return reduce(torch.promote_types, dtypes) if dtypes else None
    if rule == _FLOAT32_UNLESS_GIVEN and any(isinstance(each, torch.dtype) for each in values):
        return None
    return rule and torch.float32
