"""Asking NVRTC for the parameter types that a kernel's symbol does not spell.

A mangled name lists them, except that an `extern "C"` kernel has none and a template's may be left
unresolved, as in `typename Traits<T>::type`. For those kernels a syntax-only pass instantiates a template
on the kernel's type, and the symbol of that instance is read instead.
"""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cuore.compiler import nvrtc
from cuore.compiler.demangle import split_call
from cuore.compiler.signature import KernelSymbol, Parameter, parse_parameter, parse_symbol
from cuore.compiler.source import Source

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
_SCOPE_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\bnamespace\s+([\w:]+)\s*(\{)|([{}])""",
    re.DOTALL,
)


def describe_kernels(
    source: Source, flags: Sequence[str], entries: Mapping[str, int], expressions: Mapping[str, str]
) -> tuple[KernelSymbol, ...]:
    """Describe each kernel in `entries`, which maps symbols to parameter counts.

    `expressions` has the name expression of each symbol that came from one. A kernel that C++ cannot name
    from outside keeps what its symbol says.
    """
    kernels = [parse_symbol(symbol) for symbol in entries]
    questions = {
        kernel.symbol: (expressions.get(kernel.symbol, kernel.name), entries[kernel.symbol])
        for kernel in kernels
        if entries[kernel.symbol] and _is_unresolved(kernel)
    }
    answers = _ask(source, flags, questions) if questions else {}
    answers |= {symbol: () for symbol, count in entries.items() if count == 0}
    return tuple(replace(each, parameters=answers.get(each.symbol, each.parameters)) for each in kernels)


def _is_unresolved(kernel: KernelSymbol) -> bool:
    if kernel.parameters is None:
        return True
    dependent = (re.search(r"::|decltype", parameter.spelling) for parameter in kernel.parameters)
    return kernel.name.endswith(">") and any(dependent)


def _ask(
    source: Source, flags: Sequence[str], questions: Mapping[str, tuple[str, int]]
) -> dict[str, tuple[Parameter, ...] | None]:
    """Compile one probe a line, dropping the lines that fail until the rest pass."""
    flags = [flag for flag in flags if not flag.startswith(_LEFT_OUT)]
    flags += ["--fdevice-syntax-only", "--disable-warnings"]
    # The symbol of an `extern "C"` kernel does not say which namespace it is in, so all are opened.
    texts = (source.text, *(text for _, text in source.headers))
    scopes = dict.fromkeys(scope for text in texts for scope in _namespaces(text))
    lines: list[tuple[str | None, str]] = [(None, f"using namespace ::{scope};") for scope in scopes]
    lines += [(symbol, _declare(symbol, *question)) for symbol, question in questions.items()]

    while probes := {symbol: f"{_FILE}::probe<{_FILE}::type_{symbol}>" for symbol, _ in lines if symbol}:
        body = "\n".join(line for _, line in lines)
        text = (
            f"{source.text.rstrip(chr(0))}\n\nnamespace {_FILE} {{\n"
            "template <class cuore_type> __global__ void probe() {}\n"
            f'#line 1 "{_FILE}"\n{body}\n}}\n'
        )
        with nvrtc.run(replace(source, text=text, name_expressions=tuple(probes.values())), flags) as result:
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


def _read(probe_symbol: str) -> tuple[Parameter, ...] | None:
    """Return the parameters in the symbol of `probe<void (*)(...)>`."""
    _, found, function = parse_symbol(probe_symbol).name.partition("probe<void (*)")
    return tuple(map(parse_parameter, split_call(function[:-1].strip())[1])) if found else None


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
