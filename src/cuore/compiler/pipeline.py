"""From a `Source` to code for one architecture, through the cache."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from cuore import cache
from cuore.compiler import entries, images, includes, libraries, nvcc, nvjitlink, nvrtc, nvvm
from cuore.compiler.libraries import Stamp
from cuore.compiler.probe import Compilation, Runner, describe, describe_without_source
from cuore.compiler.rounding import as_assembled
from cuore.compiler.source import Compiled, Source, Target, split_arch
from cuore.compiler.text import encode
from cuore.errors import InvalidValueError, NVRTCError

_LTO = "--dlink-time-opt"
_BUNDLED_HEADERS = "--use-bundled-headers"
_ASSEMBLER_FLAGS = ("--ptxas-options", "--maxrregcount")
_PCH_FLAGS = ("--pch", "--create-pch")
# Options that refuse a cache, or that read or write files, and macros that differ from run to run.
_NEVER_CACHED = (
    *_PCH_FLAGS,
    "--use-pch",
    "--time",
    "-time",
    "--fdevice-time-trace",
    "--no-cache",
    "-no-cache",
)
_CLOCK_MACROS = ("__DATE__", "__TIME__", "__TIMESTAMP__")
_STANDARD_HEADERS = Path(__file__).with_name("include")
# Files written for nvcc use these names without their headers, which its own headers tend to bring in.
_IMPLIED_HEADERS = {
    "math.h": r"M_(E|LOG(2|10)E|LN(2|10)|PI(_[24])?|[12]_PI|2_SQRTPI|SQRT(1_)?2)|INFINITY|NAN|HUGE_VALF?",
    "cmath": r"std::(a?(sin|cos|tan)h?|atan2|sqrt|cbrt|hypot|exp2?|expm1|log(2|10|1p)?|pow|erfc?"
    r"|f?abs|fm(a|in|ax|od)|floor|ceil|round|trunc|copysign|is(nan|inf|finite))",
    "algorithm": r"std::(min|max)",
    "float.h": r"(FLT|DBL)_(MIN|MAX|EPSILON)",
    "limits.h": r"(U?(CHAR|SHRT|INT|LONG|LLONG)|SCHAR)_M(IN|AX)|CHAR_BIT",
    "stdint.h": r"u?int(8|16|32|64|ptr)_t|U?INT(8|16|32|64)_M(IN|AX)|SIZE_MAX",
    "stdlib.h": r"RAND_MAX",
    "sys/types.h": r"ushort|uint|ulong|ssize_t",
}
_LIBRARIES: dict[str, tuple[libraries.Name, ...]] = {
    "c++": ("nvrtc",),
    "ptx": ("nvJitLink",),
    "nvvm": ("nvvm", "nvJitLink"),
}


class ProgramCache(Protocol):
    def get(self, key: bytes, /) -> bytes | None: ...
    def __setitem__(self, key: bytes, value: bytes, /) -> None: ...


def compile_source(source: Source, arch: str, target: Target, store: ProgramCache | None = None) -> Compiled:
    """Compile `source` for `arch`, such as "sm_90". The code is never empty, and a cubin carries its PTX.

    `store` takes the place of the cache on disk.
    """
    _check_target(source, arch, target)
    source = includes.seal(source)
    if not _is_repeatable(source):
        return _compile(source, arch, target)[0]
    key = cache_key(source, arch, target)
    compiled = entries.decode(cache.read(key) if store is None else store.get(key))
    if compiled is None:
        compiled, stamps = _compile(source, arch, target)
        (cache.write if store is None else store.__setitem__)(key, entries.encode(compiled, stamps))
    return compiled


def cache_key(source: Source, arch: str, target: str) -> bytes:
    """`source` must be sealed."""
    return cache.make_key(source, arch, target, list(map(libraries.identify, _LIBRARIES[source.language])))


def _is_repeatable(source: Source) -> bool:
    texts = (source.text, *source.flags, *(text for _, text in source.headers))
    return (
        source.is_sealed
        and not any(flag.startswith(_NEVER_CACHED) for flag in source.flags)
        and not any(macro in text for text in texts for macro in _CLOCK_MACROS)
    )


def _check_target(source: Source, arch: str, target: Target) -> None:
    kind, number = split_arch(arch)
    if target == "cubin" and kind == "compute":
        raise InvalidValueError(f'{arch} is a virtual architecture and has no cubin; use arch="sm_{number}"')
    if target != "ltoir" and {_LTO, "--gen-opt-lto", "-gen-lto"} & set(source.flags):
        raise InvalidValueError(f'link_time_optimization and gen_opt_lto make "ltoir", not "{target}"')
    if target != "ptx" and "--fdevice-syntax-only" in source.flags:
        raise InvalidValueError(f'fdevice_syntax_only makes no {target}; check the source with "ptx"')
    if source.language != "c++" and source.name_expressions:
        raise InvalidValueError(f"name expressions need C++ source, and this is {source.language.upper()}")
    if source.language == "ptx" and target == "ltoir":
        raise InvalidValueError("LTO-IR needs C++ source, and this program is PTX")


def _compile(source: Source, arch: str, target: Target) -> tuple[Compiled, Sequence[Stamp]]:
    if source.language == "c++":
        return _compile_cxx(source, arch, target)
    if source.language == "ptx":
        return _assemble(encode(source.text), source.name, arch, source.flags, target), ()
    flags = [f"-arch=compute_{split_arch(arch)[1]}", *source.flags]
    code, log = nvvm.compile_ir(source, list(dict.fromkeys(flags + ["-gen-lto"] * (target == "ltoir"))))
    if target == "ltoir":
        return Compiled(code, log), ()
    ptx = code.rstrip(b"\0")
    compiled = _assemble(ptx, source.name, arch, (), target) if target == "cubin" else from_ptx(ptx, ptx)
    return replace(compiled, log=log + compiled.log), ()


def _compile_cxx(
    source: Source, arch: str, target: Target, implied: Sequence[str] = ()
) -> tuple[Compiled, Sequence[Stamp]]:
    # A real architecture makes NVRTC generate SASS too, which PTX needs only if options are meant for that.
    is_virtual = target == "ptx" and not any(flag.startswith(_ASSEMBLER_FLAGS) for flag in source.flags)
    own = [flag for flag in source.flags if flag not in (_BUNDLED_HEADERS, _LTO)]
    own.append(f"--gpu-architecture={f'compute_{split_arch(arch)[1]}' if is_virtual else arch}")
    flags = [*own, *[_LTO] * (target == "ltoir"), *_header_flags(source)]
    flags += [includes.PRE_INCLUDE + header for header in implied]
    stamps = includes.stamp_headers(source, includes.flag_values(flags, includes.INCLUDE_PATH))

    with nvrtc.run(source, flags) as result:
        if result.status == 0 or not nvcc.is_needed(source, result.log):
            if result.status != 0 and (more := sorted(_implied_headers(source, result.log) - {*implied})):
                return _compile_cxx(source, arch, target, [*implied, *more])
            result.check()
            compiled = _collect(nvrtc.run, source, flags, result, target)
            if any(flag.startswith(_PCH_FLAGS) for flag in flags):
                compiled = replace(compiled, pch_status=result.pch_status())
        elif source.allows_host_code and nvcc.find():
            with nvcc.run(source, own) as again:
                again.check()
                compiled, stamps = _collect(nvcc.run, source, own, again, target), again.stamps()
        else:
            remedy = f"nvcc was not found. {nvcc.HOW_TO_GET}"
            if not source.allows_host_code:
                remedy = "cuore.compile() hands such a file to nvcc."
            raise result.error(f"NVRTC compiles no host code and reads none of the host's headers; {remedy}")

    # So that a program that is too large for a GPU fails here, as it would there.
    if is_virtual and arch.startswith("sm_") and images.may_exceed_limits(compiled.code):
        _compile_cxx(source, arch, "cubin", implied)
    return compiled, stamps


def _implied_headers(source: Source, log: str) -> set[str]:
    """The standard headers that define what `log` misses, for a source that may be meant for nvcc."""
    if not source.allows_host_code:
        return set()
    missing = re.findall(r'identifier "(\w+)" is undefined', log)
    missing += [f"std::{name}" for name in re.findall(r'namespace "std" has no member "(\w+)"', log)]
    return {
        header for header, names in _IMPLIED_HEADERS.items() for name in missing if re.fullmatch(names, name)
    }


def _header_flags(source: Source) -> list[str]:
    """They go last, so that the user's folders are searched first."""
    if _BUNDLED_HEADERS in source.flags:
        major, minor = nvrtc.version()
        folder = cache.folder() / f"nvrtc-{major}.{minor}-headers"
        return [f"{_BUNDLED_HEADERS}={folder}", f"{includes.INCLUDE_PATH}{_STANDARD_HEADERS}"]
    return [f"{includes.INCLUDE_PATH}{path}" for path in (_STANDARD_HEADERS, *nvrtc.include_paths())]


