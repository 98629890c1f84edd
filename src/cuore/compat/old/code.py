"""0.3's programs, which have another default name, and the code that leads from them to 0.3's kernels."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from cuore.compat.old.adoption import adopt, counterpart
from cuore.runtime import linker, object_code, program, program_options

_ALL_FIELDS = [field.name for field in fields(program_options.ProgramOptions)]
_POSITIONAL = [
    name for name in _ALL_FIELDS[: _ALL_FIELDS.index("minimal") + 1] if name != "use_bundled_headers"
]


class ProgramOptions(program_options.ProgramOptions):
    def __init__(self, *values: Any, **named: Any) -> None:
        if len(values) > len(_POSITIONAL):
            raise TypeError(f"ProgramOptions takes at most {len(_POSITIONAL)} positional arguments")
        placed = dict(zip(_POSITIONAL, values, strict=False))
        if "name" not in placed:
            named.setdefault("name", "<default program>")
        super().__init__(**placed, **named)


@counterpart("get_kernel")
class ObjectCode(object_code.ObjectCode):
    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, super().__reduce__()


def _unpickle(rebuild: Any, state: tuple[Any, ...]) -> Any:
    return adopt(rebuild(*state))


@counterpart("compile")
class Program(program.Program):
    def __init__(self, code: str, code_type: str, options: Any = None) -> None:
        if options is None or isinstance(options, Mapping):
            options = ProgramOptions(**(options or {}))
        super().__init__(code, code_type, options)


@counterpart("link")
class Linker(linker.Linker):
    pass
