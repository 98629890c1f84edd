"""`cuore check`: a program, with every kernel run under the checker."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from cuore.cli.outputs import require_writable
from cuore.cli.run import Command, command
from cuore.errors import InvalidValueError
from cuore.tools import check_formats, check_log
from cuore.tools.suppressions import read_rules

_SETTINGS = ("--nan", "--strict", "--same-value-races")
_SWITCHES = (*_SETTINGS, "--github")
_FILES = {"--json": "findings.json", "--sarif": "findings.sarif", "--suppressions": "suppressions.txt"}
_FORMATS = {"--json": check_formats.as_json, "--sarif": check_formats.as_sarif}


def run(words: Sequence[str]) -> int:
    """Returns 1 if there are findings, even ones whose error the program caught, or if nothing was checked.

    Otherwise it returns the program's own status.
    """
    switches, files, arguments = _take_options(list(words))
    if not arguments:
        raise InvalidValueError("name a program, a script, or a module with -m")
    suppressions = files.pop("--suppressions", None) or os.environ.get("CUORE_CHECK_SUPPRESSIONS")
    rules = read_rules(suppressions)
    inputs = [*arguments, *(word.partition("=")[2] for word in arguments if "=" in word)]

    def require_room() -> None:
        for path in files.values():
            require_writable(
                path, [*inputs, *(each for each in files.values() if each is not path)], _is_report
            )

    require_room()
    settings = [each[2:].replace("-", "_") for each in switches if each in _SETTINGS]
    program = command(arguments, is_checked=True)
    with check_log.temporary() as log:
        program.environment.update(
            CUORE_CHECK="1",
            CUORE_CHECK_LOG=log,
            CUORE_CHECK_OPTIONS=",".join([os.environ.get("CUORE_CHECK_OPTIONS", ""), *settings]),
            CUORE_CHECK_SUPPRESSIONS=str(Path(suppressions).absolute()) if suppressions else "",
        )
        status = _run(program)
        outcome = check_log.read(log, rules)
    if "--github" in switches or os.environ.get("GITHUB_ACTIONS") == "true":
        sys.stderr.write(check_formats.as_annotations(outcome))
    print("\n" * bool(outcome.findings) + str(outcome), file=sys.stderr)
    require_room()  # The program may have written those files meanwhile.
    for option, path in files.items():
        path.write_text(_FORMATS[option](outcome), encoding="utf-8")
    if outcome.findings or not status:
        return int(not outcome.passes)
    return status if status > 0 else 128 - status


def _take_options(words: list[str]) -> tuple[list[str], dict[str, Path], list[str]]:
    """They come first. What follows them is the program's, so a later --json is its own."""
    switches, files = [], {}
    while words:
        option, equals, name = words[0].partition("=")
        if words[0] in _SWITCHES:
            switches.append(words.pop(0))
        elif option in _FILES:
            name, *words = [name, *words[1:]] if equals else words[1:] or [""]
            if not name or name.startswith("-") or name.endswith((".py", ".cu")):
                raise InvalidValueError(
                    f"{option} needs a file's name, as in `{option} {_FILES[option]} script.py`"
                )
            files[option] = Path(name)
        else:
            break
    return switches, files, words


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        if not file.peek().startswith(
            (b"[]", b"[\n", b'{\n  "$schema"')
        ):  # A large file of another kind is not read.
            return False
        try:
            report = json.load(file)
            if isinstance(report, dict):
                return [run["tool"]["driver"]["name"] for run in report["runs"]] == ["cuore"]
            return all({"kind", "participants", "report"} <= each.keys() for each in report)
        except (ValueError, AttributeError, LookupError, TypeError):
            return False


def _run(program: Command) -> int:
    with subprocess.Popen(
        program.arguments, executable=program.executable, env=program.environment
    ) as process:
        # The terminal sends Ctrl-C to the program too, and what was found until then is still wanted.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        return process.wait()
