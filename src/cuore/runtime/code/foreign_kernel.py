"""A kernel that another library loaded, presented as a library of one kernel."""

from typing import NamedTuple

from cuore.backends.base import Function
from cuore.runtime.context import Context
from cuore.status import Status


class _OneKernel(NamedTuple):
    kernel_names: tuple[str]
    only: Function

    def function(self, name: str) -> Function | None:
        return self.only


class ForeignLibrary:
    source = None

    def __init__(self, handle: int, owner: object) -> None:
        self._handle = handle
        self._owner = owner

    def on(self, context: Context) -> _OneKernel:
        hardware = context._state.hardware
        found = hardware.adopt_kernel(context._native, self._handle) if 0 < self._handle < 2**64 else None
        if found is None:
            raise Status.INVALID_HANDLE.error(
                f"{self._handle:#x} is not the handle of a kernel that {context.device!r} can run"
            )
        return _OneKernel((found[0],), found[1])
