"""`cuore run`: Python, with `cuda.core` resolved to cuore."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from cuore.errors import InvalidValueError

_STARTUP = Path(__file__).parents[1] / "compat" / "startup"


def become_python(arguments: Sequence[str]) -> NoReturn:
    """Replace this process with `python *arguments`.

    The program so gets Python's own argv, path, tracebacks, signals and exit status. The redirection comes in
    through PYTHONPATH, which its child processes inherit.
    """
    environment = redirecting_environment(arguments)
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, *arguments], environment)


def redirecting_environment(arguments: Sequence[str]) -> dict[str, str]:
    """This process's environment, changed so that `python *arguments` gets cuore for `cuda.core`."""
    for word in arguments:
        if not word.startswith("-") or word.startswith(("--", "-c", "-m")):
            break
        if word[1:2] not in "WX" and (ignored := set(word.partition("m")[0].partition("c")[0]) & set("EIS")):
            raise InvalidValueError(
                f"Python's -{min(ignored)} would skip the start-up code that redirects cuda.core; leave it "
                "out, or call cuore.compat.install() in the program"
            )
    paths = [str(_STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
