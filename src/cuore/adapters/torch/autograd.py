"""The backward pass: the mode is on for the program's code in it, and its gradients are where they belong."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorConverter
from torch.autograd.function import BackwardCFunction
from torch.utils import checkpoint

from cuore.adapters.patches import Patches
from cuore.adapters.torch import mode
from cuore.adapters.torch.methods import placed
from cuore.adapters.torch.placement import Usage, await_kernels, is_on_device, plainly
from cuore.errors import UnsupportedError

# An attribute of a custom function's node: the numbers of its outputs that are on the device.
_DEVICE_OUTPUTS = "_cuore_device_outputs"


def _run_backward(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    await_kernels()
    with mode.active():
        return run(*args, **kwargs)


def _note_outputs(result: Any) -> Any:
    outputs = result if isinstance(result, tuple) else (result,)
    with plainly():
        on_device = {
            number: each
            for number, each in enumerate(outputs)
            if isinstance(each, torch.Tensor) and is_on_device(each)
        }
        for each in on_device.values():
            if isinstance(each.grad_fn, BackwardCFunction) and not hasattr(each.grad_fn, _DEVICE_OUTPUTS):
                setattr(each.grad_fn, _DEVICE_OUTPUTS, set(on_device))
    return result


def _call_backward(backward: Callable[..., Any], node: Any, *gradients: Any) -> Any:
    is_boxed = bool(gradients) and isinstance(gradients[0], list)
    for number, gradient in enumerate(gradients[0] if is_boxed else gradients):
        if number in getattr(node, _DEVICE_OUTPUTS, ()):
            placed(gradient, on_device=True)
    result = backward(node, *gradients)
    await_kernels()  # The next node reads the result at once.
    return result


def _make_fake(
    make: Callable[..., Any], converter: Any, fake_mode: Any, t: Any, *rest: Any, **options: Any
) -> Any:
    """Autograd would look for a fake tensor's device among PyTorch's own, and abort the process."""
    with plainly():
        if t.requires_grad and is_on_device(t):
            raise UnsupportedError(
                "the CPU device cannot trace tensors that require gradients, as opcheck and torch.export do; "
                "give them CPU tensors"
            )
    return make(converter, fake_mode, t, *rest, **options)


def adapt(patches: Patches) -> None:
    forward = vars(torch.autograd.Function)["apply"].__func__

    def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        result = forward(cls, *args, **kwargs)
        return _note_outputs(result) if Usage.has_begun else result

    def describe_plainly(tensor: Any) -> Any:
        """A checkpoint first sees a tensor within an operator, where the mode is off."""
        with plainly():
            return describe(tensor)

    checks = checkpoint._allowed_determinism_checks_to_fns
    describe, checks["default"] = checks["default"], describe_plainly
    patches.callback(checks.update, default=describe)
    patches.set(torch.autograd.Function, "apply", classmethod(apply))
    patches.wrap(torch.autograd, "_engine_run_backward", _run_backward)
    patches.wrap(FakeTensorConverter, "from_real_tensor", _make_fake)
    for name in {"apply", "apply_boxed"} & vars(BackwardCFunction).keys():
        patches.wrap(BackwardCFunction, name, _call_backward)
