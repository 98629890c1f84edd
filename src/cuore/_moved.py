"""Where the things that old pickles name are now.

Pickle imports a module and takes a name from it. For a module that has moved, the finder below supplies a
stand-in that looks each name up here. Python asks it last, so it costs other imports nothing. A package from
which a module has moved must import this one.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_FORMAT_1 = "cuore._format1"

# Each module of format 1, with the module that has its names now. "module:name" is for a single name.
MOVED = {
    "cuore.compat.old": "cuore.experimental",
    "cuore.compat.old.code": "cuore.experimental",
    "cuore.compat.old.code:_unpickle": f"{_FORMAT_1}:read_experimental_code",
    "cuore.compat.old.code:Linker": f"{_FORMAT_1}:ExperimentalLinker",
    "cuore.compat.old.devices": "cuore.experimental",
    "cuore.compat.old.devices:default_stream": "cuore.experimental._stream:default_stream",
    "cuore.compat.old.kernels": "cuore.experimental",
    "cuore.compat.old.kernels:Kernel": "cuore.experimental._module:Kernel",
    "cuore.compat.old.memory": "cuore.experimental",
    "cuore.module:_unpickle": f"{_FORMAT_1}:read_module",
    "cuore.runtime.buffer": "cuore.runtime.memory.buffer",
    "cuore.runtime.copy_options": "cuore.runtime.memory.copy_options",
    "cuore.runtime.globals": "cuore.runtime.code.variables",
    "cuore.runtime.graph": "cuore.graph",
    "cuore.runtime.graph_builder": "cuore.graph",
    "cuore.runtime.graph_memory": "cuore",
    "cuore.runtime.host": "cuore",
    "cuore.runtime.host_functions": "cuore",
    "cuore.runtime.kernel": "cuore.runtime.code.kernel",
    "cuore.runtime.launch": "cuore",
    "cuore.runtime.library": "cuore.runtime.code.library",
    "cuore.runtime.library:Flavor": "cuore.runtime.code.library:DeviceTarget",
    "cuore.runtime.library:Library": f"{_FORMAT_1}:read_library",
    "cuore.runtime.linker": _FORMAT_1,
    "cuore.runtime.linker_options": "cuore",
    "cuore.runtime.managed_memory": "cuore",
    "cuore.runtime.memory_resources": "cuore.runtime.memory.resources",
    "cuore.runtime.object_code": "cuore",
    "cuore.runtime.object_code:_unpickle": f"{_FORMAT_1}:read_code",
    "cuore.runtime.object_code:_unpickle_kernel": f"{_FORMAT_1}:read_kernel",
    "cuore.runtime.occupancy": "cuore.runtime.code.occupancy",
    "cuore.runtime.program": "cuore",
    "cuore.runtime.program_cache": "cuore.utils",
    "cuore.runtime.program_options": "cuore",
    "cuore.runtime.registration": "cuore",
    "cuore.runtime.view": "cuore.utils",
}


def find(module: str, name: str) -> object:
    """What `name` in `module` has become. It serves as that module's `__getattr__`."""
    place = MOVED.get(f"{module}:{name}") or MOVED.get(module)
    if place is None or name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, new_name = place.partition(":")
    return getattr(import_module(home), new_name or name)


class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: find(module.__name__, name)


sys.meta_path.append(Finder())
