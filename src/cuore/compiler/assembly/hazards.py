"""PTX that NVIDIA's assembler lets through and then mishandles. It is refused on every device."""

import re

from cuore.errors import CUDAError, InvalidValueError

_MOST_SHARED_ALIGNMENT = 1024
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_SHARED = re.compile(r"\.shared\s+\.align\s+([1-9]\d{3,9}|0[xX][\da-fA-F]{1,8})\b[^;]*?([\w$%]+)\s*[\[;,]")
# The end of an operand such as `r + 1`. That of an address has a bracket.
_ADDEND = re.compile(r"\+[^\[\]+;,]*+[,;]")
_LAST_NAME = re.compile(r"([\w$%]+?)\d*\s*$")
_LONGEST_NAME = 80
# In C++, a string of inline assembly that may have one.
MAY_HAVE_SUM = re.compile(r"""\+(?<!"\+)[ \t(-]*(?:\d\w*|%\d+)[ \t)]*[,;][^"\n]*+(?:"|\n[^"]{0,2000}\)")""")


def check_shared_alignment(ptx: str) -> None:
    """Raise for an alignment that a GPU would ignore."""
    if not any(int(each, 0) > _MOST_SHARED_ALIGNMENT for each, _ in _SHARED.findall(ptx)):
        return
    for alignment, name in _SHARED.findall(_COMMENT.sub(" ", ptx)):
        if int(alignment, 0) > _MOST_SHARED_ALIGNMENT:
            raise InvalidValueError(
                f"the shared variable {name} asks for an alignment of {alignment}, and a GPU gives at most "
                f"{_MOST_SHARED_ALIGNMENT}; declare it larger, and round its address up"
            )


def check_sums(ptx: str) -> None:
    """Raise for a constant added to a register that is no integer, on which the assembler may never return.

    The text is parsed only if it adds to a register at all, which compilers never do.
    """
    before = (ptx[max(each.start() - _LONGEST_NAME, 0) : each.start()] for each in _ADDEND.finditer(ptx))
    stems = {name[1] for text in before if (name := _LAST_NAME.search(text))}
    if not stems or not any(stem in line for line in re.findall(r"\.reg\b[^;]*", ptx) for stem in stems):
        return
    from cuore.ptx import parse
    from cuore.ptx.operands import NotAnIntegerError

    try:
        parse(ptx)
    except NotAnIntegerError:
        raise
    except CUDAError:  # Any other mistake is the assembler's to judge.
        return
