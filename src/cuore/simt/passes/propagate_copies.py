"""Has instructions read the source of a `mov`, rather than its copy."""

from __future__ import annotations

from cuore.ptx import ir
from cuore.simt.ir.cfg import Graph, rename_block
from cuore.simt.ir.table import Op, element_of


def propagate_copies(graph: Graph) -> None:
    """Needs SSA form. Phis still read the copy, which keeps loops closed and variables short-lived."""
    sources: dict[str, str] = {}
    for op in graph.ops():
        match op:
            case Op(results=[ir.Register(copy, False, None)], sources=[ir.Register(source, False, None)]) if (
                op.opcode == "mov" and _is_whole(op, graph.registers[copy], graph.registers[source])
            ):
                sources[copy] = sources.get(source, source)
    for block in graph.blocks if sources else ():
        rename_block(block, sources, {})


def _is_whole(move: Op, copy_type: str, source_type: str) -> bool:
    is_alike = element_of(copy_type) == element_of(source_type)
    return is_alike and ir.TYPE_BITS[move.type] == ir.TYPE_BITS[copy_type]
