"""`cuore check`: a program, with every kernel run under the checker."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from cuore.cli import watching
from cuore.cli.run import command
from cuore.tools import check_formats, check_log, event_log
from cuore.tools.suppressions import read_rules

_SETTINGS = ("--nan", "--strict", "--same-value-races")
_SWITCHES = (*_SETTINGS, "--github")
_FILES = {"--json": "findings.json", "--sarif": "findings.sarif", "--suppressions": "suppressions.txt"}
_FORMATS = {"--json": check_formats.as_json, "--sarif": check_formats.as_sarif}


def run(words: Sequence[str]) -> int:
    """Returns 1 if there are findings, even ones whose error the program caught, or if nothing was checked.

    Otherwise it returns the program's own status.
    """
    invocation = watching.parse(words, _SWITCHES, _FILES)
    switches, files, arguments = invocation
    suppressions = files.pop("--suppressions", None) or os.environ.get("CUORE_CHECK_SUPPRESSIONS")
    rules = read_rules(suppressions)
    invocation.require_room(_is_report)
    settings = [each[2:].replace("-", "_") for each in switches if each in _SETTINGS]
    program = command(arguments, is_watched=True)
    with event_log.temporary() as log:
        program.environment.update(
            CUORE_CHECK="1",
            CUORE_CHECK_LOG=log,
            CUORE_CHECK_OPTIONS=",".join([os.environ.get("CUORE_CHECK_OPTIONS", ""), *settings]),
            CUORE_CHECK_SUPPRESSIONS=str(Path(suppressions).absolute()) if suppressions else "",
        )
        status = watching.run_to_end(program)
        outcome = check_log.read(log, rules)
    if "--github" in switches or os.environ.get("GITHUB_ACTIONS") == "true":
        sys.stderr.write(check_formats.as_annotations(outcome))
    print("\n" * bool(outcome.findings) + str(outcome), file=sys.stderr)
    invocation.require_room(_is_report)
    for option, path in files.items():
        path.write_text(_FORMATS[option](outcome), encoding="utf-8")
    if outcome.findings or not status:
        return int(not outcome.passes)
    return status


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        # A large file of another kind is not read.
        if not file.peek().replace(b"\r", b"").startswith((b"[]", b"[\n", b'{\n  "$schema"')):
            return False
        try:
            report = json.load(file)
            if isinstance(report, dict):
                return [run["tool"]["driver"]["name"] for run in report["runs"]] == ["cuore"]
            return all({"kind", "participants", "report"} <= each.keys() for each in report)
        except (ValueError, AttributeError, LookupError, TypeError):
            return False
