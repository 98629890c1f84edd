"""Finds the source lines of a fault in code that was compiled without them.

Only a fault pays for this: the source is compiled again with line information, and the two are matched.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from cuore import ptx
from cuore.compiler.source import Source
from cuore.ptx import ir

_MOST_LISTED = 8


class SourceLines:
    """`lined` is the PTX `plain` with line information, or else the same text."""

    def __init__(self, plain: str, lined: str, kernel: str, source: Source | None) -> None:
        self._plain, self._lined, self._kernel, self._source = (
            ptx.parse(plain),
            ptx.parse(lined),
            kernel,
            source,
        )

    def annotate(self, text: str) -> str:
        """Adds the source's line to each place that has only one of the PTX."""

        def placed(match: re.Match[str]) -> str:
            place = self._place(int(match[1]))
            return f"at {place} (PTX line {match[1]})" if place else match[0]

        return re.sub(r"at PTX line (\d+)", placed, text)

    def describe_loads(self) -> str:
        """A wild load is caught by the processor, which does not tell which it was."""
        loads = (each for each in self._reachable() if each.opcode in ("ld", "ldu") and _may_be_global(each))
        places = list(dict.fromkeys(filter(None, map(self._describe, loads))))
        if len(places) < 2:
            return "".join(f"  by a load at {place}" for place in places)
        listed = ", ".join(places[:_MOST_LISTED]) + ", ..." * (len(places) > _MOST_LISTED)
        return f"  by a load at one of {listed}; cuore.check() tells which"

    def _place(self, line: int) -> str | None:
        """Line information may reorder unlike instructions, so only like ones are counted."""
        for name, function in self._plain.functions.items():
            own = list(_instructions(function))
            found = [each for each in own if each.line == line]
            if found and name in self._lined.functions:
                alike = [each for each in own if each.mnemonic == found[0].mnemonic]
                twins = [
                    each
                    for each in _instructions(self._lined.functions[name])
                    if each.mnemonic == found[0].mnemonic
                ]
                if len(alike) == len(twins):
                    return self._describe(twins[[each.line for each in alike].index(line)])
        return None

    def _reachable(self) -> Iterator[ir.Instruction]:
        names = [self._kernel]
        for name in names:
            for instruction in _instructions(self._lined.functions[name]):
                called = (each.name for each in instruction.operands if isinstance(each, ir.Symbol))
                names += [each for each in called if each in self._lined.functions and each not in names]
                yield instruction

    def _describe(self, instruction: ir.Instruction) -> str | None:
        """The innermost line that is in the user's own source, or else the outermost."""
        place, own = instruction.source, self._source.name.removeprefix("./") if self._source else None
        while place and place.inlined_at and not (own and place.file.endswith(own)):
            place = place.inlined_at
        if not place or not place.line:
            return None
        is_in_memory = own and place.file.endswith(own) and not Path(place.file).exists()
        return f"{own if is_in_memory else place.file}:{place.line}"


def _instructions(function: ir.Function) -> Iterator[ir.Instruction]:
    return (each for each in function.body or () if isinstance(each, ir.Instruction))


def _may_be_global(load: ir.Instruction) -> bool:
    return not any(each.startswith(("shared", "local", "const", "param")) for each in load.modifiers)
