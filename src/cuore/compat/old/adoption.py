"""How the objects that cuore makes for a 0.3 object become 0.3 objects themselves."""

from collections.abc import Callable
from functools import wraps
from inspect import getattr_static
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)

CONVERSIONS: dict[type, Callable[[Any], Any]] = {}
"""For each of cuore's classes that 0.3 sees differently, what turns an instance into 0.3's."""


def adopt(value: Any) -> Any:
    """0.3's counterpart of `value`, or of each of a tuple's items."""
    if type(value) is tuple:
        return tuple(map(adopt, value))
    convert = CONVERSIONS.get(type(value))
    return value if convert is None else convert(value)


def counterpart(*makers: str) -> Callable[[_Class], _Class]:
    """Mark a subclass, which adds no state, as 0.3's form of its base.

    `makers` are the inherited methods and properties whose results must be adopted in turn.
    """

    def register(kind: _Class) -> _Class:
        def reclass(value: Any) -> Any:
            value.__class__ = kind
            return value

        base = kind.__bases__[0]
        CONVERSIONS.setdefault(base, reclass)
        for name in makers:
            member = getattr_static(base, name)
            if isinstance(member, property):
                setattr(kind, name, property(_adopting(member.__get__), doc=member.__doc__))
            elif isinstance(member, staticmethod | classmethod):
                setattr(kind, name, staticmethod(_adopting(getattr(base, name))))
            else:
                setattr(kind, name, _adopting(member))
        return kind

    return register


def _adopting(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def adopting(*arguments: Any, **keywords: Any) -> Any:
        return adopt(function(*arguments, **keywords))

    return adopting
