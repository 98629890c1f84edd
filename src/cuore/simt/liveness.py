"""Which registers may still be read, at the start of each block."""

from __future__ import annotations

from collections.abc import Sequence

from cuore.simt.graph import Block, reads, writes

Liveness = dict[Block, frozenset[str]]


def find_live_registers(blocks: Sequence[Block]) -> Liveness:
    """Follows each use back to its definitions, so the cost is the size of the answer."""
    predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
    live: dict[Block, set[str]] = {}
    written: dict[Block, set[str]] = {}
    for block in blocks:
        exposed = {block.condition} if block.condition else set()
        written[block] = set()
        for form in reversed(block.forms):
            results = writes(form)
            written[block].update(results)
            exposed.difference_update(results)
            exposed.update(reads(form))
        live[block] = exposed
        for successor in block.successors:
            predecessors[successor].append(block)
    news = {block: set(live[block]) for block in blocks}
    while news:
        block, names = news.popitem()
        for predecessor in predecessors[block]:
            if added := names - written[predecessor] - live[predecessor]:
                live[predecessor] |= added
                news.setdefault(predecessor, set()).update(added)
    return {block: frozenset(names) for block, names in live.items()}
