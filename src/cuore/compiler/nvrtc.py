"""Checked calls into NVRTC, which is loaded by the first of them."""

import functools
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cuore.compiler import headers
from cuore.compiler.source import Source
from cuore.errors import InvalidValueError, NVRTCError, OutOfMemoryError

_logger = logging.getLogger("cuore")

_ADVICE = {
    "NVRTC_ERROR_INVALID_OPTION": "Correct the option, or install an NVRTC that has it.",
    "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE": "Reinstall nvidia-cuda-nvrtc: its builtins library is missing.",
    "NVRTC_ERROR_OUT_OF_MEMORY": "Free host memory, or split the program.",
    "NVRTC_ERROR_TIME_FILE_WRITE_FAILED": "Give the time option a path that can be written.",
}
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_PCH_STATUS = {"NVRTC_SUCCESS": "created", "NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED": "not_attempted"}


@functools.cache
def library_path() -> Path | None:
    """Load NVRTC and return its file. One that the process has already loaded, as PyTorch does, wins."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        path = load_nvidia_dynamic_lib("nvrtc").abs_path
    except DynamicLibNotFoundError as error:
        raise NVRTCError(
            "NVRTC, the CUDA C++ compiler, was not found; run `pip install nvidia-cuda-nvrtc`"
        ) from error
    return Path(path) if path else None


@functools.cache
def _api() -> Any:
    library_path()
    from cuda.bindings import nvrtc

    return nvrtc


def check(status: Any, action: str, log: str = "") -> None:
    """Log an NVRTC status, and raise unless it is success."""
    _logger.debug("%s: %s", action, status.name)
    if status == 0:
        return
    parts = [f"{action} failed ({status.name})", log.strip(), _advice(status.name, log)]
    error = OutOfMemoryError if status.name == "NVRTC_ERROR_OUT_OF_MEMORY" else NVRTCError
    raise error("\n".join(filter(None, parts)), code=int(status), name=status.name)


def _advice(status_name: str, log: str) -> str:
    if missing := _MISSING_HEADER.search(log):
        major, minor = version()
        if wheel := headers.wheel_for(missing[1], major):
            return f"That header is missing for NVRTC {major}.{minor}; run `pip install {wheel}`."
        return "Add that header's folder to include_path. NVRTC cannot use the host compiler's headers."
    if "--gpu-architecture" in log:
        major, minor = version()
        archs = ", ".join(f"sm_{arch}" for arch in supported_archs())
        return f"NVRTC {major}.{minor} compiles for {archs}. Older GPUs need cuore's cu12 extra."
    return _ADVICE.get(status_name, "")


def _call(function: str, *arguments: object) -> list[Any]:
    status, *results = getattr(_api(), function)(*arguments)
    check(status, function)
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
    paths = headers.select_include_paths(version(), headers.find_installations(library_path()))
    _logger.debug("NVRTC %s at %s uses the headers in %s", version(), library_path(), paths)
    return tuple(paths)


class Compilation:
    """One run of NVRTC. It is valid inside the `with` block of `run`, which makes it."""

    def __init__(self, handle: Any, status: Any) -> None:
        self._handle = handle
        self.status = status
        self.log = self.output("ProgramLog").rstrip(b"\0").decode(errors="replace")

    def output(self, kind: str) -> bytes:
        """Return the "PTX", "CUBIN", "LTOIR" or "ProgramLog"."""
        (size,) = _call(f"nvrtcGet{kind}Size", self._handle)
        buffer = bytearray(size)
        if size:
            _call(f"nvrtcGet{kind}", self._handle, buffer)
        return bytes(buffer)

    def lowered_name(self, expression: str) -> str:
        """Return the symbol of one of the source's name expressions."""
        symbol: bytes = _call("nvrtcGetLoweredName", self._handle, expression.encode())[0]
        return symbol.decode()

    def pch_status(self) -> str:
        """Say whether a precompiled header was "created", "not_attempted" or "failed"."""
        (status,) = _api().nvrtcGetPCHCreateStatus(self._handle)
        return _PCH_STATUS.get(status.name, "failed")


@contextmanager
def run(source: Source, flags: Sequence[str]) -> Iterator[Compilation]:
    """Compile `source` with `flags` in place of its own. The caller checks the result's `status`."""
    names = [_encode(name, "a header's name") for name, _ in source.headers]
    texts = [_encode(text, name) for name, text in source.headers]
    arguments = [_encode(flag, "an option") for flag in flags]
    text, name = _encode(source.text, source.name), _encode(source.name, "the program's name")
    (handle,) = _call("nvrtcCreateProgram", text, name, len(names), texts, names)
    try:
        for expression in source.name_expressions:
            _call("nvrtcAddNameExpression", handle, _encode(expression, "a name expression"))
        (status,) = _api().nvrtcCompileProgram(handle, len(arguments), arguments)
        yield Compilation(handle, status)
    finally:
        _call("nvrtcDestroyProgram", handle)


def _encode(text: str, what: str) -> bytes:
    text = text.removeprefix("\ufeff").rstrip("\0")
    if "\0" in text:
        raise InvalidValueError(f"{what} holds a NUL character, where the compiler would stop reading")
    return text.encode(errors="surrogateescape")
