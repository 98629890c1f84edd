"""Splits PTX text into tokens, which are plain strings: a token's first character tells its kind."""

from __future__ import annotations

import re
import string
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager

from cuore.errors import PTXError

END = "\n"
MAX_NESTING = 100
NAME_START = frozenset(string.ascii_letters + "_$%")

# LLVM escapes quotes, and ptxas knows no escapes, so a string may also end in a backslash.
_STRING = r'"(?:[^"\\\n]|\\.)*+"|"[^"]*+"'
# `#` starts the line markers that a C preprocessor leaves.
_STRING_OR_COMMENT = re.compile(rf'{_STRING}|"[^\n]*|(?://|#)[^\n]*|/\*[\s\S]*?(?:\*/|\Z)')
# A name keeps its suffixes, so `ld.shared::cta.u32` and `%tid.x` are one token each.
_TOKEN = re.compile(
    rf"""[,;]
    | [A-Za-z_$%][\w$]*+ (?:\.\w++ (?:::\w++)*+)*+
    | 0[xXfFdDbB]\w*+ | \.?\d[\d.]*+ (?:[eE][-+]\d)? \w*+
    | \.\w++ (?:::\w++)*+
    | {_STRING} | ".* | << | >> | [<>=!]= | && | \|\| | \S""",
    re.ASCII | re.VERBOSE,
)


def is_name(token: str) -> bool:
    return token[0] in NAME_START and token != "%"


def _blank_comment(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == '"':
        return text.replace("\n", " ") + "\n" * text.count("\n")
    if text.startswith("/*") and not text.endswith("*/", 2):
        line = match.string.count("\n", 0, match.start()) + 1
        raise PTXError(f"PTX line {line}: a comment is never closed")
    return " " + "\n" * text.count("\n")


class Tokens:
    """A cursor over the tokens of a text. They end with `END`, which the cursor never passes."""

    def __init__(self, text: str) -> None:
        self.items: list[str] = []
        self.position = 0
        self._line_starts: list[int] = []
        self._depth = 0
        for line in _STRING_OR_COMMENT.sub(_blank_comment, text.rstrip("\0")).split("\n"):
            self._line_starts.append(len(self.items))
            self.items += _TOKEN.findall(line)
        self.items += [END, END]

    @property
    def line(self) -> int:
        return bisect_right(self._line_starts, self.position)

    def peek(self, ahead: int = 0) -> str:
        return self.items[self.position + ahead]

    def take(self) -> str:
        token = self.items[self.position]
        if token == END:
            raise self.error("the text ends too early")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        if self.items[self.position] != token:
            return False
        self.position += 1
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}'")

    def name(self) -> str:
        if not is_name(self.peek()) or "." in self.peek():
            raise self.expected("a name")
        return self.take()

    def string(self) -> str:
        if not re.fullmatch(_STRING, self.peek()):
            raise self.expected("a string")
        # The compiler writes each byte of a path that is not ASCII in octal.
        text = self.take()[1:-1].encode(errors="surrogateescape")
        plain = re.sub(
            rb'\\([0-3][0-7]{2}|["\\])', lambda m: bytes([int(m[1], 8)]) if m[1][1:] else m[1], text
        )
        return plain.decode(errors="surrogateescape")

    def until(self, closer: str) -> Iterator[None]:
        """Stops at each item of a list with commas, which may be empty, and then takes `closer`."""
        if self.accept(closer):
            return
        with self.nested():
            yield
            while self.accept(","):
                yield
        self.expect(closer)

    def skip_past(self, token: str) -> None:
        try:
            self.position = self.items.index(token, self.position) + 1
        except ValueError:
            raise self.error(f"'{token}' is missing") from None

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Bounds recursion, so that no text can exhaust the stack."""
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.error(f"nested more than {MAX_NESTING} deep")
        yield
        self._depth -= 1

    def error(self, message: str, line: int | None = None) -> PTXError:
        return PTXError(f"PTX line {line or self.line}: {message}")

    def expected(self, what: str) -> PTXError:
        found = "the end of the text" if self.peek() == END else repr(self.peek()[:60])
        return self.error(f"expected {what}, found {found}")
