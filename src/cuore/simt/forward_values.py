"""Lets the uses that follow a write, before any paths join, see that write alone.

A register with several definitions has a shape that covers them all, and a write to it may be blended with
other lanes' values. The value just written is often far simpler: a loop counter's first value is a constant.
"""

from __future__ import annotations

from collections import ChainMap, Counter

from cuore.ptx import ir
from cuore.simt.graph import SUSPENDS, Block, Graph, Writer, renamed, writes
from cuore.simt.table import bits_type

# Each block that a value is forwarded through lengthens the search for it.
_MAX_BLOCKS = 8


def forward_values(graph: Graph) -> None:
    counts = Counter(name for form in graph.forms() for name in writes(form))
    shared = {name for name, count in counts.items() if count > 1}
    ways_in = Counter(target for block in graph.blocks for target in block.successors)

    def continues(block: Block) -> bool:
        """Not past a suspension, which would have to keep both the register and its copy."""
        return ways_in[block] == 1 and not block.starts_with(SUSPENDS)

    work = [(block, ChainMap[str, str]()) for block in graph.blocks if not continues(block)]
    while work:
        block, current = work.pop()
        _forward_in(graph, block, shared, current)
        inherited = current if len(current.maps) < _MAX_BLOCKS else ChainMap()
        work += ((target, inherited.new_child()) for target in filter(continues, block.successors))


def _forward_in(graph: Graph, block: Block, shared: set[str], current: ChainMap[str, str]) -> None:
    writer, forms, block.forms = Writer(Graph()), block.forms, []
    for form in forms:
        copies = {
            name: graph.temporary(graph.registers[name]).name for name in writes(form) if name in shared
        }
        block.forms.append(renamed(form, current, copies))
        current.update(copies)
        writer.origin = form.instruction
        for name, copy in copies.items():
            move = f"mov.{bits_type(graph.registers[name])}"
            block.forms.append(writer.form(move, ir.Register(name), ir.Register(copy)))
    block.condition = current.get(block.condition or "", block.condition)
