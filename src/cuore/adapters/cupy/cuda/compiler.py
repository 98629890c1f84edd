"""Compiling as CuPy does."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cuore.adapters.cupy._absent import refuser
from cuore.adapters.cupy.cuda.device import cpu
from cuore.compiler.cxx.includes import INCLUDE_PATH, PRE_INCLUDE
from cuore.compiler.source import Source
from cuore.compiler.text import tidy
from cuore.errors import NVRTCError
from cuore.runtime.code.object_code import ObjectCode
from cuore.runtime.code.program import build, with_expressions

CompileException = NVRTCError

_INCLUDE = Path(__file__).parents[1] / "include"
# NVRTC takes several spellings of these options, and cuore's search for headers reads one.
_SPELLINGS = {
    r"(-I|--include-path)[= ]*": INCLUDE_PATH,
    r"(-include|--pre-include)[= ]*": PRE_INCLUDE,
    r"-D[= ]*": "--define-macro=",
    r"-std[= ]*": "--std=",
}
_ARCH = re.compile(r"(?:-arch|--gpu-architecture)[= ]+(?:sm|compute)_(\w+)")


def compile_module(
    code: str, name: str, options: Sequence[str], backend: str = "nvrtc", expressions: Iterable[str] = ()
) -> ObjectCode:
    """`name` is what reports call the source."""
    flags, arch = [], cpu().arch
    for option in map(str.strip, options):
        if chosen := _ARCH.fullmatch(option):
            arch = chosen[1]
        else:
            flags.append(_respell(option))
    if "cupy/complex" in code:  # CuPy's own header takes the older standards, and Thrust's does not.
        flags = [flag for flag in flags if flag not in ("--std=c++11", "--std=c++14")]
    # CuPy always flushes subnormal floats to zero.
    flags += ["--ftz=true", *["--device-as-default-execution-space"] * (backend == "nvrtc")]
    flags.append(f"{INCLUDE_PATH}{_INCLUDE}")
    source = Source(tidy(code), name, flags=tuple(dict.fromkeys(flags)), allows_host_code=backend == "nvcc")
    return build(with_expressions(source, expressions), None if arch == cpu().arch else f"sm_{arch}", "ptx")


def _respell(option: str) -> str:
    for pattern, spelling in _SPELLINGS.items():
        if found := re.match(pattern, option):
            return spelling + option[found.end() :]
    return option


__getattr__ = refuser(__name__)
