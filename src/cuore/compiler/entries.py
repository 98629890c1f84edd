"""Compiled code as an entry of a cache."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from cuore.compiler.libraries import Stamp
from cuore.compiler.source import Compiled
from cuore.stored import plain


class _Entry(NamedTuple):
    compiled: Compiled
    stamps: bytes


def encode(compiled: Compiled, stamps: Sequence[Stamp] = ()) -> bytes:
    """`stamps` are of the files that the code depends on, and that its key does not cover."""
    return plain.dumps(_Entry(compiled, encode_stamps(stamps)))


def decode(value: bytes | None) -> Compiled | None:
    """None for an entry that is missing, damaged or out of date."""
    try:
        compiled, stamps = plain.loads(_Entry, value or b"")
    except ValueError:
        return None
    return compiled if compiled.code and current_stamps(stamps) is not None else None


def encode_stamps(stamps: Sequence[Stamp]) -> bytes:
    """There may be thousands, for which records are too slow."""
    return json.dumps(stamps).encode()


def current_stamps(value: bytes | None) -> list[Stamp] | None:
    """None if they are missing or damaged, or if a file has changed."""
    try:
        stored = json.loads(value or b"")
        stamps = [Stamp.of(path) for path, _, _ in stored]
    except (TypeError, ValueError, RecursionError):
        return None
    return stamps if list(map(list, stamps)) == stored else None
