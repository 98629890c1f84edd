"""Finds the functions that a kernel can reach, and decides which of them to inline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.simt.ir.table import flatten

# A function is inlined unless its copies would add more instructions than this.
_INLINE_GROWTH, _ALWAYS_INLINED_SIZE, _MAX_INLINE_DEPTH = 1500, 40, 48


class Call(NamedTuple):
    results: tuple[ir.Operand, ...]
    callee: ir.Operand
    arguments: tuple[ir.Operand, ...]
    prototype: str | None


def read_call(instruction: ir.Instruction) -> Call:
    operands = list(instruction.operands)

    def take_list() -> tuple[ir.Operand, ...]:
        first = operands[0] if operands else None
        if not isinstance(first, ir.Group):
            return ()
        del operands[0]
        return first.items

    results = take_list()
    if not operands:
        raise PTXError(f"PTX line {instruction.line}: this call names no function")
    callee, arguments = operands.pop(0), take_list()
    prototype = operands[0].name if operands and isinstance(operands[0], ir.Symbol) else None
    return Call(results, callee, arguments, prototype)


def instructions_of(function: ir.Function) -> Iterator[ir.Instruction]:
    return (statement for statement in function.body or () if isinstance(statement, ir.Instruction))


def symbols_of(instruction: ir.Instruction) -> Iterator[str]:
    for operand in flatten(instruction.operands):
        base = operand.base if isinstance(operand, ir.Address) else operand
        if isinstance(base, ir.Symbol):
            yield base.name


class CallGraph:
    """`reachable` maps the kernel, and each function that it can come to call, to those they call."""

    def __init__(self, module: ir.Module, kernel: ir.Function) -> None:
        self.module = module
        self.reachable: dict[str, list[str]] = {}
        self._address_taken: list[ir.Function] | None = None
        work = [kernel.name]
        while work:
            function = module.functions[work.pop()]
            if function.name not in self.reachable:
                calls = (i for i in instructions_of(function) if i.opcode == "call")
                callees = [callee.name for call in calls for callee in self.targets(function, call)]
                self.reachable[function.name] = callees
                work += callees
        self.recursive = {name for name in self.reachable if name in self.reached_from(name)}
        self.inlined = self._choose_inlined(kernel.name)

    def targets(self, caller: ir.Function, instruction: ir.Instruction) -> list[ir.Function]:
        """The functions that a call may go to."""
        call = read_call(instruction)
        if isinstance(call.callee, ir.Symbol):
            return [self._function(call.callee.name, instruction)]
        if call.prototype in caller.targets:
            return [self._function(name, instruction) for name in caller.targets[call.prototype]]
        if self._address_taken is None:
            self._address_taken = self._find_address_taken()
        wanted = caller.prototypes.get(call.prototype or "")
        return [
            function
            for function in self._address_taken
            if (len(function.results), len(function.parameters)) == (len(call.results), len(call.arguments))
            and (wanted is None or _sizes(wanted) == _sizes(function))
        ]

    def reached_from(self, name: str) -> set[str]:
        reached: set[str] = set()
        work = list(self.reachable[name])
        while work:
            callee = work.pop()
            if callee not in reached:
                reached.add(callee)
                work += self.reachable[callee]
        return reached

    def _function(self, name: str, instruction: ir.Instruction) -> ir.Function:
        function = self.module.functions.get(self.module.aliases.get(name, name))
        if function is None or function.is_kernel:
            raise PTXError(f"PTX line {instruction.line}: {name} is not a function that can be called")
        return function

    def _find_address_taken(self) -> list[ir.Function]:
        module = self.module
        names = {r.target.name for variable in module.variables.values() for r in variable.relocations}
        for function in module.functions.values():
            names.update(s for i in instructions_of(function) if i.opcode != "call" for s in symbols_of(i))
        names = {module.aliases.get(name, name) for name in names}
        return [f for f in module.functions.values() if f.name in names and f.body and not f.is_kernel]

    def _choose_inlined(self, kernel: str) -> set[str]:
        sites = Counter(callee for callees in self.reachable.values() for callee in callees)
        inlined: dict[str, tuple[int, int]] = {}  # size and depth, with its own callees inlined
        # Outside a cycle, a function reaches more than any of its callees does: this puts callees first.
        for name in sorted(self.reachable, key=lambda name: len(self.reached_from(name) | {name})):
            inner = [inlined[callee] for callee in self.reachable[name] if callee in inlined]
            size = len(self.module.functions[name].body or ()) + sum(size for size, _ in inner)
            depth = 1 + max((depth for _, depth in inner), default=0)
            cheap = size <= _ALWAYS_INLINED_SIZE or size * (sites[name] - 1) <= _INLINE_GROWTH
            if cheap and depth <= _MAX_INLINE_DEPTH and name != kernel and name not in self.recursive:
                inlined[name] = size, depth
        return set(inlined)


def _sizes(function: ir.Function | ir.Prototype) -> list[int]:
    return [max(variable.size, 4) for variable in (*function.results, *function.parameters)]
