"""Rewrites api.md from the public names' signatures and docstrings: `python docs/update_api.py`.

Signatures are read from the source, and the extension's from its stubs, so every Python gives the same page.
"""

import ast
import functools
import inspect
import itertools
import sys
from enum import Enum
from importlib import import_module
from pathlib import Path

import cuore

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

<!-- Written by update_api.py, from the docstrings. -->

Whatever has `close` also works in a `with` statement. An `options` parameter takes its class or a dict of the
fields. [The compatibility page](compatibility.md) describes `cuore.experimental`, which is `cuda.core` 0.3.
"""
SUBMODULES = (
    "errors",
    "graph",
    "texture",
    "utils",
    "profiler",
    "system",
    "checkpoint",
    "cache",
    "loader",
    "compat",
    "typing",
)
# Classes that are exported nowhere, with their modules in `cuore`.
REACHED = {
    "Globals": "runtime.code.variables",
    "KernelAttributes": "runtime.code.kernel_attributes",
    "KernelOccupancy": "runtime.code.occupancy",
    **dict.fromkeys(("ClockInfo", "FanInfo", "InforomInfo", "PciInfo", "Temperature"), "system.parts"),
    "MigInfo": "system.device",
}
HOOKS = ("find_spec", "create_module", "exec_module")  # Only the import system calls them.
# What has no docstring of its own.
VALUES = {
    "LEGACY_DEFAULT_STREAM": "The current device's default stream, which synchronises with blocking streams.",
    "PER_THREAD_DEFAULT_STREAM": "The calling thread's own default stream on the current device.",
    "HOST_COPY_FN": "A host function that copies without the GIL; `pack_host_copy_args` makes its data.",
    "DevicePointerType": "An address: an int, the bindings' CUdeviceptr, or None for the null pointer.",
    "DeviceResourcesType": "A sequence of `SMResource` and `WorkqueueResource`.",
    "ProcessStateType": 'One of "running", "locked", "checkpointed" and "failed".',
    "CUDA_BINDINGS_NVML_IS_COMPATIBLE": "Whether the installed cuda.bindings has NVML.",
}


@functools.cache
def _definitions(module):
    path = Path(sys.modules[module].__file__)
    path = Path(cuore.__file__).with_name("_native.pyi") if module == "cuore._native" else path
    return {node.name: node for node in ast.parse(path.read_text("utf-8")).body if hasattr(node, "name")}


def _definition(value):
    return (
        _definitions(value.__module__).get(value.__name__) if value.__module__.startswith("cuore") else None
    )


def _call(name, function):
    """Such as "record(event=None)", without `self` and the annotations."""
    arguments = ast.parse(f"def f({ast.unparse(function.args)}): ...").body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    parts = ast.unparse(arguments).split(", ")
    parts = parts[parts[0] in ("self", "cls") :]
    return f"{name}({', '.join(parts[parts[:1] == ['/'] :])})"


def _doc(owner, name):
    """A method that overrides another has that one's docstring, unless it has its own."""
    docs = (getattr(vars(base)[name], "__doc__", None) for base in owner.__mro__ if name in vars(base))
    return " ".join(next(filter(None, docs), "").split()).replace("|", r"\|")


def _is_descriptor(kind, name):
    member = inspect.getattr_static(kind, name)
    return not name.startswith("_") and inspect.isdatadescriptor(member) and not issubclass(kind, Enum)


def _describe_class(name, kind, public):
    bases = [base for base in kind.__mro__[1:] if base in public]
    nodes = [_definition(base) for base in kind.__mro__ if not any(base in each.__mro__ for each in bases)]
    fields, members, constructor = {}, {}, None
    for node in (member for each in nodes if each for member in each.body):
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            fields.setdefault(node.target.id, f"={ast.unparse(node.value)}" if node.value else "")
        elif isinstance(node, ast.Assign) and _is_descriptor(kind, node.targets[0].id):
            members.setdefault(node.targets[0].id, None)
        elif isinstance(node, ast.FunctionDef) and node.name in ("__init__", "__new__"):
            constructor = constructor or node
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and node.name not in HOOKS:
            members.setdefault(node.name, node)
    is_made = constructor and not isinstance(constructor.body[-1], ast.Raise) and name not in REACHED
    lines = [f"### `{_call(name, constructor) if is_made else name}`", inspect.cleandoc(kind.__doc__ or "")]
    if parents := [each.__name__ for each in kind.__bases__ if each in bases or issubclass(each, Exception)]:
        lines.append(f"Derives from {', '.join(f'`{parent}`' for parent in parents)}.")
    if issubclass(kind, Enum):
        lines.append(f"Members: {', '.join(f'`{member.name}`' for member in kind)}.")
    if fields and not is_made:
        lines.append(f"Fields: {', '.join(f'`{field}{default}`' for field, default in fields.items())}.")
    body = [member for each in nodes if each for member in each.body]
    rows = [
        f"| `{field.target.id}` | {' '.join(doc.value.value.split())} |"
        for field, doc in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr) and field.target.id in fields
    ]
    for member, node in sorted(members.items()):
        is_property = node is None or any("property" in ast.unparse(each) for each in node.decorator_list)
        rows.append(f"| `{member if is_property else _call(member, node)}` | {_doc(kind, member)} |")
    return [*lines, "\n".join(["| Member | Description |", "|---|---|", *rows])] if rows else lines


def _describe(name, value, public):
    if name in VALUES:
        return [f"### `{name}`", VALUES[name]]
    if name != value.__name__:
        return [f"### `{name}`", f"Another name of `{value.__name__}`."]
    if inspect.isclass(value):
        return _describe_class(name, value, public)
    return [f"### `{_call(name, _definition(value))}`", inspect.cleandoc(value.__doc__ or "")]


def updated_page():
    modules = [import_module(f"cuore.{name}") for name in SUBMODULES]
    # One name can mean two things, as `Device` and `system.Device` do.
    homes = {(name, id(getattr(each, name))): each for each in (cuore, *modules) for name in each.__all__}
    public = [getattr(module, name) for (name, _), module in homes.items()]
    public = [value for value in public if inspect.isclass(value)]
    blocks = [INTRODUCTION.strip(), " · ".join(f"[{name}](#cuore{name})" for name in SUBMODULES)]
    for module in (cuore, *modules):
        names = sorted((name for (name, _), home in homes.items() if home is module), key=str.lower)
        blocks += f"## {module.__name__}", module.__doc__.partition("\n\n")[0]
        shared = [name for name in names if getattr(cuore, name, None) is getattr(module, name)]
        if module is not cuore and shared:
            listed = "All of them" if shared == names else ", ".join(f"`{name}`" for name in shared)
            blocks.append(f"Also in `cuore` itself: {listed[0].lower()}{listed[1:]}.")
        for name in names:
            blocks += _describe(name, getattr(module, name), public)
    blocks.append("## Reached through attributes")
    for name, module in REACHED.items():
        blocks += _describe_class(name, getattr(import_module(f"cuore.{module}"), name), public)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
