"""`cuore profile`: a program, with what each kernel would ask of a GPU counted."""

import sys
from collections.abc import Sequence
from pathlib import Path

from cuore.cli import watching
from cuore.cli.run import command
from cuore.tools import event_log
from cuore.tools.profile import page
from cuore.tools.profile.counter import LOG_VARIABLE, read_report
from cuore.tools.profile.report import JSON_START, CounterReport

_FILES = {"--html": "profile.html", "--json": "profile.json"}
_FORMATS = {"--html": CounterReport.html, "--json": CounterReport.json}


def run(words: Sequence[str]) -> int:
    """Returns the program's own status, or 1 if it succeeded without launching a kernel."""
    invocation = watching.parse(words, (), _FILES)
    invocation.require_room(_is_report)
    program = command(invocation.arguments, is_watched=True)
    with event_log.temporary() as log:
        program.environment[LOG_VARIABLE] = log
        status = watching.run_to_end(program)
        report = read_report(log)
    report.show(sys.stderr)
    invocation.require_room(_is_report)
    for option, path in invocation.files.items():
        path.write_bytes(_FORMATS[option](report).encode(errors="replace"))
    return status or int(not report.kernels)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(page.START)).startswith((page.START.encode(), JSON_START.encode()))