def _collect(
    run: Runner, source: Source, flags: Sequence[str], result: Compilation, target: Target
) -> Compiled:
    ptx = as_assembled(result.output("PTX").rstrip(b"\0"), flags)
    code = ptx if target == "ptx" else result.output(target.upper())
    if not code:
        raise NVRTCError(f"the compiler made no {target} of {source.name} with {' '.join(source.flags)}")
    lowered = {expression: result.lowered_name(expression) for expression in source.name_expressions}
    kernels, variables = describe(run, source, flags, ptx.decode(errors="replace"), lowered)
    code = images.embed_ptx(code, ptx) if target == "cubin" else code
    return Compiled(code, result.log, kernels, tuple(lowered.items()), variables=variables)


def _assemble(ptx: bytes, name: str, arch: str, flags: Sequence[str], target: Target) -> Compiled:
    flags, ptx = [f"-arch=sm_{split_arch(arch)[1]}", *flags], as_assembled(ptx, flags)
    cubin, log = nvjitlink.link([nvjitlink.Input("ptx", name, ptx)], flags, "cubin")
    return replace(from_ptx(images.embed_ptx(cubin, ptx) if target == "cubin" else ptx, ptx), log=log)


def from_ptx(code: bytes, ptx: bytes) -> Compiled:
    """Describe code whose C++ source is not at hand, by its PTX."""
    kernels, variables = describe_without_source(ptx.decode(errors="replace"))
    return Compiled(code, kernels=kernels, variables=variables, is_listed=bool(ptx))
