"""The shapes that varying registers have most of the time. Nothing may rely on them without a test.

An index that is clamped to an array's edge, or split into a row and a column, is varying. Yet it keeps its
pattern in all but the few warps at an edge, as does one whose lanes could leave a loop apart but rarely do.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cuore.simt.graph import Block
from cuore.simt.shapes.analysis import Analysis
from cuore.simt.shapes.facts import Facts
from cuore.simt.shapes.shape import ZEROS, Shape, lane_facts
from cuore.simt.table import Form, Trait

_SHORTEST_ROW = 32


def guess_shapes(analysis: Analysis) -> Mapping[str, Shape]:
    return _Guesses(analysis.graph, analysis.specials, partial_warps=False).shapes


class _Guesses(Analysis):
    def diverges(self, block: Block) -> bool:
        return False

    def result_shapes(self, form: Form) -> Sequence[Shape]:
        shapes = super().result_shapes(form)
        if len(shapes) != 1 or not form.has(Trait.LANEWISE):
            return shapes
        guess = _usual(form, self.source_shapes(form)) if shapes[0].is_varying else shapes[0]
        if guess is None:
            return shapes
        if shapes[0].is_varying:
            guess = replace(guess, facts=Facts.anything(shapes[0].facts.bits))
        return [replace(guess, wrap=None)]


def _usual(form: Form, sources: list[Shape]) -> Shape | None:
    """The pattern of a result, away from edges. Its facts do not count."""
    if form.type[0] not in "sub" or form.type == "bf16" or any(s.is_varying for s in sources[:2]):
        return None
    match form.opcode, sources:
        case "min" | "max" | "selp", (a, b, *_):
            return b if a.is_uniform else a
        case "abs", (a,):
            return a
        case "rem", (a, b) if b.is_uniform and _is_long(b):
            return a
        case "div", (a, b) if b.is_uniform and _is_long(b):
            return replace(a, offsets=ZEROS)
        case "and", (a, b) if b.is_uniform and _is_long(b) and (b.constant is None or b.constant & 31 == 31):
            return a
        case "shr", (a, b) if b.constant is not None and max(map(abs, a.offsets)) >> b.constant == 0:
            return replace(a, offsets=ZEROS)
    return None


def _is_long(extent: Shape) -> bool:
    return lane_facts(extent).bounds(signed=False)[1] >= _SHORTEST_ROW - 1
