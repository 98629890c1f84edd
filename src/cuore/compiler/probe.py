"""Asking the compiler for the types that symbols do not spell.

A mangled name lists them, except that an `extern "C"` kernel has none and a template's may be left
unresolved, as in `typename Traits<T>::type`. For those kernels a syntax-only pass instantiates a template
on the kernel's type, and the symbol of that instance is read instead. So it does for variables.
"""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

from cuore.compiler.demangle import split_call
from cuore.compiler.images import list_declarations, list_entries
from cuore.compiler.signature import KernelSymbol, parse_parameter, parse_symbol
from cuore.compiler.source import Source
from cuore.compiler.text import COMMENT_OR_LITERAL
from cuore.compiler.variables import VariableSymbol, name_variable, with_type

_logger = logging.getLogger("cuore")

# Options that would write their files a second time, or that contradict the probe's own.
_LEFT_OUT = (
    "--create-pch",
    "--diag-error",
    "--dlink-time-opt",
    "--fdevice-",
    "--gen-opt-lto",
    "--pch",
    "--std=c++03",
    "--time",
)
_FILE = "cuore_probe"
_SCOPE_TOKEN = re.compile(rf"{COMMENT_OR_LITERAL}|\bnamespace\s++([\w:]++)\s*+(\{{)|([{{}}])")


class Compilation(Protocol):
    """A run of NVRTC or of nvcc."""

    status: Any
    log: str

    def output(self, kind: str) -> bytes: ...
    def lowered_name(self, expression: str) -> str: ...


Runner = Callable[[Source, Sequence[str]], AbstractContextManager[Compilation]]
Symbols = tuple[tuple[KernelSymbol, ...], tuple[VariableSymbol, ...]]


def describe(
    run: Runner, source: Source, flags: Sequence[str], ptx: str, lowered: Mapping[str, str]
) -> Symbols:
    """Describe the kernels and variables in `ptx`, which came of `source`.

    `lowered` has the symbol of each name expression. What C++ cannot name from outside keeps what its symbol
    says.
    """
    entries, expressions = list_entries(ptx), {symbol: expression for expression, symbol in lowered.items()}
    kernels, variables = [parse_symbol(symbol) for symbol in entries], _variables(ptx)
    questions = {
        kernel.symbol: _declare(kernel.symbol, expressions.get(kernel.symbol, kernel.name), count)
        for kernel in kernels
        if (count := entries[kernel.symbol]) and _is_unresolved(kernel)
    }
    questions |= {
        each.symbol: f"typedef decltype(&{each.name}) type_{each.symbol};"
        for each in variables
        if "(" not in each.name
    }
    types = _ask(run, source, flags, questions) if questions else {}
    types |= {symbol: "void (*)()" for symbol, count in entries.items() if count == 0}
    return (
        tuple(_with_parameters(each, types.get(each.symbol, "")) for each in kernels),
        tuple(with_type(each, types[each.symbol]) if each.symbol in types else each for each in variables),
    )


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


def _ask(run: Runner, source: Source, flags: Sequence[str], questions: Mapping[str, str]) -> dict[str, str]:
    """Return the type that each line of `questions` defines, dropping lines that fail until the rest pass."""
    flags = [flag for flag in flags if not flag.startswith(_LEFT_OUT)]
    flags += ["--fdevice-syntax-only", "--disable-warnings"]
    # The symbol of an `extern "C"` kernel does not say which namespace it is in, so all are opened.
    texts = (source.text, *(text for _, text in source.headers))
    scopes = dict.fromkeys(scope for text in texts for scope in _namespaces(text) if scope)
    lines: list[tuple[str | None, str]] = [(None, f"using namespace ::{scope};") for scope in scopes]
    lines += questions.items()

    while probes := {symbol: f"{_FILE}::probe<{_FILE}::type_{symbol}>" for symbol, _ in lines if symbol}:
        body = "\n".join(line for _, line in lines)
        text = (
            f"{source.text}\n\nnamespace {_FILE} {{\n"
            "template <class cuore_type> __global__ void probe() {}\n"
            f'#line 1 "{_FILE}"\n{body}\n}}\n'
        )
        with run(replace(source, text=text, name_expressions=tuple(probes.values())), flags) as result:
            if result.status == 0:
                return {symbol: _read(result.lowered_name(probe)) for symbol, probe in probes.items()}
        _logger.debug("Some signatures in %s cannot be read:\n%s", source.name, result.log)
        failed = {
            int(number) for number in re.findall(rf"^{_FILE}\((\d+)\): error", result.log, re.MULTILINE)
        }
        remaining = [line for number, line in enumerate(lines, 1) if number not in failed]
        if len(remaining) == len(lines):
            break
        lines = remaining
    return {}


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
    return parse_symbol(probe_symbol).name.partition("probe<")[2][:-1].strip()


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
