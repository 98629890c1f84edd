"""Tells the checker of fences, and of the waits for asynchronous operations."""

from __future__ import annotations

from collections import defaultdict

from cuore.ptx import ir
from cuore.simt.checking.provenance import closure
from cuore.simt.checking.rewrite import Follower, report_if, standing_for
from cuore.simt.checking.tables import Flaw, Queue
from cuore.simt.ir.cfg import Graph, Writer
from cuore.simt.ir.table import Op


def queue_of(instruction: ir.Instruction) -> Queue:
    """For a copy or a product, or for one of the checker's ops that stands for its commit or wait."""
    words = instruction.opcode, *instruction.modifiers
    if "wgmma" in words:
        return Queue.PRODUCT
    if "cp" not in words:
        return Queue.NONE
    if "bulk" not in words:
        return Queue.COPY
    return Queue.BULK_LOAD if "mbarrier::complete_tx::bytes" in words else Queue.BULK_STORE


class Synchronizations(Follower):
    def before(self, writer: Writer, op: Op) -> None:
        # The warps of a group meet at the wait for their products, and so pass on that they have waited.
        if (op.opcode == "barrier" and "cluster" in op and "arrive" in op) or _awaits_products(op):
            writer.block.ops.append(standing_for(writer.op("cuore_ordered"), op))

    def after(self, writer: Writer, op: Op) -> None:
        if op.opcode in ("fence", "membar") or (op.opcode == "barrier" and "wait" in op):
            writer.block.ops.append(standing_for(writer.op("cuore_ordered"), op))


class Accumulators(Follower):
    """Finds a use of `wgmma`'s results before its wait.

    Each register that may hold one gets a companion: how many groups must have ended before it is ready.
    """

    def __init__(self, graph: Graph) -> None:
        copies: defaultdict[str, list[str]] = defaultdict(list)
        for op in graph.ops():
            for name in op.reads if op.opcode == "mov" else ():
                copies[name] += op.writes
        names = closure((name for op in graph.ops() if op.opcode == "wgmma" for name in op.writes), copies)
        self._ready = {name: graph.temporary("b32") for name in sorted(names)}
        self._committed, self._ended = graph.temporary("b32"), graph.temporary("b32")

    def before(self, writer: Writer, op: Op) -> None:
        if not self._ready:
            return
        read = [self._ready[name] for name in op.reads if name in self._ready]
        ready: ir.Operand = ir.Integer(0)
        if op.opcode == "cuore_macro" and "wgmma" in op and "commit_group" in op:
            writer.emit("add.s32", self._committed, self._committed, 1)
        elif _awaits_products(op):
            ended = writer.compute("b32", "sub.s32", self._committed, op.sources[0])
            writer.emit("max.s32", self._ended, self._ended, ended)
        elif op.opcode == "wgmma":
            ready = writer.compute("b32", "add.s32", self._committed, 1)
        elif op.opcode == "mov":
            ready = read[0] if read else ready
        else:
            for each in read:
                report_if(writer, writer.compute("pred", "setp.gt.s32", each, self._ended), Flaw.ACCUMULATOR)
        for name in op.writes:
            if name in self._ready:
                writer.emit("mov.b32", self._ready[name], ready)


def _awaits_products(op: Op) -> bool:
    return op.opcode == "wgmma" and "wait_group" in op
