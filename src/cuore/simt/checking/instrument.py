"""The pass that makes a flattened kernel a checked one."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from cuore.ptx import ir
from cuore.simt.checking.calls import SEEDS_ATOMIC
from cuore.simt.checking.origins import Origins, address_bases
from cuore.simt.graph import SUSPENDS, Graph, Writer, reads, writes
from cuore.simt.table import Form, Trait


def instrument(graph: Graph) -> None:
    """Puts what is known of each access before it, and a call to the checker after each fence."""
    origins, flow, writer = Origins(graph), _Dataflow(graph), Writer(Graph(registers=graph.registers))
    for block in graph.blocks:
        forms, block.forms, writer.block = block.forms, [], block
        for form in forms:
            writer.origin = form.instruction
            bases = address_bases(form)
            if bases and not form.has(SUSPENDS):
                writer.emit("cuore_origin", flow.hints(form), *map(origins.of, bases[:2]))
            origins.follow(writer, _kept(form) if bases else form)
            if _is_fence(form) or (form.opcode == "barrier" and "wait" in form):
                block.forms.append(replace(writer.form("cuore_ordered"), instruction=_marked(form)))


def _kept(form: Form) -> Form:
    """A load is checked even if nothing uses it."""
    traits = form.declaration.traits & ~Trait.REMOVABLE
    return form if "param" in form else replace(form, declaration=replace(form.declaration, traits=traits))


def _is_fence(form: Form) -> bool:
    return form.opcode in ("fence", "membar") and "proxy" not in form


def _marked(form: Form) -> ir.Instruction:
    return replace(
        form.instruction, opcode="cuore_ordered", modifiers=(form.opcode, *form.instruction.modifiers)
    )


class _Dataflow:
    def __init__(self, graph: Graph) -> None:
        self._definitions: defaultdict[str, list[Form]] = defaultdict(list)
        self._numbers: dict[object, int] = {}
        self._values: dict[str, int] = {}
        work = [block.condition for block in graph.blocks if block.condition]
        for form in graph.forms():
            for name in writes(form):
                self._definitions[name].append(form)
            if form.opcode == "st":
                work += (base.name for base in address_bases(form) if base)
            elif form.opcode != "mov":
                work += reads(form)
        self._computed: set[str] = set()
        while work:
            if (name := work.pop()) not in self._computed:
                self._computed.add(name)
                work += (
                    each for form in self._definitions[name] if form.opcode == "mov" for each in reads(form)
                )
        self._last_atomic = {
            self._place(form): form.instruction.line
            for form in sorted(graph.forms(), key=lambda form: form.instruction.line)
            if form.opcode in ("atom", "red") and form.which("cas|min|max")
        }

    def hints(self, form: Form) -> int:
        """A bit for each loaded element that is computed with, and `SEEDS_ATOMIC`.

        A plain load may fetch the first guess of a compare-and-swap loop, or spare an atomic minimum or
        maximum that would change nothing. NVIDIA's own examples do so, and a stale value does no harm.
        """
        if form.opcode not in ("ld", "ldu"):
            return 0
        used = (isinstance(result, ir.Register) and result.name in self._computed for result in form.results)
        seeds = (
            bool(self._last_atomic) and self._last_atomic.get(self._place(form), 0) > form.instruction.line
        )
        return sum(bit << index for index, bit in enumerate(used)) | SEEDS_ATOMIC * seeds

    def _place(self, form: Form) -> object:
        address = form.sources[0]
        assert isinstance(address, ir.Address)
        return self._value(address.base, 0), address.offset

    def _value(self, operand: ir.Operand | None, depth: int) -> object:
        """Equal for operands that are worked out in the same way."""
        if not isinstance(operand, ir.Register):
            return operand
        if operand.name not in self._values:
            forms, key = self._definitions[operand.name], tuple[object, ...]([operand.name])
            if len(forms) == 1 and len(forms[0].results) == 1 and forms[0].has(Trait.LANEWISE) and depth < 32:
                sources = [self._value(source, depth + 1) for source in forms[0].sources]
                if forms[0].opcode in ("mov", "cvt") and len(sources) == 1:
                    return sources[0]
                key = forms[0].instruction.mnemonic, *sources
            self._values[operand.name] = self._numbers.setdefault(key, len(self._numbers))
        return self._values[operand.name]
