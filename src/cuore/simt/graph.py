"""A kernel as a flow graph of decoded instructions, and the means to write more of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.simt.table import CARRY, Form, Trait, decode

# Instructions with these traits may leave some lanes waiting while the others go on.
SPLITS = Trait.BLOCKS | Trait.COLLECTIVE | Trait.CONVERGED | Trait.YIELDS
# These may suspend the warp. Each starts a block, so that it knows what is live.
SUSPENDS = SPLITS | Trait.PAUSES


@dataclass(eq=False, slots=True)
class Block:
    """With no successors its lanes exit. With two, those whose `condition` holds take the first."""

    forms: list[Form] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    condition: str | None = None
    index: int = 0

    @property
    def is_exit(self) -> bool:
        return not self.forms and not self.successors

    def starts_with(self, traits: Trait) -> bool:
        return bool(self.forms) and self.forms[0].has(traits)


@dataclass(frozen=True, slots=True)
class Loop:
    """The blocks from `head` to `latch`, by index. Only the latch jumps back."""

    head: int
    latch: int


@dataclass(slots=True)
class Graph:
    """`blocks[0]` is the entry, and has no predecessors. `registers` maps names to PTX types.

    With `cluster_addresses`, shared addresses count from the cluster's first block, not each block's own.
    Without `dynamic_shared`, the kernel names no shared array whose size is left to the launch.
    """

    blocks: list[Block] = field(default_factory=list)
    registers: dict[str, str] = field(default_factory=lambda: {CARRY.name: "pred"})
    loops: list[Loop] = field(default_factory=list)
    cluster_addresses: bool = False
    dynamic_shared: bool = True

    def forms(self) -> Iterator[Form]:
        return (form for block in self.blocks for form in block.forms)

    def copy(self) -> Graph:
        """Only the instructions, which never change, are shared."""
        blocks = [replace(block, forms=list(block.forms)) for block in self.blocks]
        for block in blocks:
            block.successors = [blocks[target.index] for target in block.successors]
        return replace(self, blocks=blocks, registers=dict(self.registers), loops=list(self.loops))

    def temporary(self, ptx_type: str) -> ir.Register:
        name = f"%cuore.{len(self.registers)}"
        self.registers[name] = ptx_type
        return ir.Register(name)

    def __str__(self) -> str:
        lines = []
        for block in self.blocks:
            lines.append(f"B{block.index}:")
            for form in block.forms:
                results, sources = (", ".join(map(_show, side)) for side in (form.results, form.sources))
                lines.append(f"    {results}{' = ' * bool(results)}{form.instruction.mnemonic} {sources}")
            targets = " else ".join(f"B{successor.index}" for successor in block.successors) or "exit"
            lines.append(f"    -> {f'if {block.condition} ' * bool(block.condition)}{targets}")
        return "\n".join(lines)


def _show(operand: ir.Operand | None) -> str:
    match operand:
        case ir.Register(name) | ir.Special(name):
            return name
        case ir.Integer(value):
            return str(value)
        case ir.Address(base, offset):
            return f"[{_show(base)}+{offset}]" if base else f"[{offset}]"
    return str(operand)


def reads(form: Form) -> list[str]:
    operands = (source.base if isinstance(source, ir.Address) else source for source in form.sources)
    return [operand.name for operand in operands if isinstance(operand, ir.Register)]


def writes(form: Form) -> list[str]:
    return [result.name for result in form.results if isinstance(result, ir.Register)]


def renamed(form: Form, read: Mapping[str, str], written: Mapping[str, str]) -> Form:
    """The instruction with new names for the registers that it reads, and for those that it writes."""
    if not any(name in read for name in reads(form)) and not any(name in written for name in writes(form)):
        return form

    def source(operand: ir.Operand) -> ir.Operand:
        if isinstance(operand, ir.Address) and isinstance(operand.base, ir.Register):
            return replace(operand, base=_renamed(operand.base, read))
        return _renamed(operand, read) if isinstance(operand, ir.Register) else operand

    results = (_renamed(r, written) if isinstance(r, ir.Register) else r for r in form.results)
    return replace(form, results=tuple(results), sources=tuple(map(source, form.sources)))


def _renamed(register: ir.Register, names: Mapping[str, str]) -> ir.Register:
    return replace(register, name=names[register.name]) if register.name in names else register


class Writer:
    """Appends instructions to a graph. They take their line from `origin`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.origin = ir.Instruction("", (), ())
        self.block = Block()
        graph.blocks.append(self.block)

    def start(self, block: Block) -> None:
        """Goes on in `block`, leaving the present one as it is."""
        self.block = block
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

    def append(self, form: Form) -> None:
        if form.has(Trait.MACRO):
            form.declaration.lower(self, form)
            return
        if form.has(SUSPENDS):
            self.fall_into(Block())
        self.block.forms.append(form)

    def form(self, mnemonic: str, *operands: ir.Operand | int) -> Form:
        opcode, *modifiers = mnemonic.split(".")
        typed = tuple(ir.Integer(operand) if isinstance(operand, int) else operand for operand in operands)
        return decode(
            ir.Instruction(opcode, tuple(modifiers), typed, None, self.origin.line, self.origin.source)
        )

    def emit(self, mnemonic: str, *operands: ir.Operand | int) -> None:
        self.append(self.form(mnemonic, *operands))

    def compute(self, ptx_type: str, mnemonic: str, *sources: ir.Operand | int) -> ir.Register:
        result = self.graph.temporary(ptx_type)
        self.emit(mnemonic, result, *sources)
        return result
