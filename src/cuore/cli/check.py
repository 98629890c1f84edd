"""`cuore check`: Python, with every kernel run under the checker."""

import json
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuore.cli.run import redirecting_environment
from cuore.errors import InvalidValueError


def run(words: Sequence[str]) -> int:
    """Returns 1 if there are findings, even ones whose error the program caught, and else its own status."""
    destination, arguments = _take_json_option(list(words))
    if not arguments:
        raise InvalidValueError("name a script, or a module with -m")
    if destination:
        destination.write_text("[]\n")  # A path that cannot be written should fail before the program runs.
    with tempfile.NamedTemporaryFile("r", prefix="cuore-findings-") as log:
        environment = redirecting_environment(arguments) | {"CUORE_CHECK": "1", "CUORE_CHECK_LOG": log.name}
        status = _run_python(arguments, environment)
        findings = _merged([json.loads(line) for line in log])
    if destination:
        destination.write_text(json.dumps(findings, indent=2) + "\n")
    print(_summary(findings), file=sys.stderr)
    return 1 if findings else status if status >= 0 else 128 - status


def _take_json_option(words: list[str]) -> tuple[Path | None, list[str]]:
    """It may come first, or last: what lies between is Python's."""
    for index in (0, len(words) - 1):
        if words[index].startswith("--json="):
            return Path(words.pop(index).partition("=")[2]), words
    for index in (0, len(words) - 2):
        if len(words) > 1 and words[index] == "--json":
            return Path(words[index + 1]), words[:index] + words[index + 2 :]
    if words == ["--json"]:
        raise InvalidValueError("--json needs the name of a file")
    return None, words


def _run_python(arguments: Sequence[str], environment: dict[str, str]) -> int:
    with subprocess.Popen([sys.executable, *arguments], env=environment) as program:
        # The terminal sends Ctrl-C to the program too, and what was found until then is still wanted.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: program.terminate())
        return program.wait()


def _merged(findings: list[Any]) -> list[Any]:
    merged: dict[object, Any] = {}
    for finding in findings:
        places = frozenset((each["kernel"], each["file"], each["line"]) for each in finding["participants"])
        first = merged.setdefault((finding["kind"], finding["variable"], places), finding)
        first["count"] += finding["count"] * (first is not finding)
    return list(merged.values())


def _summary(findings: list[Any]) -> str:
    if not findings:
        return "cuore check: no findings"
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(each["kind"] for each in findings).items())
    reports = (
        each["report"] + f"\n  {each['count']:,} times in all" * (each["count"] > 1) for each in findings
    )
    return "\n\n".join(["", *reports, f"cuore check: {kinds}"]).removeprefix("\n")
