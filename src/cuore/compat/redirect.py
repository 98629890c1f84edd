"""The import hook behind `cuore run`. It takes `cuda.core` and leaves the rest of `cuda` alone."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from cuore.compat.layout import ALIASES, MODULES, ROOT, VERSIONS


class Redirection:
    """Makes `cuda.core` import as cuore until it is closed, when what was imported before comes back."""

    def __init__(self) -> None:
        self._displaced = _evict()
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        """Remove the redirection."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            _evict()
            sys.modules.update(self._displaced)
            if ROOT in self._displaced:
                vars(sys.modules["cuda"])["core"] = self._displaced[ROOT]

    def __enter__(self) -> "Redirection":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in MODULES and name not in ALIASES:
            return None
        return ModuleSpec(name, self, origin="cuore", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in ALIASES:
            _fill_from_module(module, ALIASES[module.__name__])
        else:
            _fill_from_table(module, MODULES[module.__name__])


def install() -> Redirection:
    """Make `cuda.core` and `cuda.core.experimental` import as cuore in this process.

    Call it before anything imports them. To undo it, close the result or use it in `with`.
    """
    return Redirection()


def _evict() -> dict[str, ModuleType]:
    if "cuda" in sys.modules:
        vars(sys.modules["cuda"]).pop("core", None)
    names = [name for name in sys.modules if name == ROOT or name.startswith(f"{ROOT}.")]
    return {name: sys.modules.pop(name) for name in names}


def _fill_from_module(module: ModuleType, home: str) -> None:
    source = import_module(home)

    def find(name: str) -> object:
        if name.startswith("__") or not hasattr(source, name):
            raise _missing(module, name)
        return getattr(source, name)

    names = getattr(source, "__all__", None) or [name for name in vars(source) if not name.startswith("_")]
    vars(module).update(__all__=list(names), __getattr__=find, __dir__=lambda: list(names))


def _fill_from_table(module: ModuleType, homes: dict[str, str]) -> None:
    """`homes` maps each name to the module that has it. Nothing is imported until a name is asked for."""

    def find(name: str) -> object:
        child = f"{module.__name__}.{name}"
        if name in homes:
            value = vars(module)[name] = getattr(import_module(homes[name]), name)
            return value
        if child in MODULES or child in ALIASES:
            return import_module(child)
        raise _missing(module, name)

    children = [path.rpartition(".") for path in (*MODULES, *ALIASES)]
    names = [*homes, *(name for parent, _, name in children if parent == module.__name__)]
    public = [name for name in names if not name.startswith("_") and name not in ("experimental", "typing")]
    vars(module).update(__all__=public, __getattr__=find, __dir__=lambda: names)
    if module.__name__ in VERSIONS:
        vars(module)["__version__"] = VERSIONS[module.__name__]


def _missing(module: ModuleType, name: str) -> AttributeError:
    return AttributeError(
        f"module {module.__name__!r}, as cuore provides it, has no attribute {name!r}", name=name, obj=module
    )
