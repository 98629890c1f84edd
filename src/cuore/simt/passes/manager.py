"""Runs passes by name, so that each can be left out, dumped and verified, as CONTRIBUTING.md describes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection
from typing import Concatenate, ParamSpec

from cuore.errors import InvalidValueError
from cuore.simt.analysis.verify import find_flaws
from cuore.simt.ir.cfg import Graph

_Arguments = ParamSpec("_Arguments")


def names_in(variable: str, known: Collection[str]) -> frozenset[str]:
    """The names that an environment variable lists, with commas between them. `all` stands for every one."""
    names = frozenset(name.strip() for name in os.environ.get(variable, "").split(",")) - {""}
    if unknown := sorted(names.difference(known, ["all"])):
        raise InvalidValueError(f"{variable} has {unknown[0]!r}; use all, or any of {', '.join(known)}")
    return frozenset(known) if "all" in names else names


class PassManager:
    """A pass is a function that rewrites the graph in place, and its name is that function's."""

    def __init__(self, graph: Graph, kernel: str, disabled: Collection[str], dumped: Collection[str]) -> None:
        self.graph, self.disabled, self._kernel, self._dumped = graph, disabled, kernel, dumped
        self._verifies = os.environ.get("CUORE_VERIFY", "") not in ("", "0")

    def run(
        self,
        rewrite: Callable[Concatenate[Graph, _Arguments], None],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> None:
        if rewrite.__name__ not in self.disabled:
            rewrite(self.graph, *arguments, **options)
            self.finish(rewrite.__name__)

    def finish(self, name: str) -> None:
        """What follows every pass."""
        self.dump(name, lambda: str(self.graph))
        if self._verifies and (flaws := find_flaws(self.graph)):
            raise AssertionError(f"{name} left {self._kernel} malformed: {'; '.join(flaws[:5])}")

    def dump(self, stage: str, render: Callable[[], str]) -> None:
        if stage in self._dumped:
            sys.stderr.write(f"--- {stage} of {self._kernel}\n{render()}\n")
