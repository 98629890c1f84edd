"""Writes one copy of a function's body into the graph, with its names resolved and its guards as branches."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from cuore.errors import PTXError
from cuore.ptx import ir
from cuore.simt.ir.cfg import Block, Writer
from cuore.simt.ir.layout import ModuleLayout, PlacedVariable, qualified
from cuore.simt.ir.table import Op, Trait, bits_type, decode, flatten, unsupported
from cuore.simt.passes.inline.call_graph import CallGraph, read_call
from cuore.simt.passes.inline.device_runtime import find_runtime_call, write_runtime_call
from cuore.simt.passes.inline.parameters import (
    ParameterUse,
    Pieces,
    Span,
    accessed_parameter,
    read_span,
    write_pieces,
)
from cuore.simt.passes.inline.stack import Frame, Routine, StackCall, allocates, jump_by_index

OWN_SHARED = ir.Register("%cuore.own_shared")  # where the block's shared memory starts in its cluster's
_SPACES = ("global", "shared", "local", "const", "param")
_FLOATS = ("f32", "f64")
_CONTROL = {"bra": {"uni"}, "brx": {"idx", "uni"}, "call": {"uni"}, "ret": {"uni"}, "exit": set()}
_EXTERNAL = {"vprintf": "printf", "__assertfail": "assert_fail", "malloc": "malloc", "free": "free"}
_EXTERNAL["cudaGraphSetConditional"] = "set_conditional"


class _Place(NamedTuple):
    space: str
    base: ir.Register | None
    offset: int


@dataclass(slots=True)
class Program:
    """What the bodies of one kernel share."""

    layout: ModuleLayout
    calls: CallGraph
    writer: Writer
    shared_offsets: dict[str, int]
    parameter_offsets: dict[str, int]
    variables: dict[PlacedVariable, int] | None = None  # for a tool, those whose addresses are marked
    stack_calls: list[StackCall] = field(default_factory=list)
    copies: count[int] = field(default_factory=count)
    _routines: dict[str, Routine] = field(default_factory=dict)
    _uses: dict[str, ParameterUse] = field(default_factory=dict)

    def use(self, function: ir.Function) -> ParameterUse:
        if function.name not in self._uses:
            self._uses[function.name] = ParameterUse(function, self.layout.module)
        return self._uses[function.name]

    def new_pieces(self, function: ir.Function, variable: ir.Variable) -> Pieces:
        return {span: self.writer.graph.temporary(span.type) for span in self.use(function).pieces(variable)}

    def routine(self, function: ir.Function) -> Routine:
        if function.name not in self._routines:
            parameters = [self.new_pieces(function, variable) for variable in function.parameters]
            results = [self.new_pieces(function, variable) for variable in function.results]
            address = self.writer.graph.temporary("b32")
            self._routines[function.name] = Routine(function, parameters, results, address)
        return self._routines[function.name]

    def write_routines(self) -> list[Routine]:
        """Writes every routine that was asked for, and those that they ask for."""
        writer, done = self.writer, 0
        while done < len(self._routines):
            routine = list(self._routines.values())[done]
            first, done = len(writer.graph.blocks), done + 1
            writer.start(routine.prologue)
            writer.fall_into(Block())
            results = Body(self, routine.function, routine.frame, routine).write_function(routine.parameters)
            for formal, values in zip(routine.results, results, strict=True):
                write_pieces(writer, formal, values)
            writer.emit("mov.b32", routine.return_address, routine.return_address)  # keeps it live, so saved
            writer.fall_into(routine.epilogue)
            routine.blocks = writer.graph.blocks[first:]
            routine.frame.used = routine.frame.size
        return list(self._routines.values())


class Body:
    """`routine` is the one that this copy is, or is inlined into."""

    def __init__(
        self, program: Program, function: ir.Function, frame: Frame, routine: Routine | None
    ) -> None:
        self.program, self.function, self.frame, self.routine = program, function, frame, routine
        self.writer = program.writer
        self.suffix = "" if function.is_kernel else f"@{next(program.copies)}"
        self.writer.graph.registers.update({name + self.suffix: t for name, t in function.registers.items()})
        self.labels: defaultdict[str, Block] = defaultdict(Block)
        self.defined_labels = {label.name for label in function.body or () if isinstance(label, ir.Label)}
        self.end: Block | None = None
        self.called_at: ir.SourceLine | None = None
        self.places: dict[str, _Place] = {}
        self.pieces: dict[str, Pieces] = {}
        formals = () if function.is_kernel else (*function.parameters, *function.results)
        for variable in (*formals, *function.variables.values()):
            if variable.space == "param" and variable.name not in program.use(function).in_memory:
                self.pieces[variable.name] = program.new_pieces(function, variable)
            elif variable.space in ("param", "local"):
                offset = frame.allocate(program.use(function).size_of(variable), variable.align)
                self.places[variable.name] = _Place("local", frame.base, offset)

    def write_function(self, arguments: list[Pieces]) -> list[Pieces]:
        self.end = Block()
        for variable, values in zip(self.function.parameters, arguments, strict=True):
            self._set(_operand_for(variable), values)
        top = self.writer.compute("b64", "stacksave.u64") if allocates(self.function) else None
        self.write_statements()
        self.writer.fall_into(self.end)
        if top:
            self.writer.emit("stackrestore.u64", top)
        return [self._get(_operand_for(variable), variable) for variable in self.function.results]

    def write_statements(self) -> None:
        writer = self.writer
        guard: ir.Register | None = None
        after = Block()
        for statement in map(self._placed, self.function.body or ()):
            # A run of instructions under one guard shares a branch, until one of them writes the guard.
            if guard and (isinstance(statement, ir.Label) or statement.guard != guard):
                guard = None
                writer.fall_into(after)
            if isinstance(statement, ir.Label):
                writer.fall_into(self.labels[statement.name])
                continue
            writer.origin = statement
            if statement.guard and not guard:
                if self._write_without_branch(statement, self._register(statement.guard)):
                    continue
                guard, after = statement.guard, Block()
                writer.jump_if(self._register(replace(guard, negated=not guard.negated)), after)
            self._write(statement)
            if guard and ir.Register(guard.name) in flatten(statement.operands[:1]):
                guard = None
                writer.fall_into(after)
        if guard:
            writer.fall_into(after)

    def _placed(self, statement: ir.Instruction | ir.Label) -> ir.Instruction | ir.Label:
        """Adds the call that this copy stands for to a statement's lines."""
        if self.called_at is None or isinstance(statement, ir.Label):
            return statement
        return replace(statement, source=_within(statement.source, self.called_at))

    def _write_without_branch(self, instruction: ir.Instruction, guard: ir.Register) -> bool:
        """Writes a guarded jump as such, and guarded arithmetic as a selection."""
        writer = self.writer
        if instruction.opcode == "bra":
            writer.jump_if(guard, self._label(instruction))
            return True
        if instruction.opcode in ("ld", "st", *_CONTROL):
            return False
        op = self._decode(instruction)
        types = [bits_type(writer.graph.registers[name]) for name in op.writes]
        if not op.has(Trait.LANEWISE) or len(op.results) != 1 or types not in (["b16"], ["b32"], ["b64"]):
            return False
        result = op.results[0]
        assert isinstance(result, ir.Register)
        value, target = writer.graph.temporary(writer.graph.registers[result.name]), ir.Register(result.name)
        writer.append(replace(op, results=(replace(result, name=value.name),)))
        writer.emit(f"selp.{types[0]}", target, value, target, guard)
        return True

    def _write(self, instruction: ir.Instruction) -> None:
        writer, access = self.writer, accessed_parameter(instruction)
        if access and access[0] in self.pieces:
            self._access_parameter(instruction, self.pieces[access[0]], access[1])
            return
        if self.program.variables is not None and instruction.opcode in ("cp", "wgmma"):
            # These are macros, which may leave nothing by which a tool could tell that they were here.
            marked = replace(
                instruction, opcode="cuore_macro", modifiers=(instruction.opcode, *instruction.modifiers)
            )
            writer.append(replace(writer.op("cuore_macro"), instruction=marked))
        if instruction.opcode not in _CONTROL:
            writer.append(self._decode(instruction))
        elif not _CONTROL[instruction.opcode].issuperset(instruction.modifiers):
            raise unsupported(instruction, f"the instruction {instruction.mnemonic}")
        elif instruction.opcode == "bra":
            writer.jump(self._label(instruction))
        elif instruction.opcode == "brx":
            self._jump_table(instruction)
        elif instruction.opcode == "call":
            self._call(instruction)
        else:
            writer.jump(self.end if instruction.opcode == "ret" else None)

    def _label(self, instruction: ir.Instruction, name: str | None = None) -> Block:
        match instruction.operands:
            case (ir.Symbol(target),) if name is None:
                name = target
        if name is None or name not in self.defined_labels:
            raise PTXError(
                f"PTX line {instruction.line}: {instruction.opcode} names no label of this function"
            )
        return self.labels[name]

    def _jump_table(self, instruction: ir.Instruction) -> None:
        match instruction.operands:
            case (index, ir.Symbol(table)) if table in self.function.targets:
                targets = [self._label(instruction, name) for name in self.function.targets[table]]
                jump_by_index(self.writer, self._operand(index), targets)
            case _:
                raise PTXError(f"PTX line {instruction.line}: brx needs an index and a list of targets")

    def _access_parameter(self, instruction: ir.Instruction, pieces: Pieces, spans: list[Span]) -> None:
        is_load = instruction.opcode == "ld"
        blank = tuple(ir.Address(None) if isinstance(o, ir.Address) else o for o in instruction.operands)
        plain = tuple(modifier for modifier in instruction.modifiers if not modifier.startswith("param"))
        op = self._decode(replace(instruction, modifiers=plain, operands=blank))
        for span, value in zip(spans, op.results if is_load else op.sources[1:], strict=False):
            if is_load:
                ptx_type = f"{'s' if op.signed else 'u'}{8 * span.size}"
                self.writer.emit(f"cvt.{ptx_type}.{ptx_type}", value, read_span(self.writer, pieces, span))
            else:
                moved = op.type if op.type in _FLOATS else span.type
                write_pieces(
                    self.writer, pieces, {span: self.writer.compute(span.type, f"mov.{moved}", value)}
                )

    def _call(self, instruction: ir.Instruction) -> None:
        writer, call = self.writer, read_call(instruction)
        targets = self.program.calls.targets(self.function, instruction)
        if isinstance(call.callee, ir.Symbol):
            self._call_function(targets[0], instruction)
            return
        pointer, after = self._operand(call.callee), Block()
        for target in targets:
            address, following = self.program.layout.function_addresses[target.name], Block()
            writer.jump_if(writer.compute("pred", "setp.ne.u64", pointer, address), following)
            self._call_function(target, instruction)
            writer.block.successors = [after]
            writer.start(following)
        writer.emit("cuore_builtin.bad_call", pointer)
        writer.start(after)

    def _call_function(self, callee: ir.Function, instruction: ir.Instruction) -> None:
        call = read_call(instruction)
        missing = len(callee.parameters) - len(call.arguments)
        omits_variadic = missing == 1 and not callee.parameters[-1].size
        if (missing and not omits_variadic) or len(call.results) > len(callee.results):
            raise PTXError(
                f"PTX line {instruction.line}: this call does not match {callee.name}'s parameters"
            )
        arguments = [self._get(*pair) for pair in zip(call.arguments, callee.parameters, strict=False)]
        arguments += [{}] * missing
        if callee.body is None:
            results = self._call_external(callee, arguments, instruction)
        elif callee.name in self.program.calls.inlined:
            used = self.frame.used
            body = Body(self.program, callee, self.frame, self.routine)
            body.called_at = instruction.source
            results = body.write_function(arguments)
            self.frame.used = used
        else:
            results = self._call_routine(self.program.routine(callee), arguments, instruction)
        self.writer.origin = instruction
        for operand, values in zip(call.results, results, strict=False):
            self._set(operand, values)

    def _call_external(
        self, callee: ir.Function, arguments: list[Pieces], call: ir.Instruction
    ) -> list[Pieces]:
        if (runtime_call := find_runtime_call(callee)) is not None:
            return write_runtime_call(self.writer, runtime_call, callee, arguments)
        if callee.name not in _EXTERNAL:
            raise unsupported(call, f"a call to {callee.name}, which is not defined; link its definition in")
        spans = [Span(0, min(variable.size, 8)) for variable in callee.parameters]
        values = [read_span(self.writer, pieces, span) for pieces, span in zip(arguments, spans, strict=True)]
        results = [self.writer.graph.temporary("b64") for _ in callee.results]
        self.writer.emit(f"cuore_builtin.{_EXTERNAL[callee.name]}", *results, *values)
        return [{Span(0, 8): result} for result in results]

    def _call_routine(self, callee: Routine, arguments: list[Pieces], call: ir.Instruction) -> list[Pieces]:
        writer, block = self.writer, Block()
        writer.fall_into(block)
        results: list[Pieces] = [
            {span: writer.compute(span.type, f"mov.{span.type}", 0) for span in pieces}
            for pieces in callee.results
        ]
        caller = self.routine
        if caller and caller.function.name not in self.program.calls.reached_from(callee.function.name):
            caller = None
        self.program.stack_calls.append(StackCall(block, caller, callee, arguments, results, call))
        writer.fall_into(Block())
        return results

    def _get(self, operand: ir.Operand, variable: ir.Variable) -> Pieces:
        """Copies an argument or a result into new registers."""
        compute = self.writer.compute
        if isinstance(operand, ir.Symbol) and operand.name in self.pieces:
            pieces = self.pieces[operand.name]
            return {span: compute(span.type, f"mov.{span.type}", value) for span, value in pieces.items()}
        if isinstance(operand, ir.Symbol) and operand.name in self.places:
            return {
                span: compute(span.type, f"ld.local.b{8 * span.size}", self._address(operand, span.offset))
                for span in self._words(operand.name)
            }
        span, value = Span(0, max(variable.size, 1)), self._operand(operand)
        if variable.type == "pred":
            return {span: compute("b32", "selp.b32", 1, 0, value)}
        return {
            span: compute(span.type, f"mov.{variable.type if variable.type in _FLOATS else span.type}", value)
        }

    def _set(self, operand: ir.Operand, values: Pieces) -> None:
        writer = self.writer
        if isinstance(operand, ir.Symbol) and operand.name in self.pieces:
            write_pieces(writer, self.pieces[operand.name], values)
        elif isinstance(operand, ir.Symbol) and operand.name in self.places:
            for span in self._words(operand.name):
                value = read_span(writer, values, span)
                writer.emit(f"st.local.b{8 * span.size}", self._address(operand, span.offset), value)
        elif isinstance(operand, ir.Register):
            register = self._register(operand)
            ptx_type = writer.graph.registers[register.name]
            span = Span(0, max(ir.TYPE_BITS[ptx_type] // 8, 1))
            if ptx_type == "pred":
                writer.emit("setp.ne.b32", register, read_span(writer, values, span), 0)
            else:
                writer.emit(f"mov.{span.type}", register, read_span(writer, values, span))
        elif not isinstance(operand, ir.Sink):
            raise PTXError(
                f"PTX line {writer.origin.line}: a call's result must be a register or a parameter"
            )

    def _words(self, name: str) -> list[Span]:
        function = self.function
        variable = function.variables.get(name) or next(
            formal for formal in (*function.parameters, *function.results) if formal.name == name
        )
        return self.program.use(function).pieces(variable)

    def _decode(self, instruction: ir.Instruction) -> Op:
        spaces = [modifier for modifier in instruction.modifiers if modifier.startswith(_SPACES)]
        modifiers = instruction.modifiers
        if spaces in (["param"], ["param::func"]) and self._is_own_parameter(instruction):
            modifiers = tuple("local" if modifier in spaces else modifier for modifier in modifiers)
        operands = tuple(self._operand(operand, generic=not spaces) for operand in instruction.operands)
        return decode(
            ir.Instruction(
                instruction.opcode, modifiers, operands, None, instruction.line, instruction.source
            )
        )

    def _is_own_parameter(self, instruction: ir.Instruction) -> bool:
        """Whether a `.param` access is to a call's parameters, in local memory, not to the kernel's."""
        access = accessed_parameter(instruction)
        return (
            access[0] in self.places
            if access
            else not self.function.is_kernel and instruction.opcode != "cvta"
        )

    def _register(self, register: ir.Register) -> ir.Register:
        return replace(register, name=register.name + self.suffix) if self.suffix else register

    def _operand(self, operand: ir.Operand, *, generic: bool = False) -> ir.Operand:
        match operand:
            case ir.Register():
                return self._register(operand)
            case ir.Group(kind, items):
                return ir.Group(kind, tuple(self._operand(item, generic=generic) for item in items))
            case ir.Symbol():
                return self._value_of(self._place(operand))
            case ir.Address(ir.Register() as base, offset):
                return ir.Address(self._register(base), offset)
            case ir.Address(ir.Symbol() as symbol, offset) if generic:
                place = self._place(symbol)
                return ir.Address(
                    self.writer.compute("b64", f"cvta.{place.space}.u64", self._value_of(place)), offset
                )
            case ir.Address(ir.Symbol() as symbol, offset):
                return self._address(symbol, offset)
        return operand

    def _address(self, symbol: ir.Symbol, offset: int) -> ir.Address:
        place = self._place(symbol)
        return ir.Address(place.base, place.offset + offset)

    def _value_of(self, place: _Place) -> ir.Operand:
        if place.base is None:
            return ir.Integer(place.offset)
        return self.writer.compute("b64", "add.s64", place.base, place.offset)

    def _place(self, symbol: ir.Symbol) -> _Place:
        program, layout, name = self.program, self.program.layout, qualified(self.function, symbol.name)
        if symbol.name in self.places:
            place = self.places[symbol.name]
        elif self.function.is_kernel and name in program.parameter_offsets:
            place = _Place("param", None, program.parameter_offsets[name])
        elif name in program.shared_offsets:
            own = OWN_SHARED if self.writer.graph.cluster_addresses else None
            place = _Place("shared", own, program.shared_offsets[name])
        elif name in layout.function_addresses:
            place = _Place("global", None, layout.function_addresses[name])
        elif name not in layout.offsets:
            raise PTXError(
                f"PTX line {self.writer.origin.line}: {name} is not defined; link its definition in"
            )
        elif layout.variables[name].space == "const":
            place = _Place("const", None, layout.offsets[name])
        else:
            segment = self.writer.compute("b64", "mov.b64", ir.Special("%cuore.module_data"))
            place = _Place("global", segment, layout.offsets[name])
        if program.variables is not None:
            place = self._marked(symbol, place, program.variables)
        return place._replace(offset=place.offset + symbol.offset)

    def _marked(self, symbol: ir.Symbol, place: _Place, variables: dict[PlacedVariable, int]) -> _Place:
        """The same place, by way of an instruction that tells a tool which variable it is."""
        program, is_local = self.program, place.space == "local"
        name = qualified(self.function, symbol.name)
        declared = (self.function.variables if is_local else program.layout.variables).get(
            symbol.name if is_local else name
        )
        if declared is None:
            return place
        variable = PlacedVariable(symbol.name, place.space, 0 if is_local else place.offset, declared.size)
        operands = self._value_of(place), variables.setdefault(variable, len(variables)), int(is_local)
        return _Place(place.space, self.writer.compute("b64", "cuore_variable", *operands), 0)


def _within(source: ir.SourceLine | None, call: ir.SourceLine) -> ir.SourceLine:
    return source._replace(inlined_at=_within(source.inlined_at, call)) if source else call


def _operand_for(variable: ir.Variable) -> ir.Operand:
    return ir.Register(variable.name) if variable.space == "reg" else ir.Symbol(variable.name)
