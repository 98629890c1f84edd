"""Removes instructions whose results nothing needs, and turns unused results into sinks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from cuore.ptx import ir
from cuore.simt.graph import Graph, reads, writes
from cuore.simt.table import Form, Trait


def remove_dead_code(graph: Graph) -> None:
    definitions: defaultdict[str, list[Form]] = defaultdict(list)
    work = [block.condition for block in graph.blocks if block.condition]
    for form in graph.forms():
        if form.has(Trait.REMOVABLE):
            for name in writes(form):
                definitions[name].append(form)
        else:
            work += reads(form)
    needed: set[str] = set()
    while work:
        name = work.pop()
        if name not in needed:
            needed.add(name)
            work += (source for form in definitions[name] for source in reads(form))
    for block in graph.blocks:
        block.forms = [
            _without_unused_results(form, needed)
            for form in block.forms
            if not form.has(Trait.REMOVABLE) or not needed.isdisjoint(writes(form))
        ]


def _without_unused_results(form: Form, needed: set[str]) -> Form:
    if needed.issuperset(writes(form)):
        return form
    results = (r if isinstance(r, ir.Register) and r.name in needed else ir.Sink() for r in form.results)
    return replace(form, results=tuple(results))
