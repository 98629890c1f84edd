"""Calls into an extension. The function mode cannot see C++, so a dispatch mode takes over within them."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import BuiltinFunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

from torch.utils._python_dispatch import TorchDispatchMode

from cuore.adapters.torch import operators, random
from cuore.adapters.torch.placement import (
    CPU,
    Mark,
    await_kernels,
    expose,
    is_on_device,
    mark_of,
    mark_storage,
    names_device,
    plainly,
    storage_of,
    tensors_in,
)

CALLBACK_NAME = "cuore_is_on_device"
"""A function pointer in each extension, which include/cuore/placement.h defines."""

# The device's storages that C++ has been given, by the address of their StorageImpl.
_device_storages: "WeakValueDictionary[int, Mark]" = WeakValueDictionary()
_callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(lambda address: address in _device_storages)
# From the first element to the last, of each tensor that the present call has been given or has made.
_spans: ContextVar[list[tuple[int, int]]] = ContextVar("spans")


def arrays() -> list[tuple[int, int]]:
    """Those spans. C++ passes bare pointers, so of tensors that overlap, one may be into any."""
    merged: list[tuple[int, int]] = []
    for begin, end in sorted(_spans.get([])):
        if merged and begin < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((begin, end))
    return merged


def _hand_over(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        if mark := mark_of(tensor):
            expose(tensor)
            if tensor.numel():
                last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
                _spans.get([]).append((tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize))
            if not mark.is_pinned:
                _device_storages[storage_of(tensor)._cdata] = mark


class _ExtensionMode(TorchDispatchMode):  # type: ignore[misc]
    """It also sees the steps of PyTorch's composite operators, whose temporaries are on no device.

    So it cannot refuse a mixture, and takes a result for the device's if any argument is.
    """

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled, and the default would import the compiler.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), func._opname
        with plainly():
            inputs = tensors_in((*args, *kwargs.values()))
            on_device = any(map(is_on_device, inputs[:1] if name == "copy_" else inputs))
            if (device := kwargs.get("device")) is not None and names_device(device):
                on_device, kwargs["device"] = True, CPU
            elif device is not None and name == "_to_copy":
                on_device = False
            if is_pinned := bool(kwargs.get("pin_memory")):
                kwargs["pin_memory"] = False
            await_kernels()
            result = random.call(name, func, args, kwargs, on_device=on_device)
            if on_device or is_pinned:
                outputs = tensors_in((result,))
                for each in outputs:
                    mark_storage(storage_of(each), is_pinned=is_pinned)
                _hand_over(outputs)
        return result


@contextmanager
def _within_extension(arguments: Iterable[Any]) -> Iterator[None]:
    outer = _spans.set([])
    try:
        with plainly():
            _hand_over(tensors_in(arguments))
        with _ExtensionMode():
            yield
    finally:
        _spans.reset(outer)
    await_kernels()


def _wrap_functions(owner: Any) -> None:
    """Those of a module that pybind11 made, of its classes and of its submodules."""

    def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with _within_extension((*args, *kwargs.values())):
                return function(*args, **kwargs)

        return call

    for name, value in list(vars(owner).items()):
        is_method = type(value).__name__ == "instancemethod" and not name.startswith("_pybind11")
        if is_method or (isinstance(value, BuiltinFunctionType) and isinstance(owner, ModuleType)):
            setattr(owner, name, wrapped(value))
        elif isinstance(owner, ModuleType) and (
            (isinstance(value, ModuleType) and value.__name__.startswith(f"{owner.__name__}."))
            or (isinstance(value, type) and value.__module__ == owner.__name__)
        ):
            _wrap_functions(value)


def connect(library: ctypes.CDLL, module: object, operator_names: Iterable[str]) -> None:
    """Make an extension that has just been loaded ready for device tensors."""
    ctypes.c_void_p.in_dll(library, CALLBACK_NAME).value = ctypes.cast(_callback, ctypes.c_void_p).value
    operators.SCOPES.update({name.partition(".")[0]: _within_extension for name in operator_names})
    if isinstance(module, ModuleType):
        _wrap_functions(module)
