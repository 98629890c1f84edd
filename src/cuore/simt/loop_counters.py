"""Gives a loop its own copy of each counter that is also read after it.

Lanes that leave a loop early must keep their value of such a counter, which makes it varying, and each turn
then waits for the last one's mask. Yet the lanes that are still in the loop agree on it. The copy is read
only there, so it can stay a scalar.
"""

from __future__ import annotations

from collections import defaultdict

from cuore.simt.graph import SUSPENDS, Block, Graph, reads, renamed, writes
from cuore.simt.liveness import find_live_registers
from cuore.simt.table import Form

_STEPS = ("mov", "add", "sub", "shl", "shr")
_MAX_STEPS = 16


def copy_loop_counters(graph: Graph) -> None:
    """Needs ordered blocks, and forwarded values: every write to a counter is then a plain `mov`."""
    live = find_live_registers(graph.blocks) if graph.loops else {}
    copies: defaultdict[str, list[str]] = defaultdict(list)
    for loop in graph.loops:
        blocks = graph.blocks[loop.head : loop.latch + 1]
        is_innermost = not any(loop.head < other.head < loop.latch for other in graph.loops)
        if not is_innermost or any(block.starts_with(SUSPENDS) for block in blocks):
            continue
        exits = {target for block in blocks for target in block.successors}.difference(blocks)
        outliving = live[blocks[0]] & set().union(*map(live.__getitem__, exits))
        own = {name: graph.temporary(graph.registers[name]).name for name in _counters(blocks, outliving)}
        for block in blocks:
            block.forms = [renamed(form, own, {}) for form in block.forms]
        for name, copy in own.items():
            copies[name].append(copy)

    def twins(form: Form) -> list[Form]:
        return [renamed(form, {}, {name: copy}) for name in writes(form) for copy in copies.get(name, ())]

    for block in graph.blocks if copies else ():
        block.forms = [each for form in block.forms for each in (*twins(form), form)]


def _counters(blocks: list[Block], names: frozenset[str]) -> list[str]:
    """Those of the registers that the loop changes only by steps which are the same on every turn."""
    definitions: defaultdict[str, list[Form]] = defaultdict(list)
    for form in (form for block in blocks for form in block.forms):
        for name in writes(form):
            definitions[name].append(form)

    def counts(name: str) -> bool:
        source = name
        for _ in range(_MAX_STEPS):
            form, *others = definitions[source]
            changing = [each for each in reads(form) if each in definitions]
            if others or len(changing) != 1 or form.opcode not in _STEPS or form.type == "pred":
                return False
            if (source := changing[0]) == name:
                return True
        return False

    return sorted(filter(counts, names.intersection(definitions)))
