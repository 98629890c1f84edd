"""How an `options` parameter is read."""

from collections.abc import Mapping
from typing import Any, TypeVar

_Options = TypeVar("_Options")


def read_options(kind: type[_Options], options: _Options | Mapping[str, Any] | None) -> _Options:
    """`options` as the dataclass `kind`, given as that, as a dict of its fields, or as None."""
    if isinstance(options, kind):
        return options
    if options is None or isinstance(options, Mapping):
        return kind(**(options or {}))
    raise TypeError(f"options must be {kind.__name__} or a dict, not {type(options).__name__}")
