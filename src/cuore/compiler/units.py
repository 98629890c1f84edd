"""A program of several files. Each is compiled as relocatable code, as by `nvcc -rdc`, and then linked."""

import re
from collections.abc import Sequence
from dataclasses import replace

from cuore.compiler import linking
from cuore.compiler.pipeline import ProgramCache, compile_source
from cuore.compiler.reflection.demangle import split_template
from cuore.compiler.reflection.templates import read_templates
from cuore.compiler.source import Compiled, Source, Target

_RELOCATABLE, _LTO = "--relocatable-device-code=true", "--dlink-time-opt"


def compile_units(source: Source, arch: str, target: Target, store: ProgramCache | None) -> Compiled:
    """Each file has its own entry in the cache, so an edit compiles only the file that it is in."""
    parts = []
    for unit in units_of(source):
        kind: Target = "ltoir" if _LTO in unit.flags else target if unit.language == "c++" else "ptx"
        parts.append(linking.Part(kind, unit.name, compile_source(unit, arch, kind, store), unit))
    flags = ["-lto", *["-lineinfo"] * ("--generate-line-info" in source.flags)] * (_LTO in source.flags)
    linked = linking.link(parts, arch, flags, "cubin" if target == "cubin" else "ptx")
    return replace(linked, log="".join(part.compiled.log for part in parts) + linked.log)


def units_of(source: Source) -> list[Source]:
    """The files of `source`, each with the program's flags and with the name expressions that are its own."""
    flags = (*(flag for flag in source.flags if flag != _RELOCATABLE), _RELOCATABLE)
    cxx = [unit for unit in source.units if unit.language == "c++"]
    homes = {expression: _home(cxx, expression) for expression in source.name_expressions}
    return [
        replace(unit, flags=flags, name_expressions=tuple(each for each in homes if homes[each] is unit))
        if unit.language == "c++"
        else unit
        for unit in source.units
    ]


def _home(units: Sequence[Source], expression: str) -> Source:
    """The file that defines the template, and of several such the one that knows most of its arguments."""
    name, words = split_template(expression)[0], set(re.findall(r"\w+", expression))

    def fitness(unit: Source) -> tuple[bool, int]:
        texts = unit.files.values()
        defines = any(each.is_defined and each.is_named(name) for each in read_templates(texts))
        return defines, sum(any(re.search(rf"\b{word}\b", text) for text in texts) for word in words)

    return max(units, key=fitness)
