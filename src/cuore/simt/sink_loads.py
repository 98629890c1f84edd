"""Moves loads from shared, constant and parameter memory down to their first use.

GPU compilers hoist them to hide latency. Here they hit the first-level cache, and would only be spilt.
"""

from __future__ import annotations

from cuore.simt.graph import Graph, reads, writes
from cuore.simt.table import Form, Trait

_NEAR_SPACES = ("shared", "const", "param")


def sink_loads(graph: Graph) -> None:
    for block in graph.blocks:
        block.forms = _reordered(block.forms)


def _reordered(forms: list[Form]) -> list[Form]:
    result: list[Form] = []
    held: dict[int, Form] = {}
    giving: dict[str, int] = {}
    addressing: set[str] = set()

    def release(positions: list[int]) -> None:
        result.extend(held.pop(position) for position in sorted(set(positions)) if position in held)

    for position, form in enumerate(forms):
        if not form.has(Trait.REMOVABLE) or not addressing.isdisjoint(writes(form)):
            release(list(held))
            addressing.clear()
        release([giving[name] for name in (*reads(form), *writes(form)) if name in giving])
        is_near = any(modifier.startswith(_NEAR_SPACES) for modifier in form.instruction.modifiers)
        if form.opcode == "ld" and form.has(Trait.REMOVABLE) and is_near:
            held[position] = form
            giving.update(dict.fromkeys(writes(form), position))
            addressing.update(reads(form))
        else:
            result.append(form)
    release(list(held))
    return result
