"""Compiled code, loaded on each device that comes to need it."""

import threading
from weakref import WeakKeyDictionary

from cuore import _native
from cuore.backends.base import LoadedCode
from cuore.runtime.context import Context


class Library:
    """PTX text, a cubin or a fatbin. Each device gets one copy of it, and so of its variables."""

    def __init__(self, code: bytes) -> None:
        self._code = code
        self._lock = threading.Lock()
        self._loaded: WeakKeyDictionary[Context, LoadedCode] = WeakKeyDictionary()

    def on(self, context: Context) -> LoadedCode:
        context._native.require_open()
        with self._lock:
            if context not in self._loaded:
                self._loaded[context] = context._state.hardware.load(context._native, self._code)
            return self._loaded[context]

    def kernel_names(self) -> tuple[str, ...]:
        """The kernels' lowered names."""
        return tuple(self.on(_native.current_context()).kernel_names)

    @property
    def handle(self) -> int:
        """The CUlibrary on the current device."""
        return self.on(_native.current_context()).handle
