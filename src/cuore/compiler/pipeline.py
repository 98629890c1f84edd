"""From a `Source` to code for one architecture."""

import os
from pathlib import Path

from cuore.compiler import nvjitlink, nvrtc
from cuore.compiler.images import embed_ptx, list_entries
from cuore.compiler.probe import describe_kernels
from cuore.compiler.signature import KernelSymbol, parse_symbol
from cuore.compiler.source import Compiled, Source, Target, split_arch
from cuore.errors import InvalidValueError, NVRTCError

_LTO = "--dlink-time-opt"
_BUNDLED_HEADERS = "--use-bundled-headers"
_ASSEMBLER_FLAGS = ("--ptxas-options", "--maxrregcount")
_PCH_FLAGS = ("--pch", "--create-pch")


def compile_source(source: Source, arch: str, target: Target) -> Compiled:
    """Compile `source` for `arch`, such as "sm_90". The code is never empty, and a cubin carries its PTX."""
    _check_target(source, arch, target)
    if source.language == "ptx":
        return _assemble(source, arch, target)

    flags = _nvrtc_flags(source, arch, target)
    with nvrtc.run(source, flags) as result:
        nvrtc.check(result.status, f"Compiling {source.name}", result.log)
        ptx = result.output("PTX").rstrip(b"\0")
        code = ptx if target == "ptx" else result.output(target.upper())
        lowered = {expression: result.lowered_name(expression) for expression in source.name_expressions}
        pch_status = result.pch_status() if any(flag.startswith(_PCH_FLAGS) for flag in flags) else None
    if not code:
        raise NVRTCError(f"NVRTC made no {target} of {source.name} with {' '.join(source.flags)}")
    if target == "cubin":
        code = embed_ptx(code, ptx)
    expressions = {symbol: expression for expression, symbol in lowered.items()}
    kernels = describe_kernels(source, flags, list_entries(ptx.decode(errors="replace")), expressions)
    return Compiled(code, result.log, kernels, tuple(lowered.items()), pch_status)


def _check_target(source: Source, arch: str, target: Target) -> None:
    kind, number = split_arch(arch)
    if target == "cubin" and kind == "compute":
        raise InvalidValueError(f'{arch} is a virtual architecture and has no cubin; use arch="sm_{number}"')
    if target != "ltoir" and (_LTO in source.flags or "--gen-opt-lto" in source.flags):
        raise InvalidValueError(f'link_time_optimization and gen_opt_lto make "ltoir", not "{target}"')
    if target != "ptx" and "--fdevice-syntax-only" in source.flags:
        raise InvalidValueError(f'fdevice_syntax_only makes no {target}; check the source with "ptx"')


def _nvrtc_flags(source: Source, arch: str, target: Target) -> list[str]:
    flags = [flag for flag in source.flags if flag != _BUNDLED_HEADERS]
    # A real architecture makes NVRTC generate SASS too, which PTX needs only if options are meant for that.
    if target == "ptx" and not any(flag.startswith(_ASSEMBLER_FLAGS) for flag in flags):
        arch = f"compute_{split_arch(arch)[1]}"
    flags.append(f"--gpu-architecture={arch}")
    if target == "ltoir" and _LTO not in flags:
        flags.append(_LTO)
    if _BUNDLED_HEADERS in source.flags:
        return [*flags, f"{_BUNDLED_HEADERS}={_bundled_headers_folder()}"]
    # Last, so that the user's folders are searched first.
    return [*flags, *(f"--include-path={path}" for path in nvrtc.include_paths())]


def _bundled_headers_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    major, minor = nvrtc.version()
    return Path(os.environ.get("CUORE_CACHE_DIR") or user_cache / "cuore", f"nvrtc-{major}.{minor}-headers")


def _assemble(source: Source, arch: str, target: Target) -> Compiled:
    if target == "ltoir" or source.name_expressions:
        raise InvalidValueError("LTO-IR and name expressions need C++ source, and this program is PTX")
    ptx = source.text.removeprefix("\ufeff").rstrip("\0").encode(errors="surrogateescape")
    real_arch = f"sm_{split_arch(arch)[1]}"
    cubin, log = nvjitlink.link_cubin([("ptx", source.name, ptx)], [f"-arch={real_arch}", *source.flags])
    return Compiled(embed_ptx(cubin, ptx) if target == "cubin" else ptx, log, untyped_kernels(source.text))


def untyped_kernels(ptx: str) -> tuple[KernelSymbol, ...]:
    """Name the kernels of PTX whose C++ source is not at hand."""
    return tuple(KernelSymbol(symbol, parse_symbol(symbol).name) for symbol in list_entries(ptx))
