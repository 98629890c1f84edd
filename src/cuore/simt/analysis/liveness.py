"""Which registers may still be read, at the start of each block. Not for SSA form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from cuore.simt.analysis.cache import cached_by, contents
from cuore.simt.analysis.dominators import find_predecessors
from cuore.simt.ir.cfg import Block, Graph

Liveness = Mapping[Block, frozenset[str]]


@cached_by(contents)
def find_liveness(graph: Graph) -> Liveness:
    return find_live_registers(graph.blocks)


def find_live_registers(blocks: Sequence[Block]) -> Liveness:
    """For blocks that jump only to each other, such as one function's.

    It follows each use back to its definitions, so the cost is the size of the answer.
    """
    predecessors = find_predecessors(Graph(list(blocks)))
    live: dict[Block, set[str]] = {}
    written: dict[Block, set[str]] = {}
    for block in blocks:
        exposed = {block.condition} if block.condition else set()
        written[block] = set()
        for op in reversed(block.ops):
            written[block].update(op.writes)
            exposed.difference_update(op.writes)
            exposed.update(op.reads)
        live[block] = exposed
    news = {block: set(live[block]) for block in blocks}
    while news:
        block, names = news.popitem()
        for predecessor in predecessors[block]:
            if added := names - written[predecessor] - live[predecessor]:
                live[predecessor] |= added
                news.setdefault(predecessor, set()).update(added)
    return {block: frozenset(names) for block, names in live.items()}
