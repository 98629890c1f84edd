"""What `cuore.compile` is given, be it text, a file or several of those, as one program."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuore.compiler.cxx.includes import embed_headers
from cuore.compiler.images import is_ptx
from cuore.compiler.source import Source
from cuore.compiler.text import decode, encode, read_text, tidy
from cuore.errors import InvalidValueError
from cuore.runtime.code.object_code import ObjectCode
from cuore.runtime.code.program import make_source, with_expressions
from cuore.runtime.code.program_options import ProgramOptions
from cuore.runtime.options import read_options

Code = str | bytes | os.PathLike[str]

# No program is one word, or one line without a semicolon or a brace that ends as a file's name does.
_FILE_NAME = re.compile(r"(?!//)([\w./~-]+|(?!#)[^\n;{}]*\.[A-Za-z]\w{0,5})")
_BINARIES = {".cubin": ObjectCode.from_cubin, ".fatbin": ObjectCode.from_fatbin}


def read_program(
    given: Code | Iterable[Code], name_expressions: Iterable[str], options: Mapping[str, Any]
) -> Source | ObjectCode:
    """The source to compile or, if it needs no compiler, the code itself."""
    settings = read_options(ProgramOptions, options)
    codes = _listed(given)
    if len(codes) > 1:
        source = _linked_source(codes, settings)
        if name_expressions and all(unit.language != "c++" for unit in source.units):
            raise InvalidValueError("name expressions need C++ source, and this is PTX")
    else:
        if (path := _path_of(codes[0])) and (load := _BINARIES.get(path.suffix.lower())):
            if unused := sorted(options.keys() - {"name"}) + ["name_expressions"] * bool(name_expressions):
                raise InvalidValueError(
                    f"{path.name} is already compiled, and cannot take {', '.join(unused)}"
                )
            return load(path, name=options.get("name") or str(path))
        text, settings = _read(codes[0], settings, has_name="name" in options)
        if is_ptx(text) and options.keys() <= {"name"} and not name_expressions:
            return ObjectCode.from_ptx(encode(text), name=settings.name or "")
        source = make_source(text, "ptx" if is_ptx(text) else "c++", settings)
    return embed_headers(replace(with_expressions(source, name_expressions), allows_host_code=True))


def _listed(given: Code | Iterable[Code]) -> list[Code]:
    # These iterate, but not over sources.
    is_one = isinstance(given, str | bytes | bytearray | memoryview | Mapping) or hasattr(given, "read")
    codes: list[Any] = list(given) if isinstance(given, Iterable) and not is_one else [given]
    for code in codes:
        if not isinstance(code, str | bytes | os.PathLike):
            raise TypeError(f"compile takes source, a path or a list of those, not {type(code).__name__}")
    if not codes:
        raise InvalidValueError("the list of sources to compile is empty")
    return codes


def _path_of(code: Code) -> Path | None:
    if isinstance(code, bytes) or (isinstance(code, str) and not _FILE_NAME.fullmatch(code)):
        return None
    return Path(code).absolute()


def _read(code: Code, settings: ProgramOptions, *, has_name: bool) -> tuple[str, ProgramOptions]:
    if (path := _path_of(code)) is None:
        return decode(code) if isinstance(code, bytes) else tidy(str(code)), settings
    text = read_text(path)
    if path.suffix.lower() == ".ptx" and not is_ptx(text):
        raise InvalidValueError(f"{path} is not PTX, which starts with a .version directive")
    return text, _for_file(path, settings, has_name=has_name, is_cxx=not is_ptx(text))


def _linked_source(codes: Sequence[Code], settings: ProgramOptions) -> Source:
    if settings.relocatable_device_code is False:
        raise InvalidValueError("several sources are linked, so relocatable_device_code cannot be False")
    units: dict[str, Source] = {}
    for number, code in enumerate(codes, 1):
        if (path := _path_of(code)) and path.suffix.lower() in (*_BINARIES, ".o", ".a", ".ltoir"):
            raise InvalidValueError(f"{path.name} is already compiled; link it with cuore.Linker")
        text, own = _read(code, replace(settings, name=f"source_{number}"), has_name=False)
        unit = Source(text, own.name or "", "ptx") if is_ptx(text) else make_source(text, "c++", own)
        if unit.name in units:
            raise InvalidValueError(f"{unit.name} is listed twice")
        units[unit.name] = embed_headers(replace(unit, allows_host_code=True))
    flags = next((unit.flags for unit in units.values() if unit.language == "c++"), ())
    is_named = settings.name not in (None, ProgramOptions.name)
    name = str(settings.name) if is_named else " + ".join(Path(each).name for each in units)
    return Source("", name, flags=flags, is_self_contained=True, units=tuple(units.values()))


def _for_file(path: Path, settings: ProgramOptions, *, has_name: bool, is_cxx: bool) -> ProgramOptions:
    """The compiler looks for headers beside the program's name."""
    if not has_name:
        return replace(settings, name=str(path))
    given = settings.include_path or ()
    folders = [given] if isinstance(given, str | os.PathLike) else given
    return replace(settings, include_path=[path.parent, *folders]) if is_cxx else settings
