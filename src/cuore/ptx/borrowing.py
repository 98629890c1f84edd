"""Makes a module use global variables that live in another, which is already loaded."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from cuore.ptx.ir import Address, Instruction, Integer, Label, Operand, Register, Symbol, Variable
from cuore.ptx.parser import parse
from cuore.ptx.printer import format_module
from cuore.ptx.symbols import mentions

_ADDRESS = Register("%cuore_borrowed")


def borrow_variables(text: str, names: Collection[str], suffix: str) -> str | None:
    """Reach each `.global` variable in `names` through a constant, whose name is the variable's and `suffix`.

    The loader stores the variable's address there. Returns None if no function uses any of them.
    """
    module, borrowed = parse(text), set()
    # A function's address means nothing in another module, so each keeps its own tables of those.
    names = {name for name in names if mentions(module.variables[name]).isdisjoint(module.functions)}
    for function in module.functions.values():
        if used := mentions(function).intersection(names):
            borrowed |= used
            function.registers[_ADDRESS.name] = "b64"
            function.body = [new for old in function.body or () for new in _rewrite(old, used, suffix)]
    for name in sorted(borrowed):
        module.variables[name + suffix] = Variable(name + suffix, "const", "u64", 8, 8, linkage="visible")
    return format_module(module) if borrowed else None


def _rewrite(statement: Instruction | Label, names: set[str], suffix: str) -> Iterator[Instruction | Label]:
    """No instruction takes more than one global variable."""
    if isinstance(statement, Label) or not any(_borrowed(each, names) for each in statement.operands):
        yield statement
        return
    operands: list[Operand] = []
    for operand in statement.operands:
        symbol = _borrowed(operand, names)
        if symbol is None:
            operands.append(operand)
            continue
        step = replace(statement, guard=None)
        slot = Address(Symbol(symbol.name + suffix))
        yield replace(step, opcode="ld", modifiers=("const", "u64"), operands=(_ADDRESS, slot))
        if symbol.offset:
            sum_of = (_ADDRESS, _ADDRESS, Integer(symbol.offset))
            yield replace(step, opcode="add", modifiers=("s64",), operands=sum_of)
        operands.append(replace(operand, base=_ADDRESS) if isinstance(operand, Address) else _ADDRESS)
    yield replace(statement, operands=tuple(operands))


def _borrowed(operand: Operand, names: set[str]) -> Symbol | None:
    inner = operand.base if isinstance(operand, Address) else operand
    return inner if isinstance(inner, Symbol) and inner.name in names else None
