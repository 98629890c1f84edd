"""Whether the checker is on, and the way that its findings leave it."""

import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cuore import _native
from cuore.errors import InvalidValueError, KernelCheckError

if TYPE_CHECKING:
    from cuore.findings import Finding

# Names a file to which each finding is added as a line of JSON, whether or not its error is caught.
LOG_VARIABLE = "CUORE_CHECK_LOG"
_MOST_SHOWN = 20


class Settings(NamedTuple):
    same_value_races: bool = False
    patience: float = 3.0


_lock = threading.RLock()
_requests: list[Settings] = []


def is_asked_by_environment() -> bool:
    text = os.environ.get("CUORE_CHECK", "").strip().lower()
    if text not in ("", "0", "1", "false", "true"):
        raise InvalidValueError(f"CUORE_CHECK must be 0 or 1, not {text!r}")
    return text in ("1", "true")


def turn_on(settings: Settings) -> None:
    """Requests nest, and the latest one's settings hold."""
    with _lock:
        _requests.append(settings)
        _native.cache_allocations(False)  # Memory that is used again at once would hide stale pointers.
        _native.start_checking(*settings)


def turn_off(settings: Settings) -> None:
    with _lock:
        del _requests[max(index for index, each in enumerate(_requests) if each == settings)]
        if _requests:
            _native.start_checking(*_requests[-1])
        else:
            _native.stop_checking()
            _native.cache_allocations(True)


def take_error() -> KernelCheckError | None:
    """The error for the findings since the last call, if there are any."""
    records = _native.take_findings()
    if records == "[]":
        return None
    import json
    from dataclasses import asdict

    from cuore.backends.cpu.checking.reports import read_findings

    findings = read_findings(json.loads(records))
    if log := os.environ.get(LOG_VARIABLE):
        lines = "".join(json.dumps(asdict(finding)) + "\n" for finding in findings)
        with Path(log).open("ab", buffering=0) as file:  # One write, since processes may share the file.
            file.write(lines.encode())
    return KernelCheckError(_summary(findings), findings)


def _summary(findings: "Sequence[Finding]") -> str:
    parts = [
        f"the checker has {len(findings)} finding{'s' * (len(findings) > 1)}",
        *map(str, findings[:_MOST_SHOWN]),
    ]
    if len(findings) > _MOST_SHOWN:
        parts.append(f"and {len(findings) - _MOST_SHOWN} more, in this error's .findings")
    return "\n\n".join(parts)


def report_at_exit(error: KernelCheckError | None) -> None:
    """Prints what there is no longer anyone to raise to, unless `cuore check` will."""
    if error and not os.environ.get(LOG_VARIABLE):
        sys.stderr.write(f"cuore: at exit, {error}\n")
