"""Checked calls into NVRTC, which is loaded by the first of them."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cuore.compiler import libraries
from cuore.compiler.cxx import diagnostics, file_names, headers
from cuore.compiler.source import Source
from cuore.compiler.text import encode, tidy
from cuore.errors import CUDAError, InvalidValueError, NVRTCError, OutOfMemoryError
from cuore.stack import with_large_stack
from cuore.status import log_debug

_ADVICE = {
    "NVRTC_ERROR_INVALID_OPTION": "Correct the option, or install an NVRTC that has it.",
    "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE": "Reinstall nvidia-cuda-nvrtc: its builtins library is missing.",
    "NVRTC_ERROR_OUT_OF_MEMORY": "Free host memory, or split the program.",
    "NVRTC_ERROR_TIME_FILE_WRITE_FAILED": "Give the time option a path that can be written.",
}
_DECLARED_IN = (
    (r'identifier "(__)?half2?" is undefined', "cuda_fp16.h"),
    (r'identifier "(__)?nv_bfloat162?" is undefined', "cuda_bf16.h"),
    (r'identifier "cudaGraphSetConditional" is undefined', "cuda_runtime.h"),
)
_PCH_STATUS = {"NVRTC_SUCCESS": "created", "NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED": "not_attempted"}


@functools.cache
def _api() -> Any:
    libraries.load("nvrtc")
    from cuda.bindings import nvrtc

    return nvrtc


def _error(status: Any, action: str, *details: str) -> CUDAError:
    kind = OutOfMemoryError if status.name == "NVRTC_ERROR_OUT_OF_MEMORY" else NVRTCError
    parts = [f"{action} failed ({status.name})", *details]
    return kind("\n".join(filter(None, parts)), code=int(status), name=status.name)


def _advice(status_name: str, log: str) -> str:
    if missing := diagnostics.missing_header(log):
        major, minor = version()
        if wheel := headers.wheel_for(missing, major):
            return f"That header is missing for NVRTC {major}.{minor}; run `pip install {wheel}`."
        if missing.startswith(("cupy/complex", "pycuda-complex")):
            return "That header is another library's; <thrust/complex.h> and <cuda/std/complex> have complex."
        return "Add that header's folder to include_path. NVRTC cannot use the host compiler's headers."
    if "missing closing quote" in log:
        return 'In a Python string, \\n becomes a line break; write the source as a raw string, r"""...""".'
    if found := next((header for names, header in _DECLARED_IN if re.search(names, log)), None):
        return f"Add #include <{found}>, if that is missing."
    if "--gpu-architecture" in log:
        major, minor = version()
        archs = ", ".join(f"sm_{arch}" for arch in supported_archs())
        return f"NVRTC {major}.{minor} compiles for {archs}. Older GPUs need cuore's cu12 extra."
    return _ADVICE.get(status_name, "")


def _call(function: str, *arguments: object) -> list[Any]:
    status, *results = getattr(_api(), function)(*arguments)
    log_debug("%s: %s", function, status.name)
    if status != 0:
        raise _error(status, function, _advice(status.name, ""))
    return list(results)


@functools.cache
def version() -> tuple[int, int]:
    """The major and minor version of the NVRTC in this process."""
    major, minor = _call("nvrtcVersion")
    return major, minor


def supported_archs() -> list[int]:
    """The architectures it compiles for, such as 75 and 90."""
    return list(_call("nvrtcGetSupportedArchs")[0])


@functools.cache
def include_paths() -> tuple[Path, ...]:
    """The folders of the CUDA headers that go with it."""
    library = libraries.load("nvrtc")
    paths = headers.select_include_paths(version(), headers.find_installations(library))
    log_debug("NVRTC %s at %s uses the headers in %s", version(), library, paths)
    return tuple(paths)


class Compilation:
    """One run of NVRTC. It is valid inside the `with` block of `run`, which makes it."""

    def __init__(self, handle: Any, status: Any, name: str, paths: Mapping[str, bytes]) -> None:
        """`paths` has those that NVRTC was given in another spelling."""
        self._handle, self._action = handle, f"Compiling {name}"
        log_debug("%s: %s", self._action, status.name)
        self.status = status
        self.log = (
            file_names.restore_log(self.output("ProgramLog"), paths).rstrip(b"\0").decode(errors="replace")
        )

    def error(self, log: str, advice: str | None = None) -> CUDAError:
        """The error for a run that has failed, with `log` in place of its own."""
        return _error(self.status, self._action, log.strip(), advice or _advice(self.status.name, log))

    def output(self, kind: str) -> bytes:
        """Return the "PTX", "CUBIN", "LTOIR" or "ProgramLog"."""
        (size,) = _call(f"nvrtcGet{kind}Size", self._handle)
        buffer = bytearray(size)
        if size:
            _call(f"nvrtcGet{kind}", self._handle, buffer)
        return file_names.restore_ptx(bytes(buffer)) if kind == "PTX" else bytes(buffer)

    def lowered_name(self, expression: str) -> str:
        """Return the symbol of one of the source's name expressions."""
        symbol: bytes = _call("nvrtcGetLoweredName", self._handle, encode(tidy(expression)))[0]
        return symbol.decode()

    def pch_status(self) -> str:
        """Say whether a precompiled header was "created", "not_attempted" or "failed"."""
        (status,) = _api().nvrtcGetPCHCreateStatus(self._handle)
        return _PCH_STATUS.get(status.name, "failed")


def create(source: Source) -> Any:
    """Return an `nvrtcProgram`. The caller destroys it."""
    program, *included = file_names.in_memory(source)
    names = [_encode(name, "a header's name") for name, _ in included]
    texts = [_encode(text, name) for name, text in included]
    text, name = _encode(program[1], source.name), _encode(program[0], "the program's name")
    name = name.replace(b'"', b"'")  # NVRTC's assembler cannot read one back from line information.
    if name.startswith(b"-"):  # NVRTC would take it for an option.
        name = b"./" + name
    return _call("nvrtcCreateProgram", text, name, len(names), texts, names)[0]


def destroy(handle: Any) -> None:
    _call("nvrtcDestroyProgram", handle)


@contextmanager
def run(source: Source, flags: Sequence[str]) -> Iterator[Compilation]:
    """Compile `source` with `flags` in place of its own. The caller checks the result."""
    options, paths = file_names.respell_options(source, flags)
    arguments = [_encode(option, "an option") for option in options]
    handle = create(source)
    try:
        for expression in source.name_expressions:
            _call("nvrtcAddNameExpression", handle, _encode(expression, "a name expression"))
        (status,) = with_large_stack(_api().nvrtcCompileProgram, handle, len(arguments), arguments)
        yield Compilation(handle, status, source.name, paths)
    finally:
        destroy(handle)


def _encode(text: str, what: str) -> bytes:
    text = tidy(text)
    if "\0" in text:
        raise InvalidValueError(f"{what} holds a NUL character, where the compiler would stop reading")
    return encode(text)
