"""Turns the multiplications and shifts that stand for a division by a constant back into one.

The shapes know what a quotient does across the lanes, and LLVM makes the same multiplication again. The
conditions are those of Granlund and Montgomery, "Division by Invariant Integers using Multiplication".
"""

from __future__ import annotations

from cuore.ptx import ir
from cuore.simt.analysis.def_use import DefUse, find_def_use
from cuore.simt.ir.cfg import Graph, Writer
from cuore.simt.ir.table import Op

_LEAST_DIVISOR = 8  # Quotients by less follow no useful pattern.

_Division = tuple[ir.Register, int]


def recover_divisions(graph: Graph) -> None:
    """Needs SSA form, and leaves dead code."""
    if not any(op.opcode == "shr" for op in graph.ops()):
        return
    chains = find_def_use(graph)
    for block in graph.blocks:
        ops, block.ops = block.ops, []
        for op in ops:
            is_wide = op.instruction.mnemonic == "shr.u64"
            found = _unsigned(graph, chains, op) if is_wide else _signed(graph, chains, op)
            writer = Writer(graph, block, op.instruction)
            if not found or found[1] < _LEAST_DIVISOR:
                block.ops.append(op)
            elif is_wide:
                writer.emit("cvt.u64.u32", op.results[0], writer.compute("b32", "div.u32", *found))
            else:
                writer.emit("div.s32", op.results[0], *found)


def _form(graph: Graph, op: object) -> tuple[object, ...]:
    """The mnemonic and the sources, with constants as numbers, if its registers are as wide as its types."""
    if not isinstance(op, Op) or op.opcode not in ("add", "shr", "mul"):
        return ()
    operands = zip((*op.results, *op.sources), (*op.result_types, *op.source_types), strict=True)
    for operand, kind in operands:
        if isinstance(operand, ir.Register) and (
            operand.selector or ir.TYPE_BITS[graph.registers[operand.name]] != ir.TYPE_BITS[kind]
        ):
            return ()
    return op.instruction.mnemonic, *(s.value if isinstance(s, ir.Integer) else s for s in op.sources)


def _made_by(graph: Graph, chains: DefUse, operand: object) -> tuple[object, ...]:
    return _form(graph, chains.definition(operand.name)) if isinstance(operand, ir.Register) else ()


def _signed(graph: Graph, chains: DefUse, op: Op) -> _Division | None:
    match _form(graph, op):
        case "shr.s32", biased, int(shift) if 0 < shift < 31:
            match _made_by(graph, chains, biased):
                case "add.s32", ir.Register() as x, bias:
                    match _made_by(graph, chains, bias):
                        case "shr.u32", sign, int(count) if count == 32 - shift:
                            return (
                                (x, 1 << shift)
                                if _made_by(graph, chains, sign) == ("shr.s32", x, 31)
                                else None
                            )
        case "add.s32", floor, sign:
            match _made_by(graph, chains, floor), _made_by(graph, chains, sign):
                case ("shr.s32", high, int(shift)), ("shr.u32", same, 31) if high == same and 0 <= shift < 31:
                    if product := _high_product(graph, chains, high):
                        return _divisor(*product, 32 + shift, 2 << shift, 1 << 31)
    return None


def _high_product(graph: Graph, chains: DefUse, high: object) -> tuple[ir.Register, int] | None:
    """The signed register and the positive factor, of whose product `high` is the upper half."""
    match _made_by(graph, chains, high):
        case "mul.hi.s32", ir.Register() as x, int(factor) if 0 < factor < 1 << 31:
            return x, factor
        case "add.s32", part, ir.Register() as x:
            match _made_by(graph, chains, part):
                case "mul.hi.s32", same, int(factor) if same == x and -1 << 31 <= factor < 0:
                    return x, factor + (1 << 32)
    return None


def _unsigned(graph: Graph, chains: DefUse, op: Op) -> _Division | None:
    match _form(graph, op):
        case _, product, int(shift) if 32 <= shift < 64:
            match _made_by(graph, chains, product):
                case "mul.wide.u32", ir.Register() as x, int(factor) if factor % (1 << 32):
                    return _divisor(x, factor % (1 << 32), shift, 1 << shift - 32, 1 << 32)
    return None


def _divisor(x: ir.Register, factor: int, shift: int, most_error: int, limit: int) -> _Division | None:
    divisor = (1 << shift) // factor + 1
    return (x, divisor) if divisor < limit and divisor * factor - (1 << shift) <= most_error else None
