"""Reading the types of plainly declared kernels and variables from the source, to spare the compiler a pass.

Only what can have one meaning is read: a declaration at the top level of the main file, outside any `#if`,
that has no macro in it, and whose types are built in or are defined there in the same way.
"""

import math
import re
import struct
from collections.abc import Iterator

from cuore.compiler.images import Declaration
from cuore.compiler.reflection.layout import built_in
from cuore.compiler.source import Source
from cuore.compiler.text import COMMENT_OR_LITERAL

_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*).*\n?", re.MULTILINE)
_MACRO = re.compile(r"(?:\bdefine\b\W*|define-macro=|^-D\s*)(\w+)")
_C_LINKAGE = "extern @C"
_KERNEL = re.compile(r"__global__ void (?:__launch_bounds__ \([^()]*\) )?(\w+) \(([\w *,]*)\)")
_VARIABLE = re.compile(
    r"(?:static )?(?:__(?:device|constant|managed)__ )+([\w *]+) (\w+)((?: \[[^\[\]]+\])*)(?: =[^,]*)?"
)
_RECORD = re.compile(r"(?:typedef )?(?:struct|class|union|enum|enum class) (\w+)(?: :[\w ]+)?")
_TYPE = re.compile(r"([\w ]+?)((?: \*)*)")
_TOP_QUALIFIERS = re.compile(r"(?<=\*)(?: const| __restrict__| __restrict)+$")
_INTEGER_WORDS = frozenset({"signed", "unsigned", "short", "long", "int"})
_KEYWORDS = _INTEGER_WORDS | {"bool", "char", "const", "double", "float", "void", "volatile", "__int128"}
_VECTOR = re.compile(r"(u?(char|short|int|long|longlong)|float|double)[1-4]")
_SIZE_T = "unsigned long" if struct.calcsize("L") == 8 else "unsigned long long"


class Declarations:
    """Types are spelt as the demangler spells them. None means that the compiler must be asked."""

    def __init__(self, source: Source) -> None:
        texts = (source.text, *source.flags, *(text for _, text in source.headers))
        self._macros = {name for text in texts for name in _MACRO.findall(text)}
        self._kernels: dict[str, str] = {}
        self._variables: dict[str, tuple[str, str]] = {}
        self._records: set[str] = set()
        previous = ""
        for head, has_c_linkage in _top_level(source.text) if source.is_self_contained else ():
            if not self._macros.isdisjoint(re.sub(r"\[[^\]]*\]|=.*|_bounds__ \([^)]*", "", head).split()):
                head = ""  # noqa: PLW2901
            if has_c_linkage and (kernel := _KERNEL.fullmatch(head)):
                self._kernels[kernel[1]] = kernel[2]
            elif variable := _VARIABLE.fullmatch(head):
                self._variables[variable[2]] = variable[1], variable[3]
            elif record := _RECORD.fullmatch(head):
                self._records.add(record[1])
            elif previous == "typedef struct" and head.isidentifier():
                self._records.add(head)
            previous = head

    def of_kernel(self, symbol: str) -> str | None:
        """The type of a pointer to an `extern "C"` kernel."""
        if symbol not in self._kernels:
            return None
        types = [self._parameter(each.split()) for each in self._kernels[symbol].split(",")]
        return None if None in types else f"void (*)({', '.join(filter(None, types))})"

    def of_variable(self, name: str, declared: Declaration) -> str | None:
        """The type of the variable's address. A bound that is no number follows from the size in PTX."""
        written, brackets = self._variables.get(name, ("", ""))
        item, bounds = self._type(written), re.findall(r"\[ (.*?) \]", brackets)
        if item is None or not bounds:
            return item and f"{item}*"
        if not all(re.fullmatch(r"[1-9]\d*", each) for each in bounds):
            layout = built_in(item.removesuffix(" const"))
            if layout is None or len(bounds) > 1:
                return None
            bounds = [int(declared.type[1:]) // 8 * math.prod(declared.bounds) // layout.size]
        return f"{item} (*) {''.join(f'[{each}]' for each in bounds)}"

    def _parameter(self, words: list[str]) -> str | None:
        """It must have a name, since the last word of one without could be taken for that."""
        if len(words) < 2 or not words[-1].isidentifier() or words[-1] in _KEYWORDS:
            return None
        found = self._type(_TOP_QUALIFIERS.sub("", " ".join(words[:-1])))
        return found and found.removesuffix(" const")

    def _type(self, text: str) -> str | None:
        if not (parts := _TYPE.fullmatch(text)):
            return None
        words = [word for word in parts[1].split() if word != "const"]
        name: str | None = " ".join(words)
        if words and _INTEGER_WORDS.issuperset(words):
            size = " ".join(word for word in words if word in ("short", "long")) or "int"
            name = f"unsigned {size}" if "unsigned" in words else size
        elif name == "size_t":
            name = _SIZE_T
        elif name not in ("bool", "char", "signed char", "unsigned char", "float", "double", "void"):
            name = name if name in self._records or _VECTOR.fullmatch(name or "") else None
        return name and name + " const" * ("const" in parts[1].split()) + parts[2].replace(" ", "")


def _top_level(text: str) -> Iterator[tuple[str, bool]]:
    """Each statement up to its brace or semicolon, with spaces between its tokens, and whether it is C's."""
    code = re.sub(COMMENT_OR_LITERAL, lambda found: _placeholder(found[0]), text).replace("\\\n", "")
    scopes: list[bool] = []  # Whether each open brace is that of `extern "C"`.
    start, code = 0, _unconditional(code)
    for end in re.finditer("[{};]", code):
        if all(scopes):
            head = " ".join(re.findall(r"@C|\w+|\S", code[start : end.start()]))
            yield head.removeprefix(f"{_C_LINKAGE} "), bool(scopes) or head.startswith(_C_LINKAGE)
        if end[0] == "{":
            scopes.append(all(scopes) and head == _C_LINKAGE)
        elif end[0] == "}":
            del scopes[-1:]
        start = end.end()


def _placeholder(token: str) -> str:
    return " " if token[0] == "/" else " @C " if token == '"C"' else " @ "


def _unconditional(code: str) -> str:
    """Without its directives. It ends early where an `#if` leaves the nesting of what follows in doubt."""
    pieces, depth, kept = _DIRECTIVE.split(code), 0, []
    for directive, piece in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        depth += directive.startswith("if") - (directive == "endif")
        if not depth:
            kept.append(piece)
        elif piece.count("{") != piece.count("}"):
            break
        elif piece.strip() and not piece.rstrip().endswith((";", "}")):
            kept.append(" @ ")  # It may be part of the next declaration, which is then not read.
    return "".join(kept)


def has_main(text: str) -> bool:
    """Whether the file is sure to define a host program's `main`."""
    return "main" in text and any(head.startswith("int main (") for head, _ in _top_level(text))
