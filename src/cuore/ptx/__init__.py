"""PTX text to a typed, printable IR."""

from cuore.ptx.parser import parse
from cuore.ptx.printer import format_instruction, format_module

__all__ = ["format_instruction", "format_module", "parse"]
