"""A kernel as a control-flow graph of decoded instructions, and the means to write more of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.simt.ir.table import CARRY, Op, Trait, bits_type, decode

# Instructions with these traits may leave some lanes waiting while the others go on.
SPLITS = Trait.BLOCKS | Trait.COLLECTIVE | Trait.CONVERGED | Trait.YIELDS
# These may suspend the warp. Each starts a block, so that it knows what is live.
SUSPENDS = SPLITS | Trait.TIME_SLICED

# A thread's stack grows down from the top of its local memory, and what `alloca` gives grows up to meet it.
STACK_POINTER, ALLOCA_POINTER = ir.Register("%cuore.sp"), ir.Register("%cuore.alloca")

_NO_ORIGIN = ir.Instruction("", (), ())


class Stage(IntEnum):
    """What holds of a graph, and what `analysis/verify.py` checks. Each stage includes those before it."""

    WRITTEN = 0  # any block order; some blocks may be unreachable
    ORDERED = 1  # every edge goes forward, except from a loop's latch to its head
    SSA = 2  # each register has one definition, which dominates its uses; loops are closed


@dataclass(frozen=True, slots=True, eq=False)
class Phi:
    """At the start of a block, `result` takes the register that `incoming` gives for the block just left."""

    result: str
    incoming: Mapping[Block, str]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.incoming.values())

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.result,)


@dataclass(eq=False, slots=True, repr=False)
class Block:
    """With no successors its lanes exit. With two, those whose `condition` holds take the first."""

    ops: list[Op] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    condition: str | None = None
    phis: list[Phi] = field(default_factory=list)
    index: int = 0

    def __repr__(self) -> str:
        return f"B{self.index}"

    @property
    def is_exit(self) -> bool:
        return not self.ops and not self.successors

    def starts_with(self, traits: Trait) -> bool:
        return bool(self.ops) and self.ops[0].has(traits)

    def redirect(self, old: Block, new: Block) -> None:
        self.successors = [new if target is old else target for target in self.successors]


@dataclass(slots=True)
class Graph:
    """`blocks[0]` is the entry, and has no predecessors. `registers` maps names to PTX types.

    With `cluster_addresses`, shared addresses count from the cluster's first block, not each block's own.
    Without `dynamic_shared`, the kernel names no shared array whose size is left to the launch.
    The registers in `short_rows` are quotients and remainders whose divisor is mostly less than a warp.
    """

    blocks: list[Block] = field(default_factory=list)
    registers: dict[str, str] = field(default_factory=lambda: {CARRY.name: "pred"})
    stage: Stage = Stage.WRITTEN
    cluster_addresses: bool = False
    dynamic_shared: bool = True
    short_rows: frozenset[str] = frozenset()
    analyses: dict[object, Any] = field(default_factory=dict)  # belongs to `analysis/cache.py`

    def ops(self) -> Iterator[Op]:
        return (op for block in self.blocks for op in block.ops)

    def place(self, blocks: Iterable[Block]) -> None:
        """Makes these the graph's blocks, numbered in this order."""
        self.blocks = list(blocks)
        for index, block in enumerate(self.blocks):
            block.index = index

    def copy(self) -> Graph:
        """Not for SSA form. Only the instructions, which never change, are shared."""
        blocks = [replace(block, ops=list(block.ops)) for block in self.blocks]
        for block in blocks:
            block.successors = [blocks[target.index] for target in block.successors]
        return replace(self, blocks=blocks, registers=dict(self.registers), analyses={})

    def temporary(self, ptx_type: str) -> ir.Register:
        name = f"%cuore.{len(self.registers)}"
        self.registers[name] = ptx_type
        return ir.Register(name)

    def version(self, register: str) -> str:
        """A new register of the same type, named after it."""
        name = f"{register.partition('#')[0]}#{len(self.registers)}"
        self.registers[name] = self.registers[register]
        return name

    def move(self, target: str, source: str | int) -> Op:
        """An op that copies a register, or sets one to a constant."""
        value = ir.Register(source) if isinstance(source, str) else source
        return make_op(f"mov.{bits_type(self.registers[target])}", ir.Register(target), value)

    def __str__(self) -> str:
        lines = []
        for block in self.blocks:
            lines.append(f"{block}:")
            for phi in block.phis:
                ways = ", ".join(f"{source} from {way}" for way, source in phi.incoming.items())
                lines.append(f"    {phi.result} = phi {ways}")
            for op in block.ops:
                results, sources = (", ".join(map(_show, side)) for side in (op.results, op.sources))
                lines.append(f"    {results}{' = ' * bool(results)}{op.instruction.mnemonic} {sources}")
            targets = " else ".join(map(str, block.successors)) or "exit"
            lines.append(f"    -> {f'if {block.condition} ' * bool(block.condition)}{targets}")
        return "\n".join(lines)


