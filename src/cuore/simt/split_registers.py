"""Gives unrelated values that share a register a name each, so that each can have its own shape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from cuore.ptx import ir
from cuore.simt.graph import Block, Graph, Writer, reads, renamed, writes
from cuore.simt.liveness import find_live_registers
from cuore.simt.table import bits_type

_Definition = tuple[str, Block, int]  # index -1 stands for whatever reaches the block's start


def split_registers(graph: Graph) -> None:
    """Also zeroes the registers that may be read unwritten: what is proved of a register must always hold."""
    live = find_live_registers(graph.blocks)
    entry, writer = graph.blocks[0], Writer(Graph())
    entry.forms[:0] = [
        writer.form(f"mov.{bits_type(graph.registers[name])}", ir.Register(name), 0)
        for name in sorted(live[entry])
    ]
    counts = Counter(name for form in graph.forms() for name in writes(form))
    shared = {name for name, count in counts.items() if count > 1}
    parents: dict[_Definition, _Definition] = {}

    def find(definition: _Definition) -> _Definition:
        root = definition
        while root in parents:
            root = parents[root]
        while definition != root:
            parents[definition], definition = root, parents[definition]
        return root

    for block in graph.blocks:
        last = {name: index for index, form in enumerate(block.forms) for name in writes(form)}
        for successor in block.successors:
            for name in live[successor] & shared:
                leaving, arriving = find((name, block, last.get(name, -1))), find((name, successor, -1))
                if leaving != arriving:
                    parents[arriving] = leaving

    names: dict[_Definition, str] = {}

    def name_of(name: str, block: Block, index: int) -> str:
        web = find((name, block, index))
        if web not in names:
            names[web] = f"{name}'{len(names)}"
            graph.registers[names[web]] = graph.registers[name]
        return names[web]

    for block in graph.blocks:
        _rename_in(block, shared, name_of)


def _rename_in(block: Block, shared: set[str], name_of: Callable[[str, Block, int], str]) -> None:
    last: dict[str, int] = {}

    def current(names: list[str]) -> dict[str, str]:
        return {name: name_of(name, block, last.get(name, -1)) for name in names if name in shared}

    for index, form in enumerate(block.forms):
        read = current(reads(form))
        last.update(dict.fromkeys(writes(form), index))
        block.forms[index] = renamed(form, read, current(writes(form)))
    if block.condition in shared:
        block.condition = current([block.condition])[block.condition]
