"""Keeps the indices of unrolled strided loops out of vectors.

NVRTC unrolls `for (i = first; i < n; i += stride)` behind a loop for the odd turns, whose count is worked
out for each lane. An index that leaves that loop is then varying, and every later access a gather. Yet the
lanes' counts differ only in the warp that holds the end of the data, and there by one. So the two loops are
wrapped in a third, each turn of which takes the lanes that share a count. That is right for any counts; the
pattern only tells when it is also quick.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.graph import SPLITS, Block, Graph, Loop, Writer, reads, renamed, writes
from cuore.simt.shapes.analysis import Analysis
from cuore.simt.table import Form, bits_type

_UNROLL_MASKS = (1, 3, 7, 15)
_MAX_BLOCKS_BETWEEN = 4
_ASSUMED_STRIDE = 32
_MAX_DEPTH = 12


class _Region(NamedTuple):
    """From `position` in block `first`, where the remainder of `turns` is taken, to block `last`."""

    first: int
    position: int
    last: int
    turns: str


def regroup_unrolled_loops(analysis: Analysis) -> Graph | None:
    """Returns a new graph, if there is anything to do."""
    regions = _find_regions(analysis)
    if not regions:
        return None
    graph = analysis.graph.copy()
    loops = [(graph.blocks[loop.head], graph.blocks[loop.latch]) for loop in graph.loops]
    loops += (_wrap(graph, region, _private_to(analysis, region)) for region in reversed(regions))
    for index, block in enumerate(graph.blocks):
        block.index = index
    graph.loops = [Loop(head.index, latch.index) for head, latch in loops]
    return graph


def _find_regions(analysis: Analysis) -> list[_Region]:
    graph, regions = analysis.graph, list[_Region]()
    definitions: defaultdict[str, list[tuple[int, Form]]] = defaultdict(list)
    for block in graph.blocks:
        for form in block.forms:
            for name in writes(form):
                definitions[name].append((block.index, form))

    def before(loops: range, name: str) -> list[Form]:
        """The loops may step the very register from which their count was worked out."""
        return [form for index, form in definitions[name] if index not in loops]

    for block in graph.blocks:
        for position, form in enumerate(block.forms):
            if form.opcode != "and" or form.type == "pred" or (regions and block.index <= regions[-1].last):
                continue
            count, mask = analysis.source_shapes(form)
            if count.is_uniform or mask.constant not in _UNROLL_MASKS:
                continue
            last = _end_of_loops_after(graph, block)
            inside = graph.blocks[block.index + 1 : last + 1]
            if not inside or any(other.starts_with(SPLITS) for other in inside):
                continue
            if _spread(analysis, partial(before, range(block.index + 1, last + 1)), form.sources[0]) <= 1:
                regions.append(_Region(block.index, position, last, reads(form)[0]))
    return regions


def _end_of_loops_after(graph: Graph, block: Block) -> int:
    """The latch of the second of two loops that closely follow `block` at its depth; else its index."""
    limit = min((loop.latch for loop in graph.loops if loop.head <= block.index <= loop.latch), default=inf)
    end = block.index
    for _ in range(2):
        following = [loop for loop in graph.loops if end < loop.head <= min(end + _MAX_BLOCKS_BETWEEN, limit)]
        if not following:
            return block.index
        end = min(following, key=lambda loop: loop.head).latch
    return end


def _spread(
    analysis: Analysis, definitions: Callable[[str], list[Form]], operand: ir.Operand, depth: int = _MAX_DEPTH
) -> float:
    """An estimate of how far apart the lanes' values are."""
    if not isinstance(operand, ir.Register):
        return 0 if isinstance(operand, ir.Integer) else inf
    shape = analysis.shapes[operand.name]
    if len(shape.groups) == 1:
        return max(shape.offsets) - min(shape.offsets)

    def of(form: Form) -> float:
        if form.opcode not in ("mov", "cvt", "not", "neg", "add", "sub", "min", "max", "shr", "div", "mul"):
            return inf
        first, *others = (_spread(analysis, definitions, source, depth - 1) for source in form.sources)
        if form.opcode not in ("shr", "div", "mul"):
            return first + sum(others)
        amount = analysis.source_shapes(form)[1]
        if form.opcode == "div" and amount.is_uniform:
            return first / (amount.constant or _ASSUMED_STRIDE)
        if amount.constant is None:
            return inf
        if form.opcode == "shr":
            return first / 2.0 ** min(amount.constant, 64)
        return first * amount.constant / 2.0 ** (amount.facts.bits * ("hi" in form))

    return max(map(of, definitions(operand.name)), default=inf) if depth else inf


def _private_to(analysis: Analysis, region: _Region) -> list[str]:
    """The registers that the region changes and nothing after it reads."""
    blocks = analysis.graph.blocks[region.first : region.last + 1]
    later = {target for block in blocks for target in block.successors} - set(blocks[1:])
    entered = {target for block in analysis.graph.blocks[: region.first] for target in block.successors}
    later |= entered.intersection(blocks[1:])
    forms = [*blocks[0].forms[region.position :], *(form for block in blocks[1:] for form in block.forms)]
    needed = analysis.live[blocks[0]].union(*map(writes, blocks[0].forms[: region.position]))
    changed = {name for form in forms for name in writes(form)} & needed
    return sorted(changed.difference(*(analysis.live[block] for block in later)))


def _wrap(graph: Graph, region: _Region, private: list[str]) -> tuple[Block, Block]:
    """Returns the new loop's head and latch. Lanes wait at the latch, so the others work on copies."""
    before, writer = graph.blocks[region.first], Writer(Graph())
    writer.origin = before.forms[region.position].instruction
    copies = {name: graph.temporary(graph.registers[name]).name for name in private}
    count, agreed = ir.Register(region.turns), graph.temporary(graph.registers[region.turns])
    agrees, count_type = graph.temporary("pred"), bits_type(graph.registers[region.turns])
    head, body, latch = Block(), replace(before, forms=before.forms[region.position :]), Block()
    body.forms[0] = renamed(body.forms[0], {region.turns: agreed.name}, {})
    for block in (body, *graph.blocks[region.first + 1 : region.last + 1]):
        block.forms = [renamed(form, copies, copies) for form in block.forms]
        block.condition = copies.get(block.condition or "", block.condition)
    body.forms[:0] = [
        writer.form(f"mov.{bits_type(graph.registers[name])}", ir.Register(copy), ir.Register(name))
        for name, copy in copies.items()
    ]
    head.forms = [
        writer.form(f"cuore_first.{count_type}", agreed, count),
        writer.form(f"setp.eq.{count_type}", agrees, count, agreed),
    ]
    head.condition, head.successors, latch.successors = agrees.name, [body, latch], [head]
    before.forms, before.condition, before.successors = before.forms[: region.position], None, [head]
    graph.blocks.insert(region.last + 1, latch)
    graph.blocks[region.first + 1 : region.first + 1] = [head, body]
    return head, latch
