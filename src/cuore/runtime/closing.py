"""The bases of the objects that have a `close`."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, SupportsInt, TypeVar

_Handle = TypeVar("_Handle", bound=SupportsInt)


class Closeable:
    """Closes at the end of a `with`."""

    __slots__ = ()

    if TYPE_CHECKING:

        def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class HandleOwner(Closeable):
    """Keeps a compiler's handle, if one is asked for, until it is closed or dropped."""

    _is_closed = False
    _handle = 0
    _destroy: "weakref.finalize[Any, Any] | None" = None

    @property
    def is_closed(self) -> bool:
        """Whether it has been closed."""
        return self._is_closed

    def close(self) -> None:
        """End its use. The code and the logs that it made stay valid."""
        self._is_closed, self._handle = True, 0
        if self._destroy:
            self._destroy()

    def _own(self, create: Callable[[], _Handle], destroy: Callable[[_Handle], None]) -> int:
        if not self._handle and not self._is_closed:
            handle = create()
            self._handle, self._destroy = int(handle), weakref.finalize(self, destroy, handle)
        return self._handle
