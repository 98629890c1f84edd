"""The device's random numbers. They come from a CPU generator of its own, and are not those of a GPU."""

import threading
from functools import cache
from typing import Any

import torch

from cuore import host
from cuore.adapters.patches import Patches
from cuore.adapters.torch.placement import CPU, DEVICE, names_device

# Without it, one seed would give the host and the device the same numbers.
_SEED_MASK = 0x9E37_79B9
# Functions in Python that draw numbers, and have no operator's name.
_COMPOSITES = {
    *("dropout1d", "dropout2d", "dropout3d", "gumbel_softmax", "multi_head_attention_forward"),
    *("kaiming_uniform_", "fractional_max_pool2d", "fractional_max_pool3d"),
}
_HostGenerator = torch.Generator
_lock = threading.RLock()


class DeviceGenerator(_HostGenerator):  # type: ignore[misc, valid-type]
    device = DEVICE

    def manual_seed(self, seed: int) -> "DeviceGenerator":
        super().manual_seed(seed ^ _SEED_MASK)
        return self

    def initial_seed(self) -> int:
        return int(super().initial_seed()) ^ _SEED_MASK

    def seed(self) -> int:
        return int(super().seed()) ^ _SEED_MASK

    def clone_state(self) -> "DeviceGenerator":
        clone = DeviceGenerator()
        clone.set_state(self.get_state())
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)


class _AnyGenerator(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_AnyGenerator):  # type: ignore[misc, valid-type]
    """Takes the place of `torch.Generator`, whose constructor the mode does not see."""

    def __new__(cls, device: Any = CPU) -> Any:
        if names_device(device):
            return DeviceGenerator().manual_seed(_HostGenerator().initial_seed())
        return _HostGenerator(device) if cls is Generator else super().__new__(cls, device)


DEFAULT = DeviceGenerator()


@cache
def _draws(name: str) -> bool:
    operator = None if name.startswith("__") else getattr(torch.ops.aten, name, None)
    if not isinstance(operator, torch._ops.OpOverloadPacket):
        return name in _COMPOSITES
    return any(
        torch.Tag.nondeterministic_seeded in getattr(operator, each).tags for each in operator.overloads()
    )


def call(name: str, func: Any, args: Any, kwargs: Any, *, on_device: bool) -> Any:
    """Call `func`, with the generator of the place where its results will be."""
    if (generator := kwargs.get("generator")) is not None:
        if isinstance(generator, DeviceGenerator) != on_device:
            wanted, found = ("cuda", "cpu") if on_device else ("cpu", "cuda")
            raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
        return func(*args, **kwargs)
    if not _draws(name):
        return func(*args, **kwargs)
    with _lock:
        if not on_device:
            return func(*args, **kwargs)
        # Not every operator takes a generator, so the host's is lent the device's state.
        host = torch.default_generator
        state = host.get_state()
        host.set_state(DEFAULT.get_state())
        try:
            return func(*args, **kwargs)
        finally:
            DEFAULT.set_state(host.get_state())
            host.set_state(state)


def _renew_lock() -> None:
    """A forked child must not wait for a thread that only its parent has."""
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()


host.after_fork(_renew_lock)


def adapt(patches: Patches) -> None:
    DEFAULT.manual_seed(torch.initial_seed())
    patches.set(torch, "Generator", Generator)
    patches.set(torch.cuda, "default_generators", (DEFAULT,))