def _show(operand: ir.Operand | None) -> str:
    match operand:
        case ir.Register(name, negated):
            return "!" * negated + name
        case ir.Special(name):
            return name
        case ir.Integer(value):
            return str(value)
        case ir.Float(bits, width):
            return f"0f{bits:08X}" if width == 32 else f"0d{bits:016X}"
        case ir.Address(base, offset):
            return f"[{_show(base)}+{offset}]" if base else f"[{offset}]"
    return "_" if isinstance(operand, ir.Sink) else str(operand)


def make_op(mnemonic: str, *operands: ir.Operand | int, origin: ir.Instruction = _NO_ORIGIN) -> Op:
    """An instruction that takes its line from `origin`."""
    opcode, *modifiers = mnemonic.split(".")
    typed = tuple(ir.Integer(operand) if isinstance(operand, int) else operand for operand in operands)
    return decode(ir.Instruction(opcode, tuple(modifiers), typed, None, origin.line, origin.source))


def renamed(op: Op, read: Mapping[str, str], written: Mapping[str, str]) -> Op:
    """The instruction with new names for the registers that it reads, and for those that it writes."""
    if read.keys().isdisjoint(op.reads) and written.keys().isdisjoint(op.writes):
        return op

    def source(operand: ir.Operand) -> ir.Operand:
        if isinstance(operand, ir.Address) and isinstance(operand.base, ir.Register):
            return ir.Address(_renamed(operand.base, read), operand.offset)
        return _renamed(operand, read) if isinstance(operand, ir.Register) else operand

    results = (_renamed(r, written) if isinstance(r, ir.Register) else r for r in op.results)
    return replace(op, results=tuple(results), sources=tuple(map(source, op.sources)))


def _renamed(register: ir.Register, names: Mapping[str, str]) -> ir.Register:
    name = names.get(register.name)
    return ir.Register(name, register.negated, register.selector) if name else register


def rename_block(block: Block, read: Mapping[str, str], written: Mapping[str, str]) -> None:
    """Renames registers in the block's ops and its condition, but not in its phis."""
    block.ops = [renamed(op, read, written) for op in block.ops]
    block.condition = read.get(block.condition or "", block.condition)


class Writer:
    """Appends instructions to `block`, or else to a new one. They take their line from `origin`."""

    def __init__(self, graph: Graph, block: Block | None = None, origin: ir.Instruction = _NO_ORIGIN) -> None:
        self.graph, self.origin, self.block = graph, origin, block or Block()
        if not block:
            self.start(self.block)

    def start(self, block: Block) -> None:
        """Goes on in `block`, leaving the present one as it is."""
        self.block, block.index = block, len(self.graph.blocks)
        self.graph.blocks.append(block)

    def fall_into(self, block: Block) -> None:
        self.block.successors = [block]
        self.start(block)

    def jump(self, target: Block | None) -> None:
        """Ends the block; None exits. What follows is unreachable until it has a label."""
        self.block.successors = [target] if target else []
        self.start(Block())

    def jump_if(self, condition: ir.Register, target: Block) -> None:
        if self.graph.registers[condition.name] != "pred":
            raise PTXError(f"PTX line {self.origin.line}: the guard {condition.name} is not a .pred")
        following = Block()
        self.block.condition = condition.name
        self.block.successors = [following, target] if condition.negated else [target, following]
        self.start(following)

    def append(self, op: Op) -> None:
        if op.has(Trait.MACRO):
            op.declaration.lower(self, op)
            return
        if op.has(SUSPENDS):
            self.fall_into(Block())
        self.block.ops.append(op)

    def op(self, mnemonic: str, *operands: ir.Operand | int) -> Op:
        return make_op(mnemonic, *operands, origin=self.origin)

    def emit(self, mnemonic: str, *operands: ir.Operand | int) -> None:
        self.append(self.op(mnemonic, *operands))

    def compute(self, ptx_type: str, mnemonic: str, *sources: ir.Operand | int) -> ir.Register:
        result = self.graph.temporary(ptx_type)
        self.emit(mnemonic, result, *sources)
        return result
