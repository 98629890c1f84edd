"""Leaving out the parts of PTX that nothing uses. This works on the text, since parsing is slow."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

# Programs have namespaces called `cuda` too, so a name must lie in one of libcu++'s inner ones.
_NAMESPACES = rb"4cuda(?:3std|3ptx|6device|\d+__)|(?:3cub|6thrust|18cooperative_groups)\d"
_LIBRARY_NAME = rb"_ZN(?:\d+_INTERNAL_?\w+?)?(?:%s)\w+" % _NAMESPACES
_LIBRARY_VARIABLE = re.compile(
    rb"^\.global \.align \d+ \.\w+ (%s)(?:\[\d+\])?(?: = [-\w{}, ]+)?;\n" % _LIBRARY_NAME, re.MULTILINE
)
_ENTRY_HEAD = re.compile(r"^(?:\.visible |\.weak )?\.entry ([\w$]+)\([^;{]*(?=\{)", re.MULTILINE)
_TO_BRACE = re.compile(r'(?:[^{}/"]++|//[^\n]*+|"[^"\n]*+"|[/"])*+([{}])')


def without_library_constants(ptx: bytes, kept: Collection[str]) -> bytes:
    """NVRTC defines a variable for each static constant that CUDA's headers declare, up to a thousand."""
    mentions = Counter(re.findall(_LIBRARY_NAME, ptx))
    mentions.update(symbol.encode() for symbol in kept)
    return _LIBRARY_VARIABLE.sub(lambda line: b"" if mentions[line[1]] == 1 else line[0], ptx)


def with_one_kernel(ptx: str, kernel: str) -> str:
    """It does not assemble if it refers to another, as a device-side launch or debug information does."""
    parts, position = [], 0
    for name, start, end in _find_kernels(ptx):
        if name != kernel:
            parts.append(ptx[position:start])
            position = end
    return "".join(parts) + ptx[position:]


def text_of_kernel(ptx: str, kernel: str) -> str | None:
    return next((ptx[start:end] for name, start, end in _find_kernels(ptx) if name == kernel), None)


def _find_kernels(ptx: str) -> Iterator[tuple[str, int, int]]:
    """Each one's name, start and end. Inline assembly has braces of its own, even at the start of a line."""
    position = 0
    while head := _ENTRY_HEAD.search(ptx, position):
        depth, position = 0, head.end()
        while brace := _TO_BRACE.match(ptx, position):
            depth, position = depth + (1 if brace[1] == "{" else -1), brace.end()
            if not depth:
                break
        yield head[1], head.start(), position
