"""What NVIDIA's assembler does to PTX on a GPU, brought to PTX that is kept as text.

The assembler checks PTX and applies options to it. With both done here, the CPU device refuses what a GPU
would, and rounds as a GPU does.
"""

import re
from collections.abc import Sequence

from cuore import cache
from cuore.compiler import images, libraries, nvjitlink
from cuore.compiler.text import encode
from cuore.status import Status

_UNFUSED = re.compile(
    r"-g|-O0|(--?fmad|-fma)=(false|0)"
    r"|(--ptxas-options|-Xptxas)[= ].*(-fmad[= ]false|-O ?0|-opt-level[= ]0)\b.*"
)
_BARE_MULTIPLY = re.compile(rb"\bmul(?=(\.ftz|\.sat)*\.(b?f16(x2)?|f32|f64)\s)")
_FLUSHABLE = (
    rb"(?<![\w.$%])((?:add|sub|mul|fma|mad|div|abs|neg|min|max|rcp|sqrt|rsqrt|sin|cos|lg2|ex2|setp?|cvt)"
    rb"(?:\.(?!ftz|sat|NaN|xorsign|abs|relu|[bsuf]\d|bf|tf|e\d)\w+)*+)"
    rb"(?=(?:\.sat|\.NaN|\.xorsign|\.abs)*(?:(?:\.[su]\d+|\.f64|\.f32)?\.f32|\.f32\.f64)\s)"
)
# nvJitLink applies these options to LTO-IR only. Each has the edits that NVRTC's option makes to its output.
_ARITHMETIC = {
    "-prec-div=(false|0)": (
        (rb"\bdiv\.rn(?=(\.ftz)?\.f32\s)", b"div.full"),
        (rb"\brcp\.rn(?=(\.ftz)?\.f32\s)", b"rcp.approx"),
    ),
    "-prec-sqrt=(false|0)": ((rb"\bsqrt\.rn(?=(\.ftz)?\.f32\s)", b"sqrt.approx"),),
    "-ftz=(true|1)": ((_FLUSHABLE, rb"\1.ftz"),),
}
_REGISTER_LIMIT = re.compile(r"--?maxrregcount=(\d+)")
_ENTRY_HEAD = re.compile(rb"^[ \t]*(?:\.visible\s+|\.weak\s+)?\.entry\s[^{};]*+(?=\{)", re.MULTILINE)
_TARGET = re.compile(r"^\s*\.target\s+sm_((\d+)[af]?)", re.MULTILINE)
_NEWER_MINOR_VERSION = re.compile(r"Unsupported \.version (\d+)\.\d+; current version is '(\1\.\d+)'")
# The driver supplies some functions itself, so an undefined one is left for the device to report. It also
# takes PTX that is older than linking.
_NO_FAULT_OF_THE_PTX = re.compile(r"ERROR|.*Undefined reference|.*'Compile only\(-c\)' requires")
_CPU_ARCH = 90


def apply_options(ptx: bytes, flags: Sequence[str]) -> bytes:
    """Write into `ptx` what NVRTC's or nvJitLink's `flags` ask of its arithmetic."""
    if any(map(_UNFUSED.fullmatch, flags)):  # Under NVRTC's flags only inline assembly has bare multiplies.
        ptx = _BARE_MULTIPLY.sub(b"mul.rn", ptx)
    for option, edits in _ARITHMETIC.items():
        if any(re.fullmatch(option, flag) for flag in flags):
            for pattern, replacement in edits:
                ptx = re.sub(pattern, replacement, ptx)
    return ptx


def limit_registers(ptx: bytes, flags: Sequence[str]) -> bytes:
    """Give each kernel the limit in `flags`, for whoever assembles `ptx` later. A kernel's own bounds win."""
    limit = next((found[1] for flag in reversed(flags) if (found := _REGISTER_LIMIT.fullmatch(flag))), "0")
    if not int(limit):
        return ptx
    directive = b" .maxnreg %d " % min(int(limit), 255)
    return _ENTRY_HEAD.sub(
        lambda head: head[0] if re.search(rb"\.(maxnreg|maxntid|reqntid)", head[0]) else head[0] + directive,
        ptx,
    )


def check(code: bytes) -> None:
    """Raise `PTXError` if the assembler rejects the PTX that `code` is or carries, for the CPU device.

    A pass is cached. Without nvJitLink nothing is checked.
    """
    if images.has_trailer(code) or not nvjitlink.is_available():  # The cubin came of its trailer.
        return
    key = cache.make_key("check", code, libraries.identify("nvJitLink"), packages=("compiler",))
    if cache.read(key) is None:
        for text in images.ptx_texts(code)[:1]:
            complaints = _assemble(text, "-O0")
            if complaints and not complaints[0].startswith("PTX line"):  # Optimised code may fit a limit.
                complaints = _assemble(text, "-O3")
            if complaints:
                verdict = "NVIDIA's assembler, ptxas, rejects this, and so would a GPU."
                raise Status.INVALID_PTX.error("\n".join([*complaints, verdict]))
        cache.write(key, b"")


def arch_for(text: str) -> str:
    """The architecture as which the CPU device takes this PTX, such as "90a"."""
    target = _TARGET.search(text)
    return target[1] if target and int(target[2]) >= _CPU_ARCH else str(_CPU_ARCH)


def _assemble(text: str, level: str, *, may_retry: bool = True) -> list[str]:
    """Return the assembler's errors."""
    arch = arch_for(text)
    try:
        nvjitlink.link([nvjitlink.Input("ptx", "PTX", encode(text))], [f"-arch=sm_{arch}", level], "cubin")
    except nvjitlink.LinkError as error:
        # PTX from a later release of the same major version is judged by this release's rules.
        if may_retry and (newer := _NEWER_MINOR_VERSION.search(error.log)):
            older = re.sub(r"(\.version\s+)[\d.]+", rf"\g<1>{newer[2]}", text)
            return _assemble(older, level, may_retry=False)
        lines = [line for line in error.log.splitlines() if not _NO_FAULT_OF_THE_PTX.match(line)]
        return [_reword(line) for line in lines if re.search(r"\b(error|fatal)\s+:", line)]
    return []


def _reword(complaint: str) -> str:
    """Give the line and the type as cuore's own errors do."""
    complaint = re.sub(r"^ptxas .*, line (\d+); \w+\s+:", r"PTX line \1:", complaint)
    return complaint.replace("Predicate expression", "A .pred operand")
