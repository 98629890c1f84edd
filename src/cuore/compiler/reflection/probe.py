"""Asking the compiler for the types that symbols do not spell.

A mangled name lists them, except that an `extern "C"` kernel has none and a template's may be left
unresolved, as in `typename Traits<T>::type`. For those kernels a syntax-only pass instantiates a template
on the kernel's type, and the symbol of that instance is read instead. So it does for variables. Those that
are plainly declared need no such pass: see `declarations.py`.

No name tells the layout of a struct or an enum. If a kernel or a variable has one, that pass makes debug
information as well, which does.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from cuore.compiler.images import Declaration, list_declarations, list_entries
from cuore.compiler.reflection.debug_types import DebugTypes
from cuore.compiler.reflection.declarations import Declarations
from cuore.compiler.reflection.demangle import split_call
from cuore.compiler.reflection.layout import Layout, built_in
from cuore.compiler.signature import KernelSymbol, Parameter, parse_parameter, parse_symbol
from cuore.compiler.source import Source
from cuore.compiler.text import COMMENT_OR_LITERAL
from cuore.compiler.variables import VariableSymbol, name_variable, variable_name, with_type
from cuore.status import log_debug

# Options that would write their files a second time, or that contradict the probe's own.
_LEFT_OUT = (
    "--create-pch",
    "--diag-error",
    "--dlink-time-opt",
    "--dopt",
    "--fdevice-",
    "--gen-opt-lto",
    "--Ofast-compile",
    "--pch",
    "--std=c++03",
    "--time",
)
_FILE = "cuore_probe"
_PRELUDE = """
template <class cuore_type> __global__ void cuore_probe_of() {}
template <class cuore_type, bool = __is_enum(cuore_type)>
struct cuore_underlying { typedef void type; };
template <class cuore_type>
struct cuore_underlying<cuore_type, true> { typedef __underlying_type(cuore_type) type; };
template <class cuore_type, class = void> struct cuore_holder {};
template <class cuore_type>
struct cuore_holder<cuore_type, decltype(void(sizeof(cuore_type)))> { cuore_type value; };
"""
_FAILED_LINE = re.compile(rf"^{_FILE}\((\d+)\): error|at line (\d+) of {_FILE}", re.MULTILINE)
_SCOPE_TOKEN = re.compile(rf"{COMMENT_OR_LITERAL}|\bnamespace\s++([\w:]++)\s*+(\{{)|([{{}}])")


class Compilation(Protocol):
    """A run of NVRTC or of nvcc."""

    status: Any
    log: str

    def output(self, kind: str) -> bytes: ...
    def lowered_name(self, expression: str) -> str: ...


Runner = Callable[[Source, Sequence[str]], AbstractContextManager[Compilation]]
Symbols = tuple[tuple[KernelSymbol, ...], tuple[VariableSymbol, ...]]


class _Answers(NamedTuple):
    """The demangled type that each question defined, and the PTX if debug information was asked for."""

    types: Mapping[str, str]
    ptx: str


def describe(
    run: Runner, source: Source, flags: Sequence[str], ptx: str, lowered: Mapping[str, str], earlier: Symbols
) -> Symbols:
    """Describe the kernels and variables in `ptx`, which came of `source`.

    `lowered` has the symbol of each name expression. `earlier` is what a build with other name expressions
    has found, which is not asked again. What C++ cannot name from outside keeps what its symbol says.
    """
    entries = list_entries(ptx)
    declarations = {each.symbol: each for each in list_declarations(ptx) if each.space in ("global", "const")}
    kernels = {each.symbol: each for each in earlier[0] if each.symbol in entries}
    variables = {each.symbol: each for each in earlier[1] if each.symbol in declarations}
    new_kernels, new_variables = _describe(
        run,
        source,
        flags,
        {symbol: count for symbol, count in entries.items() if symbol not in kernels},
        [each for symbol, each in declarations.items() if symbol not in variables],
        {symbol: expression for expression, symbol in lowered.items()},
    )
    kernels |= {each.symbol: each for each in new_kernels}
    variables |= {each.symbol: each for each in new_variables}
    return (
        tuple(kernels[symbol] for symbol in entries),
        tuple(variables[symbol] for symbol in declarations if symbol in variables),
    )


def _describe(
    run: Runner,
    source: Source,
    flags: Sequence[str],
    entries: Mapping[str, int],
    declarations: Sequence[Declaration],
    expressions: Mapping[str, str],
) -> Symbols:
    kernels = [parse_symbol(symbol) for symbol in entries]
    variables = [(variable, each) for each in declarations if (variable := name_variable(each))]
    written: dict[str, str | None] = {symbol: "void (*)()" for symbol, count in entries.items() if not count}
    if variables or any(each.parameters is None and entries[each.symbol] for each in kernels):
        text = Declarations(source)
        written = {symbol: text.of_kernel(symbol) for symbol in entries} | written
        written |= {variable.symbol: text.of_variable(variable.name, each) for variable, each in variables}
    questions = {
        each.symbol: _declare(each.symbol, expressions.get(each.symbol, each.name), entries[each.symbol])
        for each in kernels
        if not written.get(each.symbol) and _is_unresolved(each)
    }
    questions |= {
        each.symbol: f"typedef decltype(&{each.name}) type_{each.symbol};"
        for each, _ in variables
        if not written.get(each.symbol) and "(" not in each.name
    }
    plain = (
        tuple(_with_parameters(each, written.get(each.symbol) or "") for each in kernels),
        tuple(with_type(each, written.get(each.symbol) or "") for each, _ in variables),
    )
    # If what is known already shows that layouts are needed, one pass gives both them and the names.
    known: Symbols = tuple(each for each in plain[0] if each.symbol not in questions), plain[1]
    answers = None
    if _lacks_layouts(known, entries, {}):
        answers = _ask(run, source, flags, questions | _type_questions(known), debug=True)
    if answers is None and questions:
        answers = _ask(run, source, flags, questions, debug=False)
    answers = answers or _Answers({}, "")
    named = (
        tuple(_with_parameters(each, answers.types.get(each.symbol, "")) for each in plain[0]),
        tuple(with_type(each, answers.types.get(each.symbol, "")) for each in plain[1]),
    )
    symbols = _with_layouts(named, entries, answers)
    if not _lacks_layouts(symbols, entries, answers.types):
        return symbols
    answers = _ask(run, source, flags, _type_questions(named) | _type_questions(symbols), debug=True)
    return _with_layouts(named, entries, answers) if answers else symbols


def describe_without_source(ptx: str) -> Symbols:
    return tuple(KernelSymbol(each, parse_symbol(each).name) for each in list_entries(ptx)), _variables(ptx)


def _variables(ptx: str) -> tuple[VariableSymbol, ...]:
    declarations = (each for each in list_declarations(ptx) if each.space in ("global", "const"))
    return tuple(filter(None, map(name_variable, declarations)))


def _with_parameters(kernel: KernelSymbol, pointer_type: str) -> KernelSymbol:
    if not pointer_type.startswith("void (*)"):
        return kernel
    return replace(kernel, parameters=tuple(map(parse_parameter, split_call(pointer_type)[1])))


def _is_unresolved(kernel: KernelSymbol) -> bool:
    if kernel.parameters is None:
        return True
    dependent = (re.search(r"::|decltype", parameter.spelling) for parameter in kernel.parameters)
    return kernel.name.endswith(">") and any(dependent)


def _unsure_types(symbols: Symbols) -> list[str]:
    """The names of the types that are opaque, and of the enums, whose sign debug information leaves out."""
    kernels, variables = symbols
    layouts = [parameter.known_layout for kernel in kernels for parameter in kernel.parameters or ()]
    layouts += [variable.layout for variable in variables if variable.layout]
    return sorted({each.core.name for each in layouts if each.needs_compiler or each.core.kind == "enum"})


def _lacks_layouts(symbols: Symbols, entries: Mapping[str, int], answered: Container[str]) -> bool:
    is_unread = any(kernel.parameters is None and entries[kernel.symbol] for kernel in symbols[0])
    return is_unread or any(_key(name) not in answered for name in _unsure_types(symbols))


def _key(type_name: str) -> str:
    return f"named_{type_name.encode().hex()}"


def _type_questions(symbols: Symbols) -> dict[str, str]:
    """Ask for each enum's underlying type, and use each struct, since unused ones are not described."""
    return {
        _key(name): f"typedef cuore_underlying<::{name}>::type type_{_key(name)}; "
        f"__global__ void use_{_key(name)}(cuore_holder<::{name}>** pointer) {{ ++*pointer; }}"
        for name in _unsure_types(symbols)
    }


