"""Traces addresses back to the kernel's pointer parameters, whose alignment then needs only one test.

An address that is a parameter plus multiples of the access's size is misaligned in every lane or in none. So
the first access through a parameter tests the parameter itself, and those that are sure to come later do not.
"""

from __future__ import annotations

from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.analysis.loops import find_loops
from cuore.simt.analysis.shapes.analysis import ShapeAnalysis
from cuore.simt.analysis.shapes.interval import Interval
from cuore.simt.analysis.shapes.shape import lane_interval
from cuore.simt.ir.cfg import Block
from cuore.simt.ir.table import Op


class Root(NamedTuple):
    """The parameter at this offset, modulo `modulus`."""

    parameter: int
    modulus: int


_UNKNOWN = Root(-1, 1)


class Alignments:
    """`tested` holds the roots that have been found aligned on every way to the present instruction."""

    def __init__(self, analysis: ShapeAnalysis, parameter_bytes: int) -> None:
        self._analysis, self._parameter_bytes = analysis, parameter_bytes
        self._roots = self._find_roots()
        self._arriving: dict[Block, set[Root]] = {}
        self._heads = {loop.head: loop for loop in find_loops(analysis.graph)}
        self.tested: set[Root] = set()

    def root_of(self, register: str, alignment: int) -> Root | None:
        root = self._roots.get(register, _UNKNOWN)
        return Root(root.parameter, alignment) if root.modulus >= alignment > 1 else None

    def parameter_of(self, register: str) -> int | None:
        root = self._roots.get(register, _UNKNOWN)
        return root.parameter if root.parameter >= 0 else None

    def enter(self, block: Block) -> None:
        """Blocks come in order. Lanes that enter a loop by its side reach its head as well."""
        blocks = self._heads[block].blocks if block in self._heads else [block]
        ways = [self._arriving[each] for each in blocks if each in self._arriving]
        self.tested = set.intersection(*ways) if ways else set()

    def leave(self, block: Block) -> None:
        for target in block.successors:
            self._arriving[target] = self._arriving.get(target, self.tested) & self.tested

    def _find_roots(self) -> dict[str, Root]:
        """Optimistic in loops: a register has no entry until one of its definitions is understood."""
        registers, roots = self._analysis.graph.registers, dict[str, Root]()
        ops = self._analysis.graph.ops()
        wide = dict.fromkeys(op for op in ops if any(_is_wide(registers[name]) for name in op.writes))
        users, work = self._analysis.chains.users, list(reversed(wide))
        while work:
            op = work.pop()
            if found := self._root_after(op, roots):
                for name in op.writes:
                    old = roots.get(name, found)
                    new = min(old, found) if old.parameter == found.parameter else _UNKNOWN
                    if new != roots.get(name):
                        roots[name] = new
                        work += (user for user in users[name] if isinstance(user, Op) and user in wide)
        return roots

    def _root_after(self, op: Op, roots: dict[str, Root]) -> Root | None:
        modifiers, first = op.instruction.modifiers, op.sources[0] if op.sources else None
        if op.opcode == "ld" and "param" in op and len(op.results) == 1 and _is_wide(op.type):
            offset = first.offset if isinstance(first, ir.Address) and first.base is None else -1
            return Root(offset, 1 << 64) if 0 <= offset <= self._parameter_bytes - 8 else _UNKNOWN
        is_sum = op.opcode in ("mov", "add") and len(modifiers) == 1 and len(op.results) == 1
        if is_sum and _is_wide(op.type) and len(op.sources) == 1 + (op.opcode == "add"):
            terms = self._with_interval(op)
        elif op.opcode == "mad" and "wide" in op and op.type[1:] == "32":
            a, b, addend = self._with_interval(op)
            terms = [(ir.Integer(0), a[1].times(b[1])), addend]
        else:
            return _UNKNOWN
        pointer, _ = min(terms, key=lambda term: _divisor(term[1]))
        if not isinstance(pointer, ir.Register) or not _is_wide(self._analysis.graph.registers[pointer.name]):
            return _UNKNOWN
        root = roots.get(pointer.name)
        divisors = sorted(_divisor(interval) for _, interval in terms)[1:]
        return root and Root(root.parameter, min([root.modulus, *divisors]))

    def _with_interval(self, op: Op) -> list[tuple[ir.Operand, Interval]]:
        return list(zip(op.sources, map(lane_interval, self._analysis.source_shapes(op)), strict=True))


def _is_wide(ptx_type: str) -> bool:
    return ptx_type in ("b64", "u64", "s64")


def _divisor(interval: Interval) -> int:
    """The largest power of two that is known to divide the value."""
    low = interval.residue | 1 << interval.known
    return low & -low
