"""The file in which a tool's observer and its Python side note events, as native/tools/log.h describes."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from cuore import host


@contextmanager
def temporary() -> Iterator[str]:
    """The path of a new log. It is not held open, since on Windows that would keep other processes out."""
    import tempfile

    descriptor, path = tempfile.mkstemp(prefix="cuore-log-")
    os.close(descriptor)
    try:
        yield path
    finally:
        with suppress(OSError):
            Path(path).unlink()


def append(path: str, event: str, /, **fields: object) -> None:
    line = json.dumps({"event": event, "process": os.getpid(), **fields}, default=asdict) + "\n"
    host.append(path, line.encode())


def read(path: str) -> Iterator[Any]:
    with Path(path).open("rb") as file:
        yield from read_on(file)


def read_on(file: IO[bytes]) -> Iterator[Any]:
    """The entries from the file's position on. One that a process is still writing is left for next time."""
    for line in file:
        if not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        yield json.loads(line.decode(errors="replace"))
