"""PTX text to a typed, printable IR, and linking."""

from cuore.ptx.importing import import_variables, names_used_by
from cuore.ptx.linker import link
from cuore.ptx.parser import parse
from cuore.ptx.printer import format_instruction, format_module

__all__ = ["format_instruction", "format_module", "import_variables", "link", "names_used_by", "parse"]
