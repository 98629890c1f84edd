"""Parsing a program's headers once, for all its edits and template instances in this process.

NVRTC's precompiled header is an image of its own memory, which no other process can use. So each is kept in
a file without a name, which goes when the process does, however that ends.
"""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from cuore import cache, host
from cuore.compiler import nvrtc
from cuore.compiler.cxx.includes import PRE_INCLUDE, flag_values
from cuore.compiler.libraries import Stamp
from cuore.compiler.source import Source

# Fewer files are parsed as fast as tens of megabytes are read back.
_FEWEST_FILES = 100
_MOST_BYTES, _MOST_REMEMBERED = 400 << 20, 64
_DIRECTIVE = re.compile(
    r"""(?:\s|//[^\n\\]*+(?=\n)|/\*(?:(?!\*/)[\s\S])*+\*/)*+
    \#[ \t]*(?:include[ \t]*["<](?P<header>[^">\n]+)[">]|define\b[^\n\\/]*+|pragma[ \t]+once)
    [ \t]*+(?://[^\n\\]*+)?\n""",
    re.VERBOSE,
)
_MESSAGE = re.compile(r'^".*": (creating|using) precompiled header file ".*"\n?', re.MULTILINE)
# Options that NVRTC acts on after parsing.
_LATER_FLAGS = ("--ptxas-options", "--fdevice-syntax-only")

Run = Callable[[Source, Sequence[str]], AbstractContextManager[nvrtc.Compilation]]

# NVRTC has one heap for precompiled headers. A thread that finds it taken compiles without.
_lock = threading.Lock()
# The headers that have been seen, the most recent last, each with its file's descriptor once there is one.
_known: dict[bytes, int | None] = {}
_refused: set[bytes] = set()


@contextmanager
def run(
    plain: Run, source: Source, flags: Sequence[str], stamp: Callable[[], Sequence[Stamp]]
) -> Iterator[nvrtc.Compilation]:
    """Do as `plain` does. `stamp` gives the files that the source may include, whose changes NVRTC misses."""
    end = _end_of_headers(source) if _is_possible(source, flags) else 0
    with ExitStack() as stack:
        result = None
        if end and len(stamps := stamp()) >= _FEWEST_FILES and _lock.acquire(blocking=False):
            try:
                if _is_wanted(key := _key(source, source.text[:end], flags, stamps)):
                    result = _run_precompiled(stack, plain, _with_stop(source, end), flags, key)
                _trim()
            finally:
                _lock.release()
        yield result or stack.enter_context(plain(source, flags))


def _is_wanted(key: bytes) -> bool:
    """Writing the file adds a third to one compilation, so only a notebook or a prompt does it at once."""
    is_repeated = key in _known
    _known[key] = _known.pop(key, None)
    return key not in _refused and (is_repeated or hasattr(sys, "ps1"))


def _is_possible(source: Source, flags: Sequence[str]) -> bool:
    is_users_own = any("pch" in flag.partition("=")[0] or flag == "--no-cache" for flag in flags)
    has_open_files = host.OPEN_FILES is not None and Path(host.OPEN_FILES).is_dir()
    return source.is_self_contained and not is_users_own and has_open_files and nvrtc.version() >= (12, 8)


def _end_of_headers(source: Source) -> int:
    """The end of the opening `#include` lines, without any last ones for the user's headers, which change."""
    own, position, ends = dict(source.headers), 0, {False: 0, True: 0}
    while line := _DIRECTIVE.match(source.text, position):
        position = line.end()
        if line["header"]:
            ends[line["header"] in own] = position
    return ends[False] or ends[True]


def _key(source: Source, opening: str, flags: Sequence[str], stamps: Sequence[Stamp]) -> bytes:
    """A header that was read from a file goes by its full path, so a library's cannot include it unawares."""
    named = opening + " ".join(flag_values(flags, PRE_INCLUDE))
    has_own = any(name in named or not os.path.isabs(name) for name, _ in source.headers)  # noqa: PTH117
    parsing = [flag.replace("architecture=sm_", "architecture=compute_") for flag in flags]
    parsing = [flag for flag in parsing if not flag.startswith(_LATER_FLAGS)]
    return cache.make_key(source.name, opening, has_own and source.headers, parsing, stamps, packages=())


def _with_stop(source: Source, end: int) -> Source:
    opening, rest = source.text[:end], source.text[end:]
    line = opening.count("\n") + 1
    # NVRTC would warn that a #line ends the precompiled part, which has ended by then.
    stop = f"#pragma nv_hdrstop\n#pragma nv_diag_suppress 20283\n#line {line}\n"
    return replace(source, text=opening + stop + rest)


def _run_precompiled(
    stack: ExitStack, plain: Run, source: Source, flags: Sequence[str], key: bytes
) -> nvrtc.Compilation | None:
    """None if NVRTC could not make or use the file, which may be for want of heap or of disk."""
    descriptor, result, is_sound = _known[key], None, False
    if descriptor is not None:
        result = stack.enter_context(plain(source, [*flags, f"--use-pch={host.OPEN_FILES}/{descriptor}"]))
        is_sound = _MESSAGE.search(result.log) is not None
    else:
        with suppress(OSError), tempfile.TemporaryDirectory(prefix="cuore-") as folder:
            path = Path(folder, "headers.pch")
            result = stack.enter_context(plain(source, [*flags, f"--create-pch={path}"]))
            # A warning that came before the message is about the headers, and would never be given again.
            if _MESSAGE.match(result.log) and result.pch_status() == "created":
                _known[key], is_sound = os.open(path, os.O_RDONLY), True
    if result is None or not is_sound:
        _forget(key)
        _refused.add(key)
        return None
    result.log = _MESSAGE.sub("", result.log).lstrip("\n")
    return result


def _trim() -> None:
    sizes = {key: 0 if each is None else os.fstat(each).st_size for key, each in _known.items()}
    while len(sizes) > _MOST_REMEMBERED or sum(sizes.values()) > _MOST_BYTES:
        _forget(oldest := next(iter(sizes)))
        del sizes[oldest]


def _forget(key: bytes) -> None:
    if (descriptor := _known.pop(key, None)) is not None:
        os.close(descriptor)
