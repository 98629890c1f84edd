"""What the checker's passes share: code written around each op, and the ops that call the checker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cuore.ptx import ir
from cuore.simt.checking.tables import Flaw
from cuore.simt.ir.cfg import SUSPENDS, Block, Graph, Writer
from cuore.simt.ir.table import Op

FALSE, TRUE = ir.Integer(0), ir.Integer(1)


class Follower:
    """Writes code around the kernel's own ops. It never sees what another follower writes."""

    def start(self, writer: Writer) -> None:
        """At the kernel's entry."""

    def before(self, writer: Writer, op: Op) -> None: ...

    def after(self, writer: Writer, op: Op) -> None: ...

    def branch(self, writer: Writer, condition: str) -> None:
        """A block is about to branch on a register."""


def follow(graph: Graph, followers: Sequence[Follower]) -> None:
    for block in list(graph.blocks):
        ops, successors, condition = block.ops, block.successors, block.condition
        block.ops, block.condition, writer = [], None, Writer(graph, block)
        for follower in followers if block is graph.blocks[0] else ():
            follower.start(writer)
        for op in ops:
            writer.origin = op.instruction
            for follower in followers:
                follower.before(writer, op)
            append(writer, op)
            for follower in followers:
                follower.after(writer, op)
        for follower in followers:
            if condition:
                follower.branch(writer, condition)
        writer.block.successors, writer.block.condition = successors, condition


def append(writer: Writer, op: Op) -> None:
    if op.has(SUSPENDS) and writer.block.ops:
        writer.fall_into(Block())
    writer.block.ops.append(op)


def standing_for(check: Op, op: Op) -> Op:
    """One of the checker's ops, with the opcode and modifiers of the kernel's `op` as its modifiers."""
    modifiers = op.opcode, *op.modifiers
    return replace(check, instruction=replace(op.instruction, opcode=check.opcode, modifiers=modifiers))


def report_if(writer: Writer, condition: ir.Operand, flaw: Flaw) -> None:
    if condition != FALSE:
        writer.emit("cuore_flaw", condition, int(flaw))


def any_of(writer: Writer, conditions: Sequence[ir.Operand]) -> ir.Operand:
    total, *rest = dict.fromkeys(each for each in conditions if each != FALSE) or [FALSE]
    for each in rest:
        total = writer.compute("pred", "or.pred", total, each)
    return total