def _with_layouts(symbols: Symbols, entries: Mapping[str, int], answers: _Answers) -> Symbols:
    if not answers.ptx:
        return symbols
    debug = DebugTypes(answers.ptx)

    def refined(layout: Layout, named: Layout | None) -> Layout:
        """`layout` with the qualified name of its core and, for an enum, the underlying type."""
        if layout.element:
            return replace(layout, element=refined(layout.element, named))
        if named is None or not named.needs_compiler or layout.kind in ("number", "vector"):
            return layout
        underlying = built_in(answers.types.get(_key(named.core.name), ""))
        return replace(layout, name=named.core.name, dtype=underlying.dtype if underlying else layout.dtype)

    def with_layout(parameter: Parameter, layout: Layout) -> Parameter:
        named = parameter.known_layout
        return replace(parameter, layout=refined(layout, named)) if named.needs_compiler else parameter

    def kernel_with_layouts(kernel: KernelSymbol) -> KernelSymbol:
        # A symbol with internal linkage differs from one compilation to the next.
        signature = parse_symbol(kernel.symbol).signature
        alike = (
            entry for symbol, entry in debug.functions.items() if parse_symbol(symbol).signature == signature
        )
        function = debug.functions.get(kernel.symbol) or next(alike, None)
        layouts = debug.parameters(function) if function else []
        parameters = kernel.parameters or [parse_parameter(layout.name) for layout in layouts]
        if not len(layouts) == len(parameters) == entries[kernel.symbol]:
            return kernel
        return replace(kernel, parameters=tuple(map(with_layout, parameters, layouts)))

    def variable_with_layout(variable: VariableSymbol) -> VariableSymbol:
        if variable.layout and not variable.layout.needs_compiler:
            return variable
        alike = (entry for symbol, entry in debug.variables.items() if variable_name(symbol) == variable.name)
        entry = debug.variables.get(variable.symbol) or next(alike, None)
        return replace(variable, layout=refined(debug.type_of(entry), variable.layout)) if entry else variable

    return tuple(map(kernel_with_layouts, symbols[0])), tuple(map(variable_with_layout, symbols[1]))


