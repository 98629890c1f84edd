"""The import hook behind `cuore run`. It takes `cuda.core` and leaves the rest of `cuda` alone."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from cuore.adapters.hook import AdapterHook
from cuore.compat.layout import ALIASES, MODULES, ROOT, VERSION


class Redirection:
    """Makes `cuda.core` import as cuore until it is closed, when what was imported before comes back."""

    def __init__(self) -> None:
        self._adapters: AdapterHook | None = None
        self._displaced = _evict()
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        """Remove the redirection."""
        if self._adapters:
            self._adapters.close()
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
        if name not in MODULES and not ((alias := _alias_of(name)) and find_spec(alias)):
            return None
        return ModuleSpec(name, self, origin="cuore", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if alias := _alias_of(module.__name__):
            sys.modules[module.__name__] = import_module(alias)  # An import gives what it then finds there.
        else:
            _fill(module, MODULES[module.__name__])


def install() -> Redirection:
    """Make `cuda.core` and `cuda.core.experimental` import as cuore in this process.

    Unless kernels run on a GPU, it also has Triton, PyTorch and other CUDA libraries use the CPU device.
    Call it before anything imports them. To undo it, close the result or use it in `with`.
    """
    redirection = Redirection()
    try:
        redirection._adapters = AdapterHook()
    except BaseException:
        redirection.close()
        raise
    return redirection


def _evict() -> dict[str, ModuleType]:
    if "cuda" in sys.modules:
        vars(sys.modules["cuda"]).pop("core", None)
    names = [name for name in sys.modules if name == ROOT or name.startswith(f"{ROOT}.")]
    return {name: sys.modules.pop(name) for name in names}


def _alias_of(name: str) -> str | None:
    """The module of cuore that is the module `name`, if there is one."""
    rest = name.removeprefix(f"{ROOT}.")
    return f"cuore.{rest}" if rest != name and rest.partition(".")[0] in ALIASES else None


def _fill(module: ModuleType, homes: dict[str, str]) -> None:
    """`homes` maps each name to the module that has it. Nothing is imported until a name is asked for."""
    paths = [path.rpartition(".") for path in (*MODULES, *(f"{ROOT}.{name}" for name in ALIASES))]
    children = [name for parent, _, name in paths if parent == module.__name__]

    def find(name: str) -> object:
        if name in homes:
            value = vars(module)[name] = getattr(import_module(homes[name]), name)
            return value
        if name in children:
            return import_module(f"{module.__name__}.{name}")
        raise AttributeError(
            f"module {module.__name__!r}, as cuore provides it, has no attribute {name!r}",
            name=name,
            obj=module,
        )

    names = [*homes, *children]
    public = [name for name in names if not name.startswith("_") and name not in ("experimental", "typing")]
    vars(module).update(__all__=public, __getattr__=find, __dir__=lambda: names)
    if module.__name__ in (ROOT, f"{ROOT}._version"):
        vars(module)["__version__"] = VERSION
