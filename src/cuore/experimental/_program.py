"""`Program` and its options, which have another default name and another order in 1.x."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from cuore.experimental._module import ObjectCode
from cuore.runtime.code import program, program_options

_FIELDS = [field.name for field in fields(program_options.ProgramOptions)]
_POSITIONAL = [name for name in _FIELDS[: _FIELDS.index("minimal") + 1] if name != "use_bundled_headers"]


class ProgramOptions(program_options.ProgramOptions):
    def __init__(self, *values: Any, **named: Any) -> None:
        if len(values) > len(_POSITIONAL):
            raise TypeError(f"ProgramOptions takes at most {len(_POSITIONAL)} positional arguments")
        placed = dict(zip(_POSITIONAL, values, strict=False))
        if "name" not in placed:
            named.setdefault("name", "<default program>")
        super().__init__(**placed, **named)


class Program(program.Program):
    def __init__(self, code: str, code_type: str, options: Any = None) -> None:
        if options is None or isinstance(options, Mapping):
            options = ProgramOptions(**(options or {}))
        super().__init__(code, code_type, options)

    def compile(self, *arguments: Any, **keywords: Any) -> ObjectCode:
        return ObjectCode._sharing(super().compile(*arguments, **keywords))
