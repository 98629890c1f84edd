"""`cuore run`: Python, with `cuda.core` resolved to cuore."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from cuore.errors import InvalidValueError

_STARTUP = Path(__file__).parents[1] / "compat" / "startup"


def become_python(arguments: Sequence[str], variables: Mapping[str, str] | None = None) -> NoReturn:
    """Replace this process with `python *arguments`, with `variables` added to its environment.

    The program so gets Python's own argv, path, tracebacks, signals and exit status. The redirection comes in
    through PYTHONPATH, which its child processes inherit.
    """
    for word in arguments:
        if not word.startswith("-") or word.startswith(("--", "-c", "-m")):
            break
        if word[1:2] not in "WX" and (ignored := set(word.partition("m")[0].partition("c")[0]) & set("EIS")):
            raise InvalidValueError(
                f"Python's -{min(ignored)} would skip the start-up code that redirects cuda.core; leave it "
                "out, or call cuore.compat.install() in the program"
            )
    paths = [str(_STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, **(variables or {}), "PYTHONPATH": os.pathsep.join(paths)}
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, *arguments], environment)
