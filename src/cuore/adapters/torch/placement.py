"""Where a tensor is: on the host, in pinned memory or on the device.

The mark is on the storage, so views, `.data` and the tensors that autograd saves all share it. The functions
here are to be called with `__torch_function__` disabled.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch

from cuore import _native
from cuore.adapters.patches import Patches
from cuore.runtime import session

DEVICE = torch.device("cuda", 0)
CPU = torch.device("cpu")
plainly = torch._C.DisableTorchFunction
_MARK = "_cuore_mark"


class Usage:
    """The bytes of the device's storages."""

    current = peak = 0
    has_begun = False
    """Whether any storage has been marked. Until then, calls need not look for marks."""


class Mark:
    """An attribute of a storage that kernels can reach. It dies with the storage."""

    __slots__ = ("__weakref__", "exposed", "is_pinned", "size")

    def __init__(self, size: int, *, is_pinned: bool) -> None:
        self.size, self.is_pinned = 0 if is_pinned else size, is_pinned
        self.exposed = (0, 0)
        Usage.has_begun = True
        Usage.current += self.size
        Usage.peak = max(Usage.peak, Usage.current)

    def expose(self, begin: int, end: int) -> None:
        """Let kernels write these addresses, and no longer those that the storage had before."""
        if (begin, end) != self.exposed:
            _native.forget_memory(*self.exposed)
            _native.remember_memory(begin, end)
            self.exposed = begin, end

    def __del__(self) -> None:
        with suppress(AttributeError, TypeError):  # Python may have cleared this module, as it exits.
            Usage.current -= self.size
            if self.exposed[0]:
                # On a GPU a tensor may be dropped while a kernel that was given its address is still queued.
                for context in _open_contexts():
                    while not context.ends_within(1):
                        pass
                self.expose(0, 0)


def _open_contexts() -> list[_native.Context]:
    started = session._session
    if started is None or started.is_inherited:
        return []
    return [each.open_context._native for each in started._devices.get("cpu", ()) if each.open_context]


def await_kernels() -> None:
    """PyTorch's CPU operators wait for no stream, so this comes before each that uses the device's memory."""
    for context in _open_contexts():
        context.synchronize()


def storage_of(tensor: Any) -> Any:
    """The storage of a tensor's values, or None if it has none."""
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(torch._C._functorch.get_unwrapped(tensor))
        if tensor.layout == torch.sparse_coo:
            return storage_of(tensor._values())
        if tensor.layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
            return storage_of(tensor.detach().values())
        return None


def mark_of(tensor: Any) -> Mark | None:
    return getattr(storage_of(tensor), _MARK, None)


def is_device_storage(storage: Any) -> bool:
    mark = getattr(storage, _MARK, None)
    return mark is not None and not mark.is_pinned


def is_on_device(tensor: Any) -> bool:
    return is_device_storage(storage_of(tensor))


def mark_storage(storage: Any, *, is_pinned: bool = False) -> None:
    if storage is not None and not hasattr(storage, _MARK):
        setattr(storage, _MARK, Mark(storage.nbytes(), is_pinned=is_pinned))


def expose(tensor: Any) -> None:
    """Tell the store guard of a marked tensor, whose address is about to be given out."""
    storage = storage_of(tensor)
    if mark := getattr(storage, _MARK, None):
        begin = storage.data_ptr()
        mark.expose(begin, begin + storage.nbytes())


def tensors_in(values: Iterable[Any]) -> list[Any]:
    """Those among `values`, and in their lists and tuples."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, tuple) or (isinstance(value, list) and not _is_data(value)):
            found += tensors_in(value)
    return found


def _is_data(values: list[Any]) -> bool:
    return len(values) > 64 and isinstance(values[0], int | float)


def names_device(device: Any) -> bool:
    """Whether a `device=` argument means the device. An ordinal that does not exist raises."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError(
            f"CUDA error: invalid device ordinal {device.index}; cuore gives PyTorch one device"
        )
    return bool(device.type == "cuda")


def adapt(patches: Patches) -> None:
    """Have pickles and `torch.save` record the device, as "cuda:0"."""

    def tag(storage: Any) -> str | None:
        if not is_device_storage(getattr(storage, "_untyped_storage", storage)):
            return None
        await_kernels()
        return str(DEVICE)

    def restore(storage: Any, location: str) -> Any:
        if not location.startswith("cuda") or not names_device(location):
            return None
        mark_storage(getattr(storage, "_untyped_storage", storage))
        return storage

    entry = (0, tag, restore)
    torch.serialization.register_package(*entry)
    patches.callback(torch.serialization._package_registry.remove, entry)
