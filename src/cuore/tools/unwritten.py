"""Shows the checker the memory that NumPy's and PyTorch's `empty` functions leave unwritten.

Every Python under `cuore check` imports this as it starts, so it imports nothing slow.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FUNCTIONS = {
    "numpy": ("empty", "empty_like"),
    "torch": ("empty", "empty_like", "empty_strided", "Tensor.new_empty", "Tensor.new_empty_strided"),
}
_MOST_BYTES = 1 << 30  # A larger array may be meant to stay mostly untouched, and so out of memory.


class _Watched:
    """An `empty` function. It equals the original, since Numba and PyTorch look functions up in tables."""

    def __init__(self, original: "Callable[..., Any]", is_method: bool) -> None:
        self.__wrapped__, self._is_method = original, is_method
        self.__doc__, self.__module__ = original.__doc__, getattr(original, "__module__", "torch")

    def __call__(self, *args: object, **kwargs: object) -> object:
        array = self.__wrapped__(*args, **kwargs)
        if _watcher in sys.meta_path and kwargs.get("out") is None:
            _poison(array)
        return array

    def __get__(self, instance: object, owner: object = None) -> object:
        return MethodType(self, instance) if self._is_method and instance is not None else self

    def __getattr__(self, name: str) -> object:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return getattr(other, "__wrapped__", other) is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> str:
        return self.__wrapped__.__name__


def _poison(array: "Any") -> None:
    import weakref

    from cuore import _native

    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and type(array) is numpy.ndarray and array.flags.owndata and array.dtype.kind in "biufc":
        owner, begin, size = array, array.__array_interface__["data"][0], array.nbytes
    elif torch and type(array) is torch.Tensor:
        with torch._C.DisableTorchFunction():
            if not array.is_cpu or array.layout is not torch.strided:
                return
            try:
                owner = array.untyped_storage()
                begin, size = owner.data_ptr(), owner.nbytes()
            except RuntimeError:  # A transform such as vmap makes tensors that have no memory.
                return
    else:
        return
    if begin and 0 < size <= _MOST_BYTES:
        _native.note_unwritten(begin, begin + size)
        weakref.finalize(owner, _native.forget_unwritten, begin, begin + size).atexit = False


class _Watcher:
    """An import hook, which also wraps the functions of libraries that are imported later."""

    def __init__(self) -> None:
        self._finding: set[str] = set()
        self.wrapped: list[tuple[object, str, object]] = []

    def wrap(self, library: ModuleType) -> None:
        for path in _FUNCTIONS[library.__name__]:
            holder, _, name = path.rpartition(".")
            owner = getattr(library, holder) if holder else library
            self.wrapped.append((owner, name, vars(owner).get(name)))
            setattr(owner, name, _Watched(getattr(owner, name), bool(holder)))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _FUNCTIONS or name in self._finding:
            return None
        self._finding.add(name)  # Another hook may ask every finder too.
        try:
            spec = next(filter(None, (each.find_spec(name, path, target) for each in sys.meta_path)), None)
        finally:
            self._finding.discard(name)
        if spec and spec.loader and not isinstance(spec.loader, type):
            execute = spec.loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                if self in sys.meta_path and module.__name__ == name:
                    self.wrap(module)

            spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


_watcher = _Watcher()


def watch() -> None:
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
        for name in _FUNCTIONS:
            if (library := sys.modules.get(name)) and not getattr(library.__spec__, "_initializing", False):
                _watcher.wrap(library)


def stop_watching() -> None:
    if _watcher in sys.meta_path:
        sys.meta_path.remove(_watcher)
    while _watcher.wrapped:
        owner, name, original = _watcher.wrapped.pop()
        if isinstance(vars(owner).get(name), _Watched):
            setattr(owner, name, original) if original else delattr(owner, name)
