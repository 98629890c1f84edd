"""C++ symbol names as text, through the C++ runtime's demangler."""

import re
from collections.abc import Iterator

from cuore import _native
from cuore.stack import with_large_stack

_LONGEST_SYMBOL = 1024  # The demangler refuses a longer one, to bound its stack.


def demangle(symbol: str) -> str | None:
    """Return "scale(float const*, int)" for "_Z5scalePKfi", or None if `symbol` is not a mangled name."""
    # With relocatable code, static kernels get a prefix that makes them unique to their file.
    start = symbol.find("__Z") + 1 if symbol.startswith("__nv_static_") else 0
    if not symbol.startswith("_Z", start):
        return None
    text = with_large_stack(_native.demangle, symbol[start:].encode(errors="replace"))
    return text.decode(errors="replace") if text else None


def demangle_name(symbol: str) -> str | None:
    """Return "scale<float>()" for a function's symbol that is too long to demangle whole.

    A symbol that is cut between two parameters is still valid. If the template arguments alone are too long,
    only the identifiers before them are read.
    """
    start = re.match(r"(?:__nv_static_\w*?_)?_ZN?", symbol)
    if start is None or len(symbol) <= _LONGEST_SYMBOL:
        return None
    for end in range(_LONGEST_SYMBOL, start.end(), -1):
        if (text := demangle(symbol[:end])) and text.endswith(")"):
            return f"{split_call(text)[0]}()"
    names: list[str] = []
    rest = symbol[start.end() :]
    while (length := re.match(r"L?(\d{1,9})", rest)) and (not names or start[0].endswith("N")):
        end = length.end() + int(length[1])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(name for name in names if not name.startswith("_GLOBAL__N")) + "()" if names else None


def outside_brackets(text: str) -> Iterator[tuple[int, str]]:
    """Yield the characters of demangled `text` that no bracket encloses, outermost openers included."""
    open_brackets: list[str] = []
    for index, character in enumerate(text):
        if not open_brackets:
            yield index, character
        # Within parentheses an angle may be an operator, and needs no matching anyway.
        in_template = not open_brackets or open_brackets[-1] == "<"
        if character in "([{" or (character == "<" and in_template):
            open_brackets.append(character)
        elif open_brackets and (character in ")]}" or (character == ">" and in_template)):
            open_brackets.pop()


def split_call(text: str) -> tuple[str, list[str]]:
    """Split "f<a, b>(c, d<e, f>)" into "f<a, b>" and ["c", "d<e, f>"]. `text` must end in such a list."""
    depth = 0
    for start in reversed(range(len(text))):
        depth += (text[start] == ")") - (text[start] == "(")
        if depth == 0:
            return text[:start], split_list(text[start + 1 : -1])
    return text, []


def split_template(text: str) -> tuple[str, list[str]]:
    """Split "f<a, b<c, d>>" into "f" and ["a", "b<c, d>"]. Any other text has no arguments."""
    head, bracket, rest = text.strip().partition("<")
    if not bracket or not rest.endswith(">"):
        return text.strip(), []
    return head.strip(), split_list(rest[:-1])


def split_list(text: str) -> list[str]:
    """Split "c, d<e, f>" at its own commas."""
    commas = [index for index, character in outside_brackets(text) if character == ","]
    spans = zip([-1, *commas], [*commas, len(text)], strict=True)
    return [item for begin, end in spans if (item := text[begin + 1 : end].strip())]
