"""Keeps each analysis on its graph for as long as it is true.

A result is stored with a snapshot of what it was computed from. Ops and phis are immutable and equal only to
themselves, so comparing snapshots is quick, and a pass need not say what it has changed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from cuore.simt.ir.cfg import Graph

_Result = TypeVar("_Result")


def edges(graph: Graph) -> object:
    return [(block, *block.successors) for block in graph.blocks]


def contents(graph: Graph) -> object:
    return graph.stage, [(b, b.condition, *b.successors, *b.phis, *b.ops) for b in graph.blocks]


def cached_by(
    snapshot: Callable[[Graph], object],
) -> Callable[[Callable[[Graph], _Result]], Callable[[Graph], _Result]]:
    """Declares that an analysis depends only on the graph's `edges`, or on all its `contents`."""

    def decorate(analyse: Callable[[Graph], _Result]) -> Callable[[Graph], _Result]:
        @wraps(analyse)
        def recall(graph: Graph) -> _Result:
            now = snapshot(graph)
            if analyse not in graph.analyses or graph.analyses[analyse][0] != now:
                graph.analyses[analyse] = now, analyse(graph)
            result: _Result = graph.analyses[analyse][1]
            return result

        return recall

    return decorate
