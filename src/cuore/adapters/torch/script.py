"""TorchScript, whose interpreter the function mode cannot see. A call of it is as one into an extension."""

from collections.abc import Callable
from typing import Any

import torch

from cuore.adapters.patches import Patches
from cuore.adapters.torch.extension import calls
from cuore.adapters.torch.placement import Usage, is_on_device, mark_storage, plainly, storage_of, tensors_in


def _call(call: Callable[..., Any], script: Any, /, *args: Any, **kwargs: Any) -> Any:
    with plainly():
        inputs = tensors_in((*args, *kwargs.values())) if Usage.has_begun else []
        on_device = any(map(is_on_device, inputs))
    if not on_device:
        return call(script, *args, **kwargs)
    with calls.within_extension(inputs):
        result = call(script, *args, **kwargs)
    with plainly():  # To a script `x.device` is the CPU, so what it made there has no mark yet.
        given = [storage_of(each) for each in inputs]
        for storage in map(storage_of, tensors_in((result,))):
            if not any(storage is each for each in given):
                mark_storage(storage)
    return result


def adapt(patches: Patches) -> None:
    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.wrap(kind, "__call__", _call)
