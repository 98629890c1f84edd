"""Code whose kernels launch kernels or call the runtime. It is relocatable, and linked with cudadevrt."""

import re

from cuore import host
from cuore.compiler.cxx import includes
from cuore.compiler.source import Source
from cuore.compiler.text import COMMENT_OR_LITERAL
from cuore.errors import NVRTCError

SYMBOL_PREFIX = "__cudaCDP2"
LIBRARY = host.STATIC_LIBRARY.format("cudadevrt")

_USE = re.compile(
    r"<<<|\bcuda(Malloc|Free|(Get|PeekAt)LastError|GetDevice|DeviceGet|GetParameterBuffer|Mem(cpy|set)\w*Async"
    r"|(Stream|Event)CreateWithFlags|GetError(String|Name)|FuncGetAttributes)"
)
_TOKEN = re.compile(r"<<<|\w+|[{};]")
_EXECUTABLE_ELF = re.compile(rb"\x7fELF.{12}\x02\x00", re.DOTALL)


def is_used_by(source: Source) -> bool:
    """Whether the text of a kernel or a `__device__` function has a launch or a runtime call."""
    if not includes.mentions(source, _USE):
        return False
    for text in (source.text, *(text for _, text in source.headers)):
        depth, specifiers = 0, set[str]()
        for token in _TOKEN.findall(re.sub(COMMENT_OR_LITERAL, "", text)):
            if depth and _USE.match(token):
                return True
            if token in ("__global__", "__device__", "__host__"):
                specifiers.add(token)
            if depth or (specifiers and "__host__" not in specifiers):
                depth += (token == "{") - (token == "}")
            if depth <= 0 and token in ("{", "}", ";"):
                depth, specifiers = 0, set()
    return False


def needs_linking(code: bytes, ptx: str) -> bool:
    """Whether `code`, which is or carries `ptx`, calls the device runtime and does not hold it yet."""
    if SYMBOL_PREFIX not in ptx or _EXECUTABLE_ELF.match(code):
        return False
    return re.search(rf"\.extern\s+\.func\s*(\([^()]*\))?\s*{SYMBOL_PREFIX}", ptx) is not None


def is_library(code: bytes) -> bool:
    return code.startswith(b"!<arch>\n") and b"cuda_device_runtime" in code[:4096]


def read_library() -> bytes:
    """The one that goes with the CUDA runtime's headers, which ship with it."""
    from cuore.compiler import nvrtc

    for folder in nvrtc.include_paths():
        for path in (folder.parent / name / LIBRARY for name in ("lib", "lib64", "lib/x64")):
            if path.is_file():
                return path.read_bytes()
    raise NVRTCError(f"launches from a kernel need {LIBRARY}; run `pip install nvidia-cuda-runtime`")
