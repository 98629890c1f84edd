"""Gives unrelated values that share a register a name each, so that each can have its own shape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from cuore.ptx import ir
from cuore.simt.graph import Block, Graph, Writer, reads, writes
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
        if name not in shared:
            return name
        web = find((name, block, index))
        if web not in names:
            names[web] = f"{name}'{len(names)}"
            graph.registers[names[web]] = graph.registers[name]
        return names[web]

    for block in graph.blocks:
        _rename_in(block, shared, name_of)


def _rename_in(block: Block, shared: set[str], name_of: Callable[[str, Block, int], str]) -> None:
    last: dict[str, int] = {}

    def current(name: str) -> str:
        return name_of(name, block, last.get(name, -1))

    for index, form in enumerate(block.forms):
        if shared.isdisjoint(reads(form)) and shared.isdisjoint(writes(form)):
            continue
        sources = tuple(_renamed(source, current) for source in form.sources)
        last.update(dict.fromkeys(writes(form), index))
        results = tuple(
            replace(r, name=current(r.name)) if isinstance(r, ir.Register) else r for r in form.results
        )
        block.forms[index] = replace(form, results=results, sources=sources)
    block.condition = block.condition and current(block.condition)


def _renamed(operand: ir.Operand, rename: Callable[[str], str]) -> ir.Operand:
    if isinstance(operand, ir.Register):
        return replace(operand, name=rename(operand.name))
    if isinstance(operand, ir.Address) and isinstance(operand.base, ir.Register):
        return ir.Address(ir.Register(rename(operand.base.name)), operand.offset)
    return operand
