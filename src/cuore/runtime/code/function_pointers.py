"""Whose functions a variable points to. Each build of a module has its own, at other addresses."""

from typing import TYPE_CHECKING

from cuore.backends.base import Variable
from cuore.compiler.reflection.layout import POINTER_SIZE, Layout

if TYPE_CHECKING:
    from cuore.runtime.code.library import Library

_FIRST_BUILD = 0


class FunctionPointers:
    """Follows one variable from launch to launch. A change is put down to the build that used it last."""

    def __init__(self, layout: Layout) -> None:
        self._offsets = list(layout.pointer_offsets())
        self._seen: dict[int, bytes] = {}  # by the address of each copy
        self._last_user = _FIRST_BUILD
        self._author: int | None = None  # None while it is null or as initialised, which suits every build

    def note_assignment(self) -> None:
        self._last_user = _FIRST_BUILD

    def observe(self, memory: Variable, initial: bytes) -> None:
        """Look at one copy of the variable, which held `initial` when it was loaded."""
        now, at_first = self._pointers(memory.read()), self._pointers(initial.ljust(memory.size, b"\0"))
        if now != self._seen.get(memory.address, at_first):
            self._author = self._last_user if any(now) and now != at_first else None
        self._seen[memory.address] = now

    def admit(self, library: "Library") -> bool:
        """Whether a kernel of `library` may use the variable. If so, it is taken to be launched."""
        build = id(library) if library.base else _FIRST_BUILD
        if self._author not in (None, build):
            return False
        self._last_user = build
        return True

    def _pointers(self, data: bytes) -> bytes:
        return b"".join(data[at : at + POINTER_SIZE] for at in self._offsets)
