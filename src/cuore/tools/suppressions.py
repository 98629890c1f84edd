"""Findings that the user has looked at and accepts, each with a reason."""

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, get_args

from cuore.compiler.text import decode
from cuore.errors import InvalidValueError
from cuore.findings import Finding, Kind

_COMMENT = re.compile(r"(?://|/\*)\s*cuore:\s*allow\s+([\w-]+)\s*:\s*([^\s*].*?)\s*(?:\*/|$)")
_RULE = re.compile(r"(\S+)\s+([^#]*[^#\s])\s*#\s*(\S.*)")


class Rule(NamedTuple):
    """`pattern` is a glob for a kernel's name, a file, or `file:line`."""

    kind: str
    pattern: str
    reason: str


def read_rules(path: str | os.PathLike[str] | None) -> tuple[Rule, ...]:
    """Each line is `KIND PATTERN  # reason`, or blank, or a comment."""
    rules = []
    text = decode(Path(path).read_bytes()) if path else ""  # Windows' tools write UTF-16, or add a mark.
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not (rule := _RULE.fullmatch(line.strip())):
            raise InvalidValueError(
                f"{path}:{number}: a suppression is `KIND PATTERN  # reason`, with its reason"
            )
        if rule[1] not in get_args(Kind):
            raise InvalidValueError(f"{path}:{number}: {rule[1]!r} is none of {', '.join(get_args(Kind))}")
        rules.append(Rule(*rule.groups()))
    return tuple(rules)


def reason_to_allow(finding: Finding, source_lines: Iterable[str], rules: Sequence[Rule]) -> str | None:
    for line in source_lines:
        if (comment := _COMMENT.search(line)) and comment[1] == finding.kind:
            return comment[2]
    names = [
        name
        for who in finding.participants
        for name in (who.kernel, who.file, f"{who.file}:{who.line}")
        if name
    ]
    for kind, pattern, reason in rules:
        if kind == finding.kind and any(
            fnmatchcase(name, each) for name in names for each in (pattern, f"*/{pattern}")
        ):
            return reason
    return None
