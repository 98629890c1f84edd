"""The names and types of a program's `__device__`, `__constant__` and `__managed__` variables."""

import re
from dataclasses import dataclass, replace

from cuore.compiler.demangle import demangle
from cuore.compiler.images import Declaration
from cuore.compiler.signature import number_dtype, split_vector

# What the compiler and CUDA's headers define for themselves.
_RESERVED = re.compile(r"__|cuore_|(cuda|cub|thrust|nv|cooperative_groups)::|.*\$|[\w ]+ for ")
_PTX_DTYPES = {"f32": "float32", "f64": "float64", "u16": "uint16", "u32": "uint32", "u64": "uint64"}


@dataclass(frozen=True, slots=True)
class VariableSymbol:
    """`dtype` is NumPy's name for its numbers. It is None where the variable is only known as bytes."""

    symbol: str
    name: str
    is_constant: bool
    dtype: str | None = None
    shape: tuple[int, ...] = ()


def name_variable(declaration: Declaration) -> VariableSymbol | None:
    """What PTX tells of a variable, or None if it is not the user's."""
    name = (demangle(declaration.symbol) or declaration.symbol).replace("(anonymous namespace)::", "")
    name = re.sub(r"^_INTERNAL_?\w+::", "", name)
    if _RESERVED.match(name):
        return None
    dtype = _PTX_DTYPES.get(declaration.type)
    shape = declaration.bounds if dtype else ()
    return VariableSymbol(declaration.symbol, name, declaration.space == "const", dtype, shape)


def with_type(variable: VariableSymbol, address_type: str) -> VariableSymbol:
    """Add what the demangled type of the variable's address says, such as "float const (*) [2][3]"."""
    match = re.fullmatch(r"(.*?) ?\(\*\) ?((?:\[\d+\])+)", address_type)
    element = match[1] if match else address_type.removesuffix("*")
    shape = tuple(map(int, re.findall(r"\d+", match[2]))) if match else ()
    element = re.sub(r" (const|volatile|restrict)\b", "", element)
    if vector := split_vector(element):
        element, shape = vector[0], (*shape, vector[1])
    dtype = "uint64" if element.endswith("*") else number_dtype(element)
    return replace(variable, dtype=dtype, shape=shape if dtype else ())
