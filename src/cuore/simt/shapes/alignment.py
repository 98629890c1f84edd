"""Traces addresses back to the kernel's pointer parameters, whose alignment then needs only one test.

An address that is a parameter plus multiples of the access's size is misaligned in every lane or in none. So
the first access through a parameter tests the parameter itself, and those that are sure to come later do not.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.graph import Block, reads, writes
from cuore.simt.shapes.analysis import Analysis
from cuore.simt.shapes.facts import Facts
from cuore.simt.shapes.shape import lane_facts
from cuore.simt.table import Form


class Root(NamedTuple):
    """The parameter at this offset, modulo `modulus`."""

    parameter: int
    modulus: int


_UNKNOWN = Root(-1, 1)


class Alignments:
    """`tested` holds the roots that have been found aligned on every way to the present instruction."""

    def __init__(self, analysis: Analysis, parameter_bytes: int) -> None:
        self._analysis, self._parameter_bytes = analysis, parameter_bytes
        self._roots = self._find_roots()
        self._arriving: dict[int, set[Root]] = {}
        self._heads = {loop.head: loop for loop in analysis.graph.loops}
        self.tested: set[Root] = set()

    def root_of(self, register: str, alignment: int) -> Root | None:
        root = self._roots.get(register, _UNKNOWN)
        return Root(root.parameter, alignment) if root.modulus >= alignment > 1 else None

    def enter(self, block: Block) -> None:
        """Blocks come in order. Lanes that enter a loop by its side reach its head as well."""
        last = self._heads[block.index].latch if block.index in self._heads else block.index
        ways = [self._arriving[index] for index in range(block.index, last + 1) if index in self._arriving]
        self.tested = set.intersection(*ways) if ways else set()

    def leave(self, block: Block) -> None:
        for target in block.successors:
            self._arriving[target.index] = self._arriving.get(target.index, self.tested) & self.tested

    def _find_roots(self) -> dict[str, Root]:
        """A register has no entry until one of its definitions is understood, so loops start out hopeful."""
        registers, roots = self._analysis.graph.registers, dict[str, Root]()
        wide = [
            f for f in self._analysis.graph.forms() if any(_is_wide(registers[name]) for name in writes(f))
        ]
        users: defaultdict[str, list[Form]] = defaultdict(list)
        for form in wide:
            for name in reads(form):
                users[name].append(form)
        work = wide[::-1]
        while work:
            form = work.pop()
            if found := self._root_after(form, roots):
                for name in writes(form):
                    old = roots.get(name, found)
                    new = min(old, found) if old.parameter == found.parameter else _UNKNOWN
                    if new != roots.get(name):
                        roots[name] = new
                        work += users[name]
        return roots

    def _root_after(self, form: Form, roots: dict[str, Root]) -> Root | None:
        modifiers, first = form.instruction.modifiers, form.sources[0] if form.sources else None
        if form.opcode == "ld" and "param" in form and len(form.results) == 1 and _is_wide(form.type):
            offset = first.offset if isinstance(first, ir.Address) and first.base is None else -1
            return Root(offset, 1 << 64) if 0 <= offset <= self._parameter_bytes - 8 else _UNKNOWN
        is_sum = form.opcode in ("mov", "add") and len(modifiers) == 1 and len(form.results) == 1
        if is_sum and _is_wide(form.type) and len(form.sources) == 1 + (form.opcode == "add"):
            terms = self._with_facts(form)
        elif form.opcode == "mad" and "wide" in form and form.type[1:] == "32":
            a, b, addend = self._with_facts(form)
            terms = [(ir.Integer(0), a[1].times(b[1])), addend]
        else:
            return _UNKNOWN
        pointer, _ = min(terms, key=lambda term: _divisor(term[1]))
        if not isinstance(pointer, ir.Register) or not _is_wide(self._analysis.graph.registers[pointer.name]):
            return _UNKNOWN
        root = roots.get(pointer.name)
        divisors = sorted(_divisor(facts) for _, facts in terms)[1:]
        return root and Root(root.parameter, min([root.modulus, *divisors]))

    def _with_facts(self, form: Form) -> list[tuple[ir.Operand, Facts]]:
        return list(zip(form.sources, map(lane_facts, self._analysis.source_shapes(form)), strict=True))


def _is_wide(ptx_type: str) -> bool:
    return ptx_type in ("b64", "u64", "s64")


def _divisor(facts: Facts) -> int:
    """The largest power of two that is known to divide the value."""
    low = facts.residue | 1 << facts.known
    return low & -low
