"""The instruction families. Importing this package fills the table."""

from cuore.simt.instructions import (
    approximate,
    compare,
    convert,
    floating,
    half,
    integer,
    logic,
    move,
    video,
)

__all__ = ["approximate", "compare", "convert", "floating", "half", "integer", "logic", "move", "video"]
