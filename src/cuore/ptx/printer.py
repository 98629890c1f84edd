"""Writes the IR as PTX text that `ptxas` accepts and that parses to the same IR, line numbers aside."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from cuore.ptx.declarations import OPAQUE_TYPES, size_of
from cuore.ptx.ir import (
    Address,
    Float,
    Function,
    Group,
    Instruction,
    Integer,
    Label,
    Module,
    Operand,
    Register,
    Relocation,
    Sink,
    SourceLine,
    Special,
    Symbol,
    Variable,
)

_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_INLINED_NAME = "$L__cuore_inlined"


def format_module(module: Module) -> str:
    """Debug sections are not in the IR, so the `debug` target option is left out; source lines are kept."""
    target = ", ".join(option for option in module.target if option != "debug")
    lines = [f".version {module.version[0]}.{module.version[1]}", f".target {target}"]
    lines.append(".address_size 64\n" * (module.version >= (2, 3)))
    lines += [f"{_signature(function, declaration=True)};" for function in module.functions.values()]
    lines += [f"{_variable(variable)};" for variable in _targets_first(module.variables)]
    sources = _Sources()
    for function in module.functions.values():
        if function.body is not None:
            lines += ["", _signature(function), *_body(function, sources)]
    lines += [f".alias {alias}, {name};" for alias, name in module.aliases.items()]
    return "\n".join([*lines, *sources.tables(), ""])


def format_instruction(instruction: Instruction) -> str:
    guard = f"@{_operand(instruction.guard)} " if instruction.guard else ""
    negation = "-" if instruction.opcode == "vmad" else "!"
    operands = ", ".join(_operand(operand, negation) for operand in instruction.operands)
    return f"{guard}{instruction.mnemonic} {operands}".rstrip() + ";"


def _operand(operand: Operand, negation: str = "!") -> str:
    match operand:
        case Register(name, negated, selector):
            return negation * negated + name + (f".{selector}" if selector else "")
        case Special(name):
            return name
        case Integer(value):
            return str(value)
        case Float(bits, width):
            return f"0f{bits:08X}" if width == 32 else f"0d{bits:016X}"
        case Symbol(name, offset):
            return name + _displacement(offset)
        case Address(base, offset):
            return f"[{_operand(base)}{_displacement(offset)}]" if base else f"[{offset}]"
        case Sink():
            return "_"
        case Group("|", items):
            return "|".join(map(_operand, items))
        case Group(kind, items):
            return kind + ", ".join(map(_operand, items)) + _CLOSERS[kind]


def _displacement(offset: int) -> str:
    return f"+{offset}" if offset else ""


def _targets_first(variables: dict[str, Variable]) -> Iterable[Variable]:
    """An initialiser can name only the variables above it."""
    ordered: dict[str, Variable] = {}
    seen: set[str] = set()
    stack = [(name, False) for name in reversed(variables)]
    while stack:
        name, ready = stack.pop()
        if ready:
            ordered[name] = variables[name]
        elif name in variables and name not in seen:
            seen.add(name)
            stack.append((name, True))
            stack += [(relocation.target.name, False) for relocation in variables[name].relocations]
    return ordered.values()


def _variable(variable: Variable) -> str:
    elements = variable.size // size_of(variable.type)
    words = [f".{variable.linkage}"] if variable.linkage else []
    words.append(f".{variable.space}")
    if variable.managed:
        words.append(".attribute(.managed)")
    is_vector = elements > 1 and not variable.is_array
    natural = variable.size if is_vector else size_of(variable.type)
    if variable.align != natural and variable.type not in OPAQUE_TYPES:
        words.append(f".align {variable.align}")
    if is_vector:
        words.append(f".v{elements}")
    words += [f".{variable.type}", variable.name + (f"[{elements or ''}]" if variable.is_array else "")]
    if variable.data:
        values = ", ".join(_values(variable))
        words += ["=", f"{{{values}}}" if variable.is_array or is_vector else values]
    return " ".join(words)


def _values(variable: Variable) -> Iterator[str]:
    step = size_of(variable.type)
    relocations = {relocation.offset: relocation for relocation in variable.relocations}
    for offset in range(0, len(variable.data), step):
        bits = int.from_bytes(variable.data[offset : offset + step], "little")
        if offset in relocations:
            yield _relocation(relocations[offset])
        else:
            yield _operand(Float(bits, 8 * step)) if variable.type in ("f32", "f64") else str(bits)


def _relocation(relocation: Relocation) -> str:
    name = f"generic({relocation.target.name})" if relocation.generic else relocation.target.name
    address = name + _displacement(relocation.target.offset)
    return f"0x{0xFF << relocation.shift:X}({address})" if relocation.size == 1 else address


def _call_shape(results: tuple[Variable, ...], name: str, parameters: tuple[Variable, ...]) -> str:
    returned = f"({', '.join(map(_variable, results))}) " if results else ""
    return f"{returned}{name} ({', '.join(map(_variable, parameters))})"


def _signature(function: Function, *, declaration: bool = False) -> str:
    words = [f".{function.linkage}"] if function.linkage else []
    words.append(".entry" if function.is_kernel else ".func")
    words.append(_call_shape(function.results, function.name, function.parameters))
    if not (declaration and function.is_kernel):
        for name, numbers in function.directives.items():
            words.append(f".{name} {', '.join(map(str, numbers))}".rstrip())
    return " ".join(words)


def _body(function: Function, sources: _Sources) -> Iterator[str]:
    body = function.body or []
    parameters = {parameter.name for parameter in function.parameters + function.results}
    labels = {statement.name for statement in body if isinstance(statement, Label)}
    yield "{"
    for name, ptx_type in function.registers.items():
        if name not in parameters:
            yield f"\t.reg .{ptx_type} {name};"
    for variable in function.variables.values():
        yield f"\t{_variable(variable)};"
    for name, targets in function.targets.items():
        yield f"{name}: .{'branch' if labels.issuperset(targets) else 'call'}targets {', '.join(targets)};"
    for name, prototype in function.prototypes.items():
        yield f"{name}: .callprototype {_call_shape(prototype.results, '_', prototype.parameters)};"
    source = None
    for statement in body:
        if isinstance(statement, Label):
            yield f"{statement.name}:"
            continue
        if statement.source and statement.source != source:
            source = statement.source
            yield from sources.locate(source)
        yield f"\t{format_instruction(statement)}"
    yield "}"


class _Sources:
    """The `.loc` directives of a module, and the tables they refer to."""

    def __init__(self) -> None:
        self._files: dict[str, int] = {}
        self._has_inlining = False

    def locate(self, source: SourceLine) -> Iterator[str]:
        """A caller's `.loc` must come before the one inlined into it. The column tells the levels apart."""
        chain = [source]
        while chain[-1].inlined_at:
            chain.append(chain[-1].inlined_at)
            self._has_inlining = True
        inlining = ""
        for depth, level in enumerate(reversed(chain)):
            place = f"{self._files.setdefault(level.file, len(self._files) + 1)} {level.line} {depth}"
            yield f"\t.loc {place}{inlining}"
            inlining = f", function_name {_INLINED_NAME}, inlined_at {place}"

    def tables(self) -> Iterator[str]:
        for name, index in self._files.items():
            escaped = name.replace("\\", "\\\\").replace('"', '\\"')
            yield f'.file {index} "{escaped}"'
        if self._has_inlining:
            yield f".section .debug_str\n{{\n{_INLINED_NAME}:\n.b8 0\n}}"
