"""The layout of any type of a program, by its name."""

import re
from contextlib import suppress
from dataclasses import replace

from cuore.compiler.pipeline import compile_source
from cuore.compiler.reflection.layout import Layout, layout_named
from cuore.compiler.signature import NameNotFoundError
from cuore.compiler.source import Compiled, Source
from cuore.errors import InvalidValueError, NVRTCError

_KERNEL = "cuore_type_lookup"


def find_layout(name: str, compiled: Compiled, source: Source | None, arch: str) -> Layout:
    """`compiled` came of `source`. A type that no kernel or variable has is compiled for, and cached."""
    name = " ".join(name.split())
    known = [parameter.known_layout for kernel in compiled.kernels for parameter in kernel.parameters or ()]
    known += [variable.layout for variable in compiled.variables if variable.layout]
    for layout in (*(each.core for each in known), layout_named(name)):
        if layout.name == name and layout.core.kind != "opaque":
            return layout
    if source is None or source.language != "c++":
        raise InvalidValueError(f"the layout of {name} needs the C++ source, which this code does not have")
    if source.units:
        from cuore.compiler.units import units_of

        *first, source = sorted(units_of(source), key=lambda unit: unit.language == "c++")
        for unit in first:
            with suppress(InvalidValueError):
                return find_layout(name, compiled, unit, arch)
    # A kernel that points to the type gets its layout as any other does.
    text = (
        f'{source.text}\n#line 1 "{_KERNEL}"\nusing {_KERNEL}_t = {name};\n'
        f"__global__ void {_KERNEL}({_KERNEL}_t* value, unsigned* size) {{ *size = sizeof *value; }}\n"
    )
    flags = tuple(flag for flag in source.flags if flag not in ("--std=c++03", "--dlink-time-opt"))
    try:
        kernels = compile_source(
            replace(source, text=text, flags=flags, name_expressions=()), arch, "ptx"
        ).kernels
    except NVRTCError as error:
        if (reason := re.search(rf"^{_KERNEL}\(\d+\): error[^:]*: (.*)", str(error), re.MULTILINE)) is None:
            raise
        raise NameNotFoundError(f'{source.name} has no complete type "{name}": {reason[1]}') from None
    pointer = next(each.parameters[0] for each in kernels if each.name == _KERNEL and each.parameters)
    found = pointer.known_layout.element
    if found is None or found.item.kind == "opaque":
        raise InvalidValueError(f"the compiler does not describe the layout of {name}")
    return found
