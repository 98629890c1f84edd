"""Reading the log of NVRTC or nvcc, which share a front end."""

import re
from collections.abc import Callable
from typing import NamedTuple

_START = re.compile(r"^(?=\S.*?\(\d+\): (?:catastrophic error|error|warning|remark)\b)", re.MULTILINE)
_HEAD = re.compile(r"(.*?)\((\d+)\): (\w+)")
_SUMMARY = re.compile(r"^\d+ (?:catastrophic )?errors? (?:and .* )?detected in the compilation", re.MULTILINE)
_HINT = re.compile(r"^Remark: The warnings can be suppressed.*\n*", re.MULTILINE)
_TOOL_WARNING = re.compile(r"^(?:ptxas|nvlink|nvcc|nvrtc)\b[^:\n]*:? ?warning\b.*\n?", re.MULTILINE)
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_HOST_CODE = re.compile(
    r"host (function|variable)s? (is|are) not allowed|__host__ function is not allowed"
    r"|inferred to be __host__"
)


class Diagnostic(NamedTuple):
    """`text` is all of it: the message, the line of source with a caret under it, and any notes."""

    file: str
    line: int
    is_error: bool
    text: str

    @property
    def is_about_host_code(self) -> bool:
        return _HOST_CODE.search(self.text.partition("\n")[0]) is not None

    def split_source(self) -> tuple[str, str]:
        """The quoted line of source, before the caret and from it on."""
        quoted = re.search(r"\n(.*)\n([ \t]*)\^", self.text)
        return (quoted[1][: len(quoted[2])], quoted[1][len(quoted[2]) :]) if quoted else ("", "")


def errors(log: str) -> list[Diagnostic]:
    return [each for each in _split(log)[1] if each.is_error]


def warnings(log: str) -> list[str]:
    """The text of each, from the front end or from a later tool, with no repeats."""
    found = _split(_TOOL_WARNING.sub("", _HINT.sub("", log)))[1]
    texts = [*(each.text for each in found if not each.is_error), *_TOOL_WARNING.findall(log)]
    return list(dict.fromkeys(text.strip() for text in texts))


def missing_header(log: str) -> str | None:
    found = _MISSING_HEADER.search(log)
    return found[1] if found else None


def users_errors_first(log: str, is_users: Callable[[str], bool]) -> str:
    """Order the log: mistakes in the user's files, other errors, complaints of host code, and warnings."""
    before, found, after = _split(_HINT.sub("", log))
    found.sort(key=lambda each: (not each.is_error, each.is_about_host_code, not is_users(each.file)))
    return before + "".join(each.text.rstrip() + "\n\n" for each in found) + after


def _split(log: str) -> tuple[str, list[Diagnostic], str]:
    summary = _SUMMARY.search(log)
    end = summary.start() if summary else len(log)
    before, *texts = _START.split(log[:end])
    heads = ((_HEAD.match(text), text) for text in texts)
    found = [
        Diagnostic(head[1], int(head[2]), head[3] in ("error", "catastrophic"), text)
        for head, text in heads
        if head
    ]
    return before, found, log[end:]
