"""What an instruction's lowering works with: its operands' values, the running lanes and the control flow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cuore.ptx import ir
from cuore.simt import abi
from cuore.simt.builder import WARP, Value, bits_of
from cuore.simt.emit.flow import Flow
from cuore.simt.emit.frame import Frame
from cuore.simt.emit.registers import Registers, expand
from cuore.simt.graph import Block
from cuore.simt.machine import Machine
from cuore.simt.shapes.alignment import Alignments
from cuore.simt.shapes.analysis import Analysis
from cuore.simt.shapes.guesses import guess_shapes
from cuore.simt.shapes.shape import Shape
from cuore.simt.special_registers import SpecialRegister
from cuore.simt.table import Form, element_of

if TYPE_CHECKING:
    from cuore.simt.checking.calls import Checker


class Warp:
    """`space_bytes` holds the sizes of the state spaces that are known before the launch."""

    def __init__(
        self,
        machine: Machine,
        analysis: Analysis,
        specials: Mapping[str, SpecialRegister],
        space_bytes: Mapping[abi.Space, int],
    ) -> None:
        self.machine, self.analysis, self.space_bytes = machine, analysis, space_bytes
        self.builder, self._specials = machine.builder, specials
        self.frame = Frame(machine, analysis)
        self.registers = Registers(self.builder, analysis, self.frame)
        self.flow = Flow(machine, analysis, self.frame, self.registers)
        self.alignments = Alignments(analysis, space_bytes[abi.Space.PARAM])
        self.turns_left = self.builder.cell("i32")  # until a spin loop yields
        self.stint_left = self.builder.cell("i32")  # until a grid-stride loop pauses
        self.checker: Checker | None = None
        self.position = 0  # of the instruction being lowered, in its block

    @cached_property
    def likely_shapes(self) -> Mapping[str, Shape]:
        return guess_shapes(self.analysis)

    @cached_property
    def has_generic_locals(self) -> bool:
        """Whether the kernel makes generic pointers to local memory."""
        return any(ir.Special("%cuore.local") in form.sources for form in self.analysis.graph.forms())

    @property
    def mask(self) -> Value:
        return self.flow.mask

    def shape(self, form: Form, index: int) -> Shape:
        return self.analysis.operand_shape(form.sources[index], form.source_types[index], form)

    def read(self, form: Form, index: int, lane: int | None = None) -> Value:
        """A source, in one lane or else in all."""
        operand, element = form.sources[index], element_of(form.source_types[index])
        shape = self.shape(form, index)
        if shape.is_known:
            return self.known(shape, lane).bitcast(element)
        if isinstance(operand, ir.Special):
            return fit(self._special(self._specials[operand.name], lane), element)
        assert isinstance(operand, ir.Register)
        name = operand.name
        value = fit(self.registers.vector(name) if lane is None else self.registers.lane(name, lane), element)
        return ~value if operand.negated and element == "i1" else value

    def read_narrowly(self, form: Form, index: int) -> Value:
        """A source, as a scalar if it is uniform."""
        return self.read(form, index, 0 if self.shape(form, index).is_uniform else None)

    def read_first(self, form: Form, index: int) -> Value:
        """A source, in the first running lane."""
        mask = self.mask
        if mask.known or self.shape(form, index).is_uniform:
            return self.read(form, index, 0)
        vector = self.read(form, index)
        return self.builder.choose(
            (mask & 1).compare("ne", 0),
            lambda: [vector.lane(0)],
            lambda: [vector.lane(mask.intrinsic("cttz", flags="i1 true"))],
        )[0]

    def known(self, shape: Shape, lane: int | None) -> Value:
        element, values = f"i{shape.facts.bits}", shape.known_lanes()
        if lane is not None:
            return self.builder.constant(element, values[lane])
        if shape.is_uniform:
            return self.builder.constant(element, values[0], WARP)
        return self.builder.vector(element, values)

    def write(self, form: Form, index: int, value: Value) -> None:
        """Sets a result from a vector, or from a scalar that holds for all lanes."""
        result = form.results[index]
        if isinstance(result, ir.Sink):
            return
        name, shape = result.name, self.analysis.shapes[result.name]
        value = self.fit_result(form, index, value)
        if shape.is_varying:
            value = value.splat()
            if self.analysis.is_held(name, self.flow.block):
                value = self._blend(value, self.registers.vector(name))
            self.registers.write(name, [value], self.flow.block)
        else:
            far = [self.builder.constant("i32", ~shape.wrap.edge)] * len(shape.groups) if shape.wrap else []
            self.registers.write(name, [value.lane(leader) for leader in shape.groups] + far, self.flow.block)

    def write_all(self, form: Form, values: Sequence[Value]) -> None:
        for index, value in zip(range(len(form.results)), values, strict=False):
            self.write(form, index, value)

    def fit_result(self, form: Form, index: int, value: Value) -> Value:
        result = form.results[index]
        assert isinstance(result, ir.Register)
        return fit(
            value, self.registers.element(result.name), signed=form.result_types[index].startswith("s")
        )

    def _blend(self, new: Value, old: Value) -> Value:
        """Without AVX-512 a mask must first be widened, so in a loop a full warp goes round that."""
        builder, mask = self.builder, self.mask
        if "avx512f" in builder.unit.features or new.element == "i1" or self.flow.block not in self._looping:
            return mask.bitcast("i1").select(new, old)

        def blended() -> list[Value]:
            builder.keep_branch()
            return [mask.bitcast("i1").select(new, old)]

        return builder.choose(mask.compare("eq", -1), lambda: [new], blended)[0]

    @cached_property
    def _looping(self) -> set[Block]:
        graph = self.analysis.graph
        return {block for loop in graph.loops for block in graph.blocks[loop.head : loop.latch + 1]}

    def _special(self, register: SpecialRegister, lane: int | None) -> Value:
        builder, shape, read = self.builder, register.shape, register.read
        assert read is not None
        if lane is not None:
            return read(self.machine, builder.constant("i32", lane))
        if shape.is_varying:
            return read(self.machine, builder.vector("i32", range(WARP)))
        leaders = [read(self.machine, builder.constant("i32", leader)) for leader in shape.groups]
        return expand(shape.leaders, shape.offsets, None, leaders)


def fit(value: Value, element: str, *, signed: bool = False) -> Value:
    """The low bits of a value, extended if need be, as `element`s."""
    if value.element == element:
        return value
    return value.as_integer().resize(bits_of(element), signed=signed).bitcast(element)
