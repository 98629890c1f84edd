"""Source text, from files as editors save them."""

import codecs
import os
import re
from itertools import accumulate
from pathlib import Path

from cuore.errors import InvalidValueError

MAX_SOURCE_BYTES = 64 << 20
MAX_NESTING = 4096

# It has no groups, so that it can be part of any pattern. So a raw string that opens with a delimiter is
# taken to end at any delimiter.
_RAW_STRING = r"""\([\s\S]*?(?:\)"|\Z)|[^\s()]{1,16}\([\s\S]*?(?:\)[^\s()"]{1,16}"|\Z)"""
COMMENT_OR_LITERAL = (
    r"//(?:\\\n|[^\n])*+|/\*[\s\S]*?(?:\*/|\Z)"
    rf"""|"(?<=R")(?:(?<!\wR")|(?<=\b[uUL]R")|(?<=\bu8R"))(?:{_RAW_STRING})"""
    r"""|"(?:\\[\s\S]|[^"\\\n])*+"?|'(?<![0-9a-fA-F]')(?:\\.|[^'\\\n]){1,10}+'|'(?<=u8').'"""
)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb") as file:
        content = file.read(MAX_SOURCE_BYTES + 1)
    require_size(len(content), os.fspath(path))
    return decode(content)


def decode(content: bytes) -> str:
    """Read UTF-8, UTF-16 or UTF-32. Bytes of any other encoding reach the compiler as they are."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    if encoding is None and re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", content):
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    if encoding is None:
        return tidy(content.decode(errors="surrogateescape"))
    return tidy(content.decode(encoding, errors="replace").rstrip("\ufffd"))


def tidy(text: str) -> str:
    """Drop byte order marks and what ends a C string or a DOS file, and end each line with a line feed."""
    text = text.lstrip("\ufeff").rstrip("\0\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidValueError(f"the text holds {text[error.start]!a}, half a character") from None


def require_size(size: int, name: str) -> None:
    if size > MAX_SOURCE_BYTES:
        raise InvalidValueError(
            f"{name} is over the limit of {MAX_SOURCE_BYTES >> 20} MiB of source; pass large tables as arrays"
        )


def require_shallow(text: str, name: str) -> None:
    """NVRTC recurses on brackets, and would take the process with it when its stack ends."""
    if sum(map(text.count, "([{")) > MAX_NESTING:
        brackets = re.sub(r"[^()\[\]{}]+", "", re.sub(COMMENT_OR_LITERAL, "", text))
        if max(accumulate(1 if each in "([{" else -1 for each in brackets), default=0) > MAX_NESTING:
            raise InvalidValueError(f"{name} nests brackets more than {MAX_NESTING} deep")
