"""What the checker reports."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "out-of-bounds", "use-after-free", "misaligned", "uninitialized", "race", "barrier", "deadlock"
]


@dataclass(frozen=True, slots=True)
class Participant:
    """A thread at one place in a kernel, or a copy or fill, for which `kernel` is "copy" or "fill".

    `action` is "read", "write", "atomic", "sync" or "wait". Code that has neither its source nor line
    information is placed in the file "<ptx>". `threads` counts those that wait at this place with it.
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
