"""Operators from outside PyTorch, whose CUDA kernels the dispatcher would never pick for CPU tensors."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload, OpOverloadPacket

from cuore.adapters.torch.placement import is_on_device, plainly, tensors_in

Context = AbstractContextManager[Any]

SCOPES: dict[str, Callable[[Iterable[Any]], Context]] = {}
"""For an operator that an extension defines, by name: what its calls run within, given their arguments."""

# The registration that chooses each operator's kernel, if it needs one.
_choosers: dict[Any, Any] = {}


def is_custom(func: Any) -> bool:
    """Whether it was defined in Python or by an extension. Any other is run as PyTorch's own are."""
    if not isinstance(func, OpOverload | OpOverloadPacket) or _name(func).startswith(("aten::", "prims::")):
        return False
    return _name(func) in SCOPES or any(each._defined_in_python for each in _overloads(func))


def _overloads(func: Any) -> list[Any]:
    return [func] if isinstance(func, OpOverload) else [getattr(func, each) for each in func.overloads()]


def _name(operator: Any) -> str:
    return str(getattr(operator, "_overloadpacket", operator)._qualified_op_name)


def choosing_kernels(func: Any, arguments: Iterable[Any], with_mode: Callable[[], Context]) -> Context:
    """Make ready for a call of `func`, which is to be made within the result."""
    overloads = _overloads(func)
    for overload in overloads:
        prepare(overload, with_mode)
    if any(_choosers[each] for each in overloads):
        return nullcontext()
    return SCOPES.get(_name(func), nullcontext)(arguments)


def prepare(overload: Any, with_mode: Callable[[], Context]) -> None:
    if overload not in _choosers:
        _choosers[overload] = _register_chooser(overload, with_mode)


def _register_chooser(overload: Any, with_mode: Callable[[], Context]) -> Any:
    """BackendSelect is the dispatcher's last step before a device's kernel, after autograd."""
    has = overload.has_kernel_for_dispatch_key
    if has(DispatchKey.BackendSelect) or has(DispatchKey.CompositeImplicitAutograd):
        return None

    def choose(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments = *args, *kwargs.values()
        with plainly():
            on_device = any(map(is_on_device, tensors_in(arguments)))
        keys = DispatchKeySet(DispatchKey.CUDA) if on_device else keys.remove(DispatchKey.BackendSelect)
        with with_mode(), SCOPES.get(_name(overload), nullcontext)(arguments):
            return overload.redispatch(keys, *args, **kwargs)

    library = torch.library.Library(overload.namespace, "FRAGMENT")
    library.impl(overload, choose, "BackendSelect", with_keyset=True)
    return library


def forget() -> None:
    for library in filter(None, _choosers.values()):
        library._destroy()
    _choosers.clear()
