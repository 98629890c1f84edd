"""Files whose names are not ASCII, for an NVRTC that does not take UTF-8 there, as on Windows.

It finds no file in memory by such a name, so each gets an ASCII one, and a `#line` with its own. It opens
files on disk by the system's code page. Elsewhere, nothing here changes anything.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cuore import host
from cuore.compiler.cxx.includes import INCLUDE_PATH, rename_includes
from cuore.compiler.source import Source
from cuore.compiler.text import encode, tidy

_TAKES_UTF8 = host.LIBRARY_ENCODING == "utf-8"
_PATH_OPTION = re.compile(
    r"(--(?:include-path|pre-include|use-bundled-headers|pch-dir|(?:create|use)-pch|time|fdevice-time-trace)=)"
    r"(.+)"
)


def in_memory(source: Source) -> list[tuple[str, str]]:
    """The name and the text of the program, and then of each header."""
    files = [(source.name, source.text), *source.headers]
    if _TAKES_UTF8 or all(name.isascii() for name, _ in files):
        return files
    renamed = {name: _ascii(name) for name, _ in source.headers if not name.isascii()}

    def marked(name: str, text: str) -> str:
        quoted = re.sub(r'["\\]', r"\\\g<0>", name).replace("\n", " ")
        line = "" if name.isascii() else f'#line 1 "{quoted}"\n'
        return line + rename_includes(tidy(text), lambda each, _: renamed.get(each))

    return [(_ascii(name), marked(name, text)) for name, text in files]


def respell_options(source: Source, flags: Sequence[str]) -> tuple[list[str], dict[str, bytes]]:
    """The options as NVRTC needs them, and each path on disk that this changed."""
    if _TAKES_UTF8:
        return list(flags), {}
    home = str(Path(source.name).parent)
    if not source.is_self_contained and not home.isascii():  # It looks beside the program by the other name.
        flags = [INCLUDE_PATH + home, *flags]
    options, paths, headers = list(flags), {}, dict(source.headers)
    for index, option in enumerate(map(_PATH_OPTION.fullmatch, flags)):
        if option and option[2] in headers:
            options[index] = option[1] + _ascii(option[2])
        elif option and not option[2].isascii():
            paths[option[2]] = host.library_path(option[2])
            options[index] = option[1] + paths[option[2]].decode(errors="surrogateescape")
    return options, paths


def restore_log(log: bytes, paths: Mapping[str, bytes]) -> bytes:
    for path, spelt in paths.items():
        log = log.replace(spelt, encode(path))
    return log


def restore_ptx(ptx: bytes) -> bytes:
    """In a line table, each byte of a `#line`'s name has been taken for a letter and encoded again."""
    if _TAKES_UTF8:
        return ptx

    def decoded(run: re.Match[bytes]) -> bytes:
        with suppress(ValueError):  # It is an escaped backslash, or was encoded only once.
            once = (
                bytes(int(each, 8) for each in run[0].split(b"\\")[1:]).decode().encode(host.LIBRARY_ENCODING)
            )
            once.decode()
            return b"".join(b"\\%o" % each for each in once)
        return run[0]

    return re.sub(rb"\t\.file\t.*", lambda line: re.sub(rb"\\\\|(?:\\[23][0-7]{2})+", decoded, line[0]), ptx)


def _ascii(name: str) -> str:
    return re.sub(r"[^\0-\x7f]", lambda letter: f"%{ord(letter[0]):x}", name)
