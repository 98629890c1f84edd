"""The base of the options classes, and how an `options` parameter is read."""

from collections.abc import Mapping
from dataclasses import fields
from enum import StrEnum
from typing import Any, SupportsIndex, TypeVar

from cuore import stored

_Options = TypeVar("_Options")


class Options:
    """A dataclass that pickles by its public name and its fields' names. A user's subclass does as usual."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if stored.public_name(type(self)) is None:
            return super().__reduce_ex__(protocol)
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        words = {name: value.value for name, value in values.items() if isinstance(value, StrEnum)}
        return stored.reduce(type(self), **values | words)


def read_options(kind: type[_Options], options: _Options | Mapping[str, Any] | None) -> _Options:
    """`options` as the dataclass `kind`, given as that, as a dict of its fields, or as None."""
    if isinstance(options, kind):
        return options
    if options is None or isinstance(options, Mapping):
        try:
            return kind(**(options or {}))
        except TypeError:
            known = getattr(kind, "__dataclass_fields__", ())
            for name in (str(each) for each in options or () if each not in known):
                from difflib import get_close_matches

                nearest = get_close_matches(name, known, n=1, cutoff=0.7)
                advice = f'did you mean "{nearest[0]}"?' if nearest else f"it has {', '.join(known)}"
                if name == "options":  # As CuPy and `Program` take them.
                    advice = "give each option by its own name"
                raise TypeError(f'{kind.__name__} has no option "{name}"; {advice}') from None
            raise
    raise TypeError(f"options must be {kind.__name__} or a dict, not {type(options).__name__}")
