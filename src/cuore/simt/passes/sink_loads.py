"""Moves loads from shared, constant and parameter memory down to their first use.

GPU compilers hoist them to hide latency. Here they hit the first-level cache, and would only be spilt.
"""

from __future__ import annotations

from cuore.simt.abi import Space
from cuore.simt.ir.cfg import Graph
from cuore.simt.ir.table import Op, Trait

_NEAR_SPACES = (Space.SHARED, Space.SHARED_CLUSTER, Space.CONST, Space.PARAM)


def sink_loads(graph: Graph) -> None:
    """Needs SSA form. No load passes an instruction with an effect, or leaves its block."""
    for block in graph.blocks:
        block.ops = _reordered(block.ops)


def can_sink(op: Op) -> bool:
    return bool(op.memory and op.memory.space in _NEAR_SPACES and op.has(Trait.REMOVABLE))


def _reordered(ops: list[Op]) -> list[Op]:
    result: list[Op] = []
    delayed: dict[int, Op] = {}  # by position
    loaded_at: dict[str, int] = {}
    for position, op in enumerate(ops):
        due = (
            {loaded_at[name] for name in op.reads if name in loaded_at}
            if op.has(Trait.REMOVABLE)
            else delayed
        )
        result += (delayed.pop(at) for at in sorted(due) if at in delayed)
        if can_sink(op):
            delayed[position] = op
            loaded_at.update(dict.fromkeys(op.writes, position))
        else:
            result.append(op)
    return [*result, *delayed.values()]
