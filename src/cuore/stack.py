"""A large stack for the compilers. They recurse deeply, and a stack overflow would end the process."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from cuore import _native

_Result = TypeVar("_Result")

_ENOUGH_BYTES = 7 << 20  # What is left of the usual 8 MiB, for which the limits on nesting are set.
_NEW_STACK_BYTES = 8 << 20


def with_large_stack(function: Callable[..., _Result], *arguments: object) -> _Result:
    """Call `function` here if this thread's stack is large, or else on a new thread.

    So it must not depend on the current device, or take a lock that the caller holds.
    """
    if _native.free_stack_bytes() >= _ENOUGH_BYTES:
        return function(*arguments)
    return on_new_thread(function, *arguments)


def on_new_thread(function: Callable[..., _Result], *arguments: object) -> _Result:
    return _native.call_on_new_thread(partial(function, *arguments), _NEW_STACK_BYTES)
