"""The error for what CuPy has and this package does not."""

from collections.abc import Callable
from typing import NoReturn


def refuse(owner: str, name: str) -> NoReturn:
    """It is an AttributeError, so that a program which looks for a feature finds that it is absent."""
    raise AttributeError(f"{owner}.{name} is not in the CuPy that cuore supplies for the CPU device")


def refuser(module: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` of one of this package's modules."""
    return lambda name: refuse(module.removeprefix("cuore.adapters."), name)
