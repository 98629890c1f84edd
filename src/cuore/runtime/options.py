"""How an `options` parameter is read."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

_Options = TypeVar("_Options")


def read_options(kind: type[_Options], options: _Options | Mapping[str, Any] | None) -> _Options:
    """`options` as the dataclass `kind`, given as that, as a dict of its fields, or as None."""
    if isinstance(options, kind):
        return options
    if options is None or isinstance(options, Mapping):
        try:
            return kind(**(options or {}))
        except TypeError as error:
            known = getattr(kind, "__dataclass_fields__", ())
            for name in (str(each) for each in options or () if each not in known):
                nearest = get_close_matches(name, known, n=1, cutoff=0.7)
                advice = f'did you mean "{nearest[0]}"?' if nearest else f"it has {', '.join(known)}"
                if name == "options":  # As CuPy and `Program` take them.
                    advice = "give each option by its own name"
                if f"'{name}'" in str(error):  # Another may be an old spelling, which is taken.
                    raise TypeError(f'{kind.__name__} has no option "{name}"; {advice}') from None
            raise
    raise TypeError(f"options must be {kind.__name__} or a dict, not {type(options).__name__}")
