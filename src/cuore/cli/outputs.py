"""The files that commands write. One misplaced word must not cost the user a file."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from cuore.errors import InvalidValueError


def require_writable(
    path: Path, inputs: Iterable[str | Path], is_earlier_output: Callable[[Path], bool]
) -> None:
    """Raise unless `path` can be written, and is none of `inputs`, and holds nothing but an earlier output.

    The file is neither created nor changed.
    """
    for name in inputs:
        if _is_same(path, name):
            raise InvalidValueError(
                f"the output would replace {name}, which the command uses; name another file"
            )
    if path.is_dir():
        raise InvalidValueError(f"{path} is a folder; name a file for the output")
    if path.is_file() and path.stat().st_size and not is_earlier_output(path):
        raise InvalidValueError(
            f"the output would replace {path}, which this command did not write; "
            "name another file, or remove that one"
        )
    if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        raise InvalidValueError(f"{path} cannot be written; its folder is missing, or permission is denied")


def _is_same(path: Path, name: str | Path) -> bool:
    try:
        return path.samefile(name)
    except OSError:  # One does not exist yet, or `name` is no path at all.
        return os.path.realpath(path) == os.path.realpath(name)
