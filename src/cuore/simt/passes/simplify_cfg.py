"""Drops unreachable blocks, bypasses empty ones and joins those that always run one after the other."""

from __future__ import annotations

from collections import Counter

from cuore.simt.ir.cfg import SUSPENDS, Block, Graph, Stage


def simplify_cfg(graph: Graph) -> None:
    """Not for SSA form."""
    entry = graph.blocks[0]
    ways_in = Counter([entry])
    work = [entry]
    while work:
        block = work.pop()
        block.successors = [_past_empty_blocks(target) for target in block.successors]
        if len(set(block.successors)) == 1:
            block.successors, block.condition = block.successors[:1], None
        work += (target for target in block.successors if target not in ways_in)
        ways_in.update(block.successors)
    for block in graph.blocks:
        while block in ways_in and len(block.successors) == 1:
            following = block.successors[0]
            if ways_in[following] > 1 or following.starts_with(SUSPENDS):
                break
            block.ops += following.ops
            block.successors, block.condition = following.successors, following.condition
            del ways_in[following]
    graph.place(block for block in graph.blocks if block in ways_in)
    graph.stage = Stage.WRITTEN


def _past_empty_blocks(block: Block) -> Block:
    passed = set()
    while not block.ops and len(block.successors) == 1 and block not in passed:
        passed.add(block)
        block = block.successors[0]
    for empty in passed:
        empty.successors = [block]
    return block
