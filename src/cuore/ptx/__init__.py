"""PTX text to a typed, printable IR, and linking."""

from cuore.ptx.borrowing import borrow_variables
from cuore.ptx.linker import link
from cuore.ptx.parser import parse
from cuore.ptx.printer import format_instruction, format_module

__all__ = ["borrow_variables", "format_instruction", "format_module", "link", "parse"]
