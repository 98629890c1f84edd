"""Following a program's `#include` lines, which NVRTC does not report.

Conditions are not evaluated, so this finds every header that could be included, and some that are not.

The user's headers are read once and embedded in the `Source`, which is then *self-contained*: a cache key
covers their contents, and a pickle compiles on a machine that lacks the files. CUDA's own headers belong to
the machine, so only their sizes and modification times are recorded.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cuore import cache
from cuore.compiler import entries
from cuore.compiler.libraries import Stamp
from cuore.compiler.source import Source
from cuore.compiler.text import COMMENT_OR_LITERAL, read_text, require_shallow, require_size, tidy

INCLUDE_PATH, PRE_INCLUDE = "--include-path=", "--pre-include="

_GAP = r"(?:[ \t]|\\\n|/\*(?:(?!\*/)[\s\S])*+\*/)*+"
_HASH = r"(?:\#|%:)"
# A raw string comes first, with its delimiter as a group, since COMMENT_OR_LITERAL only approximates it.
_INCLUDE = re.compile(
    rf"""(?P<head>{_HASH}{_GAP}include\b{_GAP}|__has_include{_GAP}\({_GAP})(?P<name>"[^"\n]+"|<[^>\n]+>)?
    |(?P<opaque>{_HASH}{_GAP}(?:include_next|import|embed)\b|__has_(?:include_next|embed)\b)
    |\b(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]{{0,16}})\([\s\S]*?(?:\)(?P=delimiter)"|\Z)
    |{COMMENT_OR_LITERAL}""",
    re.VERBOSE,
)
# A backslash at the end of a line can split any token, which would hide a directive or the end of a comment.
_SPLIT_TOKEN = re.compile(
    rf"{_HASH}[ \t]*[a-z]{{1,6}}\\\n[a-z]|include[^\n]*[^\s\">]\\\n|\*\\\n/|/\\\n[*/]|\\[ \t]+\n[^\n]*/\*"
)
_PLAIN_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n]+)')
_CUDA_MARKERS = ("cuda_runtime_api.h", "cuda/std/version")

# The latest list of headers, by its key, for when the cache is off or cannot be written.
_latest_list: dict[bytes, bytes] = {}


class _CannotFollowError(Exception):
    pass


def flag_values(flags: Sequence[str], prefix: str) -> list[str]:
    return [flag.removeprefix(prefix) for flag in flags if flag.startswith(prefix)]


def rename_includes(text: str, rename: Callable[[str, bool], str | None], *, strict: bool = False) -> str:
    """Replace each header's name with what `rename` makes of it and of whether it is in quotes."""

    def substitute(match: re.Match[str]) -> str:
        if match["name"]:
            name = rename(match["name"][1:-1], match["name"][0] == '"')
            return match[0] if name is None else f'{match["head"]}"{name}"'
        if strict and (match["head"] or match["opaque"]):
            raise _CannotFollowError
        return match[0]

    if strict and "\\" in text and _SPLIT_TOKEN.search(text):
        raise _CannotFollowError
    return _INCLUDE.sub(substitute, text) if re.search("include|import|embed", text) else text


def mentions(source: Source, pattern: re.Pattern[str]) -> bool:
    """Whether the program, its flags or a header that it holds matches `pattern`."""
    return any(map(pattern.search, (source.text, *source.flags, *(text for _, text in source.headers))))


def user_folders(source: Source) -> list[Path]:
    """Where the compiler itself may still find headers of the user's."""
    folders = [Path(folder) for folder in flag_values(source.flags, INCLUDE_PATH)]
    return folders if source.is_self_contained else [Path(source.name).parent, *folders]


def is_cudas(folder: Path) -> bool:
    return any((folder / marker).exists() for marker in _CUDA_MARKERS)


def embed_headers(source: Source) -> Source:
    """Make `source` self-contained, which is impossible if a macro names a header: `#include CONFIG`."""
    if source.is_self_contained:
        return source
    if source.language != "c++":
        require_size(len(source.text), source.name)
        return replace(source, is_self_contained=True)
    source = replace(source, headers=tuple((name, tidy(text)) for name, text in source.headers))
    for name, text in ((source.name, source.text), *source.headers):
        require_size(len(text), name)
        require_shallow(text, name)
    try:
        return _Embedder(source).embed()
    except _CannotFollowError:
        return source


class _Embedder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.folders = [Path(folder) for folder in flag_values(source.flags, INCLUDE_PATH)]
        self.in_memory = dict(source.headers)
        self.texts: dict[str, str] = dict(source.headers)
        self.waiting: list[tuple[str, Path | None]] = [(name, None) for name in self.in_memory]
        self.home = None if "--no-source-include" in source.flags else Path(source.name).parent

    def embed(self) -> Source:
        text = self.follow(self.source.text, "", self.home)
        flags = [self.follow_flag(flag) for flag in self.source.flags]
        for name, folder in self.waiting:  # It grows as more are found.
            self.texts[name] = self.follow(self.texts[name], name if folder is None else "", folder)
        return replace(
            self.source,
            text=text,
            flags=tuple(flags),
            headers=tuple(self.texts.items()),
            is_self_contained=True,
        )

    def follow(self, text: str, memory_name: str, folder: Path | None) -> str:
        return rename_includes(
            text, lambda name, quoted: self.find(name, quoted, memory_name, folder), strict=True
        )

    def follow_flag(self, flag: str) -> str:
        if not flag.startswith(PRE_INCLUDE):
            return flag
        name = flag.removeprefix(PRE_INCLUDE)
        return PRE_INCLUDE + (self.find(name, True, "", Path()) or name)

    def find(self, name: str, quoted: bool, memory_name: str, folder: Path | None) -> str | None:
        sibling = Path(os.path.normpath(Path(memory_name).parent / name)).as_posix()
        if found := next((each for each in (sibling, name) if each in self.in_memory), None):
            return found
        places = [folder, *self.folders, self.home] if quoted else self.folders
        is_absolute = Path(name).is_absolute()
        for place in [Path(name).parent] if is_absolute else places:
            if place is not None and os.path.isfile(place / name):  # noqa: PTH113 (Path's raises on long names)
                return None if is_cudas(place) and not is_absolute else self.take(place / name)
        return None

    def take(self, path: Path) -> str:
        name = path.resolve().as_posix()
        if re.search(r'["\\\n]', name):  # An #include line cannot spell it.
            raise _CannotFollowError
        if name not in self.texts:
            self.texts[name] = read_text(path)
            require_shallow(self.texts[name], name)
            self.waiting.append((name, path.parent))
        return name


def stamp_headers(source: Source, flags: Sequence[str], stand_ins: Mapping[str, str]) -> list[Stamp]:
    """Stamp every file that a self-contained source may include, directly or through other headers."""
    folders, in_memory = flag_values(flags, INCLUDE_PATH), dict(source.headers)
    texts = (source.text, *in_memory.values())
    named = {name for text in texts for name in _names_in(text.encode(errors="replace"))}
    names = sorted(named.union(flag_values(flags, PRE_INCLUDE)).difference(in_memory))
    if not names:
        return []
    # Following CUB's headers takes a fifth as long as compiling them, and an edit seldom changes the list.
    key = cache.make_key("headers", names, folders, list(in_memory), packages=("compiler",))
    stamps = entries.current_stamps(cache.read(key) or _latest_list.get(key))
    if stamps is None:
        stamps = _follow(names, folders, in_memory, stand_ins)
        # A header that is added changes its folder's stamp. Those end in a slash.
        places = {*folders, *(stamp.path.rpartition("/")[0] for stamp in stamps)}
        stamps += (Stamp.of(f"{place}/") for place in places)
        cache.write(key, listed := entries.encode_stamps(stamps))
        _latest_list.clear()
        _latest_list[key] = listed
    return [stamp for stamp in stamps if not stamp.path.endswith("/")]


def _follow(
    names: Sequence[str], folders: Sequence[str], in_memory: Iterable[str], stand_ins: Mapping[str, str]
) -> list[Stamp]:
    waiting = [(name, "") for name in names]
    searched: dict[str, str | None] = dict.fromkeys((*in_memory, *stand_ins))
    stamps: dict[str, Stamp] = {}
    seen = set(waiting)
    for name, beside in waiting:  # It grows as more are found.
        found = {(each, "") for each in _names_in(stand_ins.get(name, "").encode())}
        for path in _candidates(name, beside, folders, searched):
            if path not in stamps:
                stamps[path], included = _scan(path)
                found |= {(each, os.path.dirname(path)) for each in included}  # noqa: PTH120
        waiting += found - seen
        seen |= found
    return sorted(stamps.values())


def _candidates(
    name: str, beside: str, folders: Sequence[str], searched: dict[str, str | None]
) -> Iterator[str]:
    if name not in searched:
        paths = (os.path.join(folder, name) for folder in folders)  # noqa: PTH118
        searched[name] = next(filter(os.path.isfile, paths), None)
    if found := searched[name]:
        yield found
    if beside and os.path.isfile(sibling := os.path.normpath(f"{beside}/{name}")):  # noqa: PTH113
        yield sibling


def _scan(path: str) -> tuple[Stamp, list[str]]:
    stamp = Stamp.of(path)
    try:
        return stamp, _names_in(Path(path).read_bytes())
    except OSError:
        return stamp, []


def _names_in(content: bytes) -> list[str]:
    return [os.fsdecode(name) for name in _PLAIN_INCLUDE.findall(content) if b"\0" not in name]


def name_files(headers: Mapping[str, str]) -> dict[str, str]:
    """A file name for each header that is safe in a shell, for nvcc, which reads only files."""
    return {name: f"cuore_header_{index}.h" for index, name in enumerate(headers)}
