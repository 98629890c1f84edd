"""What the checker reports."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal[
    "out-of-bounds", "use-after-free", "misaligned", "uninitialized", "race", "barrier", "deadlock",
    "division-by-zero", "nan", "limit", "fault",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Participant:
    """A thread at one place in a kernel, or else what `kernel` names: a "copy", a "fill" or the "host".

    `action` is "read", "write", "atomic", "sync", "wait", "use" or "fault". Code that has neither its source
    nor line information is placed in the file "<ptx>". `threads` counts those that wait here with it.
    """

    action: str
    kernel: str
    file: str | None
    line: int | None
    block: tuple[int, int, int] | None
    thread: tuple[int, int, int] | None
    threads: int = 1


@dataclass(frozen=True, slots=True)
class Finding:
    """One fault at one place, with its first occurrence and the `count` of all. `str()` gives its report.

    `kernel`, `file`, `line`, `block` and `thread` are those of the first of the `participants`: a race has
    two, and a deadlock one for each place where threads wait. `variable` names the argument or variable that
    was meant; `offset` is the access's distance from its start, and `size` its size, both in bytes.
    """

    kind: Kind
    kernel: str
    file: str | None
    line: int | None
    block: tuple[int, int, int] | None
    thread: tuple[int, int, int] | None
    variable: str | None
    offset: int | None
    size: int | None
    count: int
    participants: tuple[Participant, ...]
    report: str

    def __str__(self) -> str:
        return self.report + f"\n  {self.count:,} times in all" * (self.count > 1)

    def __repr__(self) -> str:
        return f"<Finding {self.kind} in {self.kernel} at {self.file}:{self.line}>"


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """Findings of one kind at the same lines become one."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        places = frozenset((each.kernel, each.file, each.line) for each in finding.participants)
        key = finding.kind, places, finding.variable
        earlier = merged.get(key)
        merged[key] = replace(earlier, count=earlier.count + finding.count) if earlier else finding
    return list(merged.values())
