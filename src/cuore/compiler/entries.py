"""Compiled code as an entry of a cache."""

from collections.abc import Sequence
from typing import NamedTuple

from cuore.compiler.libraries import Stamp
from cuore.compiler.source import Compiled
from cuore.stored import plain


class _Entry(NamedTuple):
    compiled: Compiled
    stamps: tuple[Stamp, ...]


def encode(compiled: Compiled, stamps: Sequence[Stamp] = ()) -> bytes:
    """`stamps` are of the files that the code depends on, and that its key does not cover."""
    return plain.dumps(_Entry(compiled, tuple(stamps)))


def decode(value: bytes | None) -> Compiled | None:
    """None for an entry that is missing, damaged or out of date."""
    try:
        compiled, stamps = plain.loads(_Entry, value or b"")
        return compiled if compiled.code and all(stamp.is_current for stamp in stamps) else None
    except ValueError:
        return None
