"""What `cuore check` and `cuore profile` share: their options, their report files, and the child process."""

import signal
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cuore.cli.outputs import require_writable
from cuore.cli.run import Command
from cuore.errors import InvalidValueError


class Invocation(NamedTuple):
    """`files` are by option, and `arguments` are the program's own command line."""

    switches: list[str]
    files: dict[str, Path]
    arguments: list[str]

    def require_room(self, is_report: Callable[[Path], bool]) -> None:
        """Raise unless each of `files` may be written. Ask again after the program, which may write them."""
        inputs = [*self.arguments, *(word.partition("=")[2] for word in self.arguments if "=" in word)]
        for path in self.files.values():
            others = (each for each in self.files.values() if each is not path)
            require_writable(path, [*inputs, *others], is_report)


def parse(words: Sequence[str], switches: Collection[str], examples: Mapping[str, str]) -> Invocation:
    """`examples` has a file's name for each option that takes one.

    The options come first. What follows them is the program's, so a later --json is its own.
    """
    given, files, rest = [], {}, list(words)
    while rest:
        option, equals, name = rest[0].partition("=")
        if rest[0] in switches:
            given.append(rest.pop(0))
        elif option in examples:
            name, *rest = [name, *rest[1:]] if equals else rest[1:] or [""]
            if not name or name.startswith("-") or name.endswith((".py", ".cu")):
                raise InvalidValueError(
                    f"{option} needs a file's name, as in `{option} {examples[option]} script.py`"
                )
            files[option] = Path(name)
        else:
            break
    if not rest:
        raise InvalidValueError("name a program, a script, or a module with -m")
    return Invocation(given, files, rest)


def run_to_end(program: Command) -> int:
    """Returns the status as a shell would give it."""
    with subprocess.Popen(
        program.arguments, executable=program.executable, env=program.environment
    ) as process:
        # The terminal sends Ctrl-C to the program too, and what was seen until then is still wanted.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        status = process.wait()
    return status if status >= 0 else 128 - status
