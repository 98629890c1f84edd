"""A run's findings for other programs: JSON, SARIF 2.1.0 and GitHub's annotations."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cuore import __version__
from cuore.findings import Finding, Participant
from cuore.tools.check_log import Outcome


def as_json(outcome: Outcome) -> str:
    return json.dumps([asdict(each) for each in outcome.findings], indent=2) + "\n"


def as_sarif(outcome: Outcome) -> str:
    results = [_result(each) for each in outcome.findings] + [
        _result(each) | {"suppressions": [{"kind": "external", "justification": reason}]}
        for each, reason in outcome.suppressed
    ]
    rules = [{"id": kind} for kind in sorted({each["ruleId"] for each in results})]
    run = {
        "tool": {"driver": {"name": "cuore", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": bool(outcome.launches) and not outcome.unfinished}],
        "results": results,
        "properties": {"launches": outcome.launches},
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def as_annotations(outcome: Outcome) -> str:
    """Workflow commands, which GitHub Actions shows beside the lines of a pull request."""
    lines = []
    for finding in outcome.findings:
        fields: dict[str, object] = {"title": f"{finding.kind} in {finding.kernel}"}
        if placed := _placed(finding):
            fields = {"file": _relative(placed[0].file or ""), "line": placed[0].line, **fields}
        listed = ",".join(f"{name}={_escaped(str(value), ':,')}" for name, value in fields.items())
        lines.append(f"::error {listed}::{_escaped(str(finding))}\n")
    return "".join(lines)


def _result(finding: Finding) -> dict[str, Any]:
    locations = [_location(each) for each in _placed(finding)]
    return {
        "ruleId": finding.kind,
        "level": "error",
        "message": {"text": finding.report},
        "locations": locations[:1],
        "relatedLocations": [each | {"id": number} for number, each in enumerate(locations[1:], 1)],
        "occurrenceCount": finding.count,
    }


def _location(who: Participant) -> dict[str, Any]:
    path = _relative(who.file or "")
    uri = Path(path).as_uri() if Path(path).is_absolute() else quote(os.fsencode(path))
    return {
        "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": who.line}},
        "message": {"text": f"{who.action} in {who.kernel}"},
    }


def _placed(finding: Finding) -> list[Participant]:
    return [each for each in finding.participants if each.line and each.file not in (None, "<ptx>")]


def _relative(file: str) -> str:
    """Services match a path against the repository's, which is where a job runs."""
    root = Path(os.environ.get("GITHUB_WORKSPACE") or Path.cwd())
    path = Path(file).absolute() if Path(file).exists() else Path(file)
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _escaped(text: str, more: str = "") -> str:
    return "".join(f"%{ord(each):02X}" if each in f"%\r\n{more}" else each for each in text)
