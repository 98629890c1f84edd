"""Compiled code as an entry of a cache."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from cuore import cache
from cuore.compiler.libraries import Stamp
from cuore.compiler.signature import KernelSymbol, Parameter
from cuore.compiler.source import Compiled
from cuore.compiler.variables import VariableSymbol


def encode(compiled: Compiled, stamps: Sequence[Stamp] = ()) -> bytes:
    """`stamps` are of the files that the code depends on, and that its key does not cover."""
    kernels, variables = list(map(astuple, compiled.kernels)), list(map(astuple, compiled.variables))
    fields = stamps, compiled.log, kernels, compiled.lowered_names, variables, compiled.is_listed
    return cache.pack(fields, compiled.code)


def decode(value: bytes | None) -> Compiled | None:
    """None for an entry that is missing, damaged or out of date."""
    return cache.unpack(value, _decode)


def _decode(fields: Any, code: bytes) -> Compiled | None:
    stamps, log, kernels, lowered_names, variables, is_listed = fields
    if not code or not all(Stamp(*stamp).is_current for stamp in stamps):
        return None
    return Compiled(
        code,
        log,
        tuple(
            KernelSymbol(symbol, name, None if types is None else tuple(Parameter(*each) for each in types))
            for symbol, name, types in kernels
        ),
        tuple((expression, symbol) for expression, symbol in lowered_names),
        variables=tuple(
            VariableSymbol(symbol, name, is_constant, dtype, tuple(shape))
            for symbol, name, is_constant, dtype, shape in variables
        ),
        is_listed=is_listed,
    )
