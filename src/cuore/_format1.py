"""Reads the pickles of format 1, to which `cuore._moved` leads.

That format stored the compiler's records under their private names and by position. Pickle fills the first
fields of today's classes with them and leaves later ones unset, so each is built again before it is used.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, ClassVar, TypeVar

import cuore
from cuore import experimental, stored
from cuore.compiler.images import extract_ptx
from cuore.compiler.pipeline import compile_source, from_ptx
from cuore.compiler.signature import KernelSymbol, Parameter, parse_parameter
from cuore.compiler.source import Compiled, Source, Target
from cuore.compiler.text import encode
from cuore.compiler.variables import VariableSymbol
from cuore.runtime.code.library import DeviceTarget, Library

_Symbol = TypeVar("_Symbol", KernelSymbol, VariableSymbol)


def read_module(version: int, *state: Any) -> cuore.Module:
    stored.require_format(version, 1)
    return cuore.Module(*state)


def read_code(version: int, library: Library, name: str) -> cuore.ObjectCode:
    stored.require_format(version, 1)
    return cuore.ObjectCode._create(library, name)


def read_experimental_code(read: Callable[..., cuore.ObjectCode], state: tuple[Any, ...]) -> cuore.ObjectCode:
    code = read(*state)
    return experimental.ObjectCode._create(code._library, code.name)


def read_kernel(code: cuore.ObjectCode, symbol: str, signature: str) -> cuore.Kernel:
    return code._kernel_again(symbol, signature)


def read_library(
    compiled: Any, code_type: str, source: Any, made_for: DeviceTarget | None, earlier: Sequence[Library]
) -> Library:
    return Library(*_upgrade(compiled, code_type, source), made_for, earlier[0] if earlier else None)


class Linker(cuore.Linker):
    """Becomes a `_kind` once pickle has given it its inputs."""

    _kind: ClassVar[type[Any]] = cuore.Linker

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = self._kind
        vars(self).update(state)
        for index, part in enumerate(self._parts):
            compiled, _, source = _upgrade(part.compiled, part.code_type, part.source)
            self._parts[index] = part._replace(compiled=compiled, source=source)


class ExperimentalLinker(Linker):
    _kind = experimental.Linker


def _stored(record: Any, count: int) -> list[Any]:
    return [getattr(record, field.name) for field in fields(record)[:count]]


def _upgrade(old: Any, code_type: str, old_source: Any) -> tuple[Compiled, str, Source | None]:
    """The same code, with its kernels and variables described as fully as today's compiler does."""
    source = old_source and Source(*_stored(old_source, 8))
    code, log, kernels, lowered_names, pch_status, variables, is_listed = _stored(old, 7)
    kernels = tuple(map(_kernel, kernels))
    variables = tuple(VariableSymbol(*_stored(each, 5)) for each in variables)
    ptx = extract_ptx(code) if code_type != "library" else None
    if source and source.language == "c++":
        # Without the compiler or the headers the code still runs, and is checked by its stored types.
        with suppress(cuore.CUDAError, OSError):
            arch = re.search(r"^\s*\.target\s+sm_(\w+)", ptx or "", re.MULTILINE)
            target: Target = "ltoir" if code_type == "ltoir" else "ptx"
            fresh = compile_source(source, f"compute_{arch[1] if arch else 90}", target)
            kernels, variables = _described(kernels, fresh.kernels), _described(variables, fresh.variables)
    elif ptx:
        by_symbol = {each.symbol: each for each in from_ptx(code, encode(ptx)).kernels}
        kernels = tuple(by_symbol.get(k.symbol, k) if k.parameters is None else k for k in kernels)
    return Compiled(code, log, kernels, lowered_names, pch_status, variables, is_listed), code_type, source


def _kernel(old: Any) -> KernelSymbol:
    symbol, name, parameters = _stored(old, 3)
    return KernelSymbol(symbol, name, parameters and tuple(map(_parameter, parameters)))


def _parameter(old: Any) -> Parameter:
    spelling, _, _, const = _stored(old, 4)
    return replace(parse_parameter(spelling), spelling=spelling, const=const)


def _described(old: Sequence[_Symbol], fresh: Sequence[_Symbol]) -> tuple[_Symbol, ...]:
    """A symbol may have changed, as with internal linkage or another `int64_t`. Its name then decides."""

    def describe(each: _Symbol) -> _Symbol:
        named = [new for new in fresh if new.name == each.name]
        found = [new for new in fresh if new.symbol == each.symbol] or named
        return replace(found[0], symbol=each.symbol) if len(found) == 1 else each

    return tuple(map(describe, old))
