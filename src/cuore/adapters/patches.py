"""What adapters share: changes that can be undone, and the test of a library's version."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

from cuore.errors import UnsupportedError

_ABSENT = object()


class Patches(ExitStack):
    """The changes made to one library. Closing undoes them, the last first."""

    def set(self, owner: object, name: str, value: object) -> None:
        """Give a module, a class or an object an attribute."""
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if previous is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, previous)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Have calls of a function or method go to `wrapper`, with the original as the first argument."""
        original = getattr(owner, name)

        @wraps(original)
        def call(*args: object, **kwargs: object) -> object:
            return wrapper(original, *args, **kwargs)

        self.set(owner, name, call)

    def set_variable(self, name: str, value: str) -> None:
        """Set an environment variable."""
        if name in os.environ:
            self.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            self.callback(os.environ.pop, name, None)
        os.environ[name] = value


def version_error(library: str, version: str, oldest: str, newest: str) -> UnsupportedError | None:
    """The error for a version outside `oldest` to `newest`. A bound of "3.9" takes in every 3.9.x."""
    have, low, high = (tuple(map(int, re.findall(r"\d+", each))) for each in (version, oldest, newest))
    if low <= have[: len(low)] and have[: len(high)] <= high:
        return None
    wanted = oldest if oldest == newest else f"{oldest} to {newest}"
    return UnsupportedError(
        f"cuore runs {library} {wanted} on the CPU device, and this is {version}; install one of those"
    )


def require_version(library: str, version: str, oldest: str, newest: str) -> None:
    """An adapter reaches into its library, and so refuses a version that it was not written for."""
    if error := version_error(library, version, oldest, newest):
        raise error
