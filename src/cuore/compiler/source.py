"""What goes into the compiler and what comes out: plain values that can be hashed, cached and pickled."""

import re
from dataclasses import dataclass
from typing import Literal

from cuore.compiler.signature import KernelSymbol
from cuore.compiler.variables import VariableSymbol
from cuore.errors import InvalidValueError

Language = Literal["c++", "ptx", "nvvm"]
Target = Literal["ptx", "cubin", "ltoir"]


@dataclass(frozen=True, slots=True)
class Source:
    """A program, with all that is needed to compile it for any architecture.

    `flags` are the compiler's, without the architecture and the paths of CUDA's own headers, which belong to
    the machine that compiles. `headers` are the names and texts of headers held in memory; for NVVM IR, of
    further modules. Once it `is_self_contained`, they are all the user's headers. If it `allows_host_code`,
    nvcc compiles what NVRTC cannot. A program of several files has them as `units`, and no text of its own.
    """

    text: str
    name: str = "default_program"
    language: Language = "c++"
    flags: tuple[str, ...] = ()
    headers: tuple[tuple[str, str], ...] = ()
    name_expressions: tuple[str, ...] = ()
    is_self_contained: bool = False
    allows_host_code: bool = False
    units: tuple["Source", ...] = ()

    @property
    def files(self) -> dict[str, str]:
        """The text of each file that it holds, by name."""
        own = {self.name: self.text, **dict(self.headers)}
        return {name: text for unit in self.units for name, text in unit.files.items()} or own


@dataclass(frozen=True, slots=True)
class Compiled:
    """Code for one architecture. `lowered_names` pairs each name expression with its symbol.

    `is_listed` is false where there was no PTX to read, so that `kernels` and `variables` may lack some.
    """

    code: bytes
    log: str = ""
    kernels: tuple[KernelSymbol, ...] = ()
    lowered_names: tuple[tuple[str, str], ...] = ()
    pch_status: str | None = None
    variables: tuple[VariableSymbol, ...] = ()
    is_listed: bool = True


def split_arch(arch: str) -> tuple[str, str]:
    """Split "sm_90a" into "sm" and "90a", or raise if `arch` names no architecture."""
    match = re.fullmatch(r"(sm|compute)_(\d{2,3}[af]?)", str(arch))
    if match is None:
        raise InvalidValueError(f'arch must look like "sm_90" or "compute_90", not {arch!r}')
    return match[1], match[2]
