"""`register`, for arrays that kernels reach through pointers stored in memory."""

import weakref

from cuore import _native
from cuore.runtime.closing import Closeable


class Registration(Closeable):
    """An array that kernels may store to. It lasts until it is closed or the array dies."""

    def __init__(self, array: object) -> None:
        begin, end = _native.array_extent(array)
        # Watching the array comes first, since that is what can fail.
        self._forget = weakref.finalize(array, _native.forget_memory, begin, end)
        self._forget.atexit = False
        _native.remember_memory(begin, end)
        self.address: int = begin
        """Where the array begins, to put in a pointer table."""

    def close(self) -> None:
        self._forget()


def register(array: object) -> Registration:
    """Let kernels on the CPU device store to a contiguous, writable array that is not among their arguments.

    The CPU device confines stores to memory that it knows, so an array reached through a table of pointers
    must be named here. On a GPU this changes nothing: there the array must be in device or pinned memory. The
    caller keeps the array alive while kernels use it.
    """
    return Registration(array)
