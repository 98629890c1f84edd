"""The table of handlers.

A handler takes a call's arguments as integers: a `dim3` as three, and any other struct by its address. It
returns None or a status, or raises. One name may have several handlers, for versions that differ in their
number of arguments.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., int | None])


class Handler(NamedTuple):
    function: Callable[..., int | None]
    needs_context: bool

    def takes(self, count: int) -> bool:
        code = self.function.__code__
        takes_more = bool(code.co_flags & 4)
        least = code.co_argcount - len(self.function.__defaults__ or ())
        return least <= count and (takes_more or count <= code.co_argcount)


HANDLERS: dict[str, list[Handler]] = {}


def api(names: str, *, needs_context: bool = True) -> Callable[[_Function], _Function]:
    """Handle the calls in `names`, which have no suffix for a version or a stream.

    A call that needs a context fails after a kernel's fault, and in the driver also if none is current.
    """

    def register(function: _Function) -> _Function:
        for name in names.split():
            HANDLERS.setdefault(name, []).append(Handler(function, needs_context))
        return function

    return register