def _probe_flags(flags: Sequence[str], debug: bool) -> list[str]:
    kept = [flag for flag in flags if not flag.startswith(_LEFT_OUT)] + ["--disable-warnings"]
    if not debug:
        return [*kept, "--fdevice-syntax-only"]
    # A virtual architecture spares the assembler.
    kept = [flag.replace("--gpu-architecture=sm_", "--gpu-architecture=compute_") for flag in kept]
    # A struct may have members that only a debug build sees.
    return (
        kept if "--device-debug" in flags else [*kept, "--device-debug", "--undefine-macro=__CUDACC_DEBUG__"]
    )


def _ask(
    run: Runner, source: Source, flags: Sequence[str], questions: Mapping[str, str], *, debug: bool
) -> _Answers | None:
    """Compile the lines of `questions` after the source, dropping those that fail until the rest pass."""
    flags = _probe_flags(flags, debug)
    # The symbol of an `extern "C"` kernel does not say which namespace it is in, so all are opened.
    texts = (source.text, *(text for _, text in source.headers))
    scopes = dict.fromkeys(scope for text in texts for scope in _namespaces(text) if scope)
    lines: list[tuple[str | None, str]] = [(None, f"using namespace ::{scope};") for scope in scopes]
    lines += questions.items()

    while True:
        probes = {symbol: f"{_FILE}::cuore_probe_of<{_FILE}::type_{symbol}>" for symbol, _ in lines if symbol}
        if not probes and not debug:
            return None
        body = "\n".join(line for _, line in lines)
        text = f'{source.text}\n\nnamespace {_FILE} {{{_PRELUDE}#line 1 "{_FILE}"\n{body}\n}}\n'
        # Only the templates that are instantiated have debug information.
        expressions = (*probes.values(), *(source.name_expressions if debug else ()))
        with run(replace(source, text=text, name_expressions=expressions), flags) as result:
            if result.status == 0:
                types = {symbol: _read(result.lowered_name(probe)) for symbol, probe in probes.items()}
                return _Answers(types, result.output("PTX").decode(errors="replace") if debug else "")
        log_debug("Some types in %s cannot be read:\n%s", source.name, result.log)
        failed = {int(direct or instantiated) for direct, instantiated in _FAILED_LINE.findall(result.log)}
        # An error in a probe's instance has no line, but quotes the probe.
        quoted = set(re.findall(r"\btype_([\w$]+)", result.log))
        remaining = [
            line for number, line in enumerate(lines, 1) if number not in failed and line[0] not in quoted
        ]
        if len(remaining) == len(lines):
            return None
        lines = remaining


def _declare(symbol: str, expression: str, count: int) -> str:
    """Name the kernel's type. Deduction, unlike a bare `decltype`, tells it from functions of its name."""
    types = [f"cuore_type{index}" for index in range(count)]
    template = f"template <{', '.join(f'class {name}' for name in types)}>"
    parameters = f"({', '.join(types)})"
    return (
        f"{template} __device__ void (*pick_{symbol}(void (*){parameters})){parameters}; "
        f"typedef decltype({_FILE}::pick_{symbol}({' '.join(expression.split())})) type_{symbol};"
    )


def _read(probe_symbol: str) -> str:
    """Return the type in the symbol of `probe<type>`."""
    return parse_symbol(probe_symbol).name.partition("cuore_probe_of<")[2][:-1].strip()


def _namespaces(text: str) -> Iterator[str]:
    """Yield the qualified name of each namespace that `text` opens."""
    scopes: list[str] = []
    for name, opens_namespace, brace in _SCOPE_TOKEN.findall(text):
        if opens_namespace or brace == "{":
            scopes.append(name)
        elif brace and scopes:
            scopes.pop()
        if opens_namespace:
            yield "::".join(filter(None, scopes))
