"""Finds the line of a compiled program that made the present call."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

_MOST_FRAMES = 128
# nvcc puts a stub between a launch and the runtime, and the runtime's headers wrap some calls in templates.
_STUB = "__device_stub_"
_NOT_THE_USERS = re.compile(r"\?\?|/tmpxft_|/cuda_runtime\w*\.h$|/crt/")


class _Symbol(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_size_t),
    )


def calling_line() -> tuple[str, int] | None:
    """None if the program has no line tables, or binutils is not installed."""
    frames = list(_callers())
    if not frames or not shutil.which("addr2line"):
        return None
    program = frames[0][0]
    return _first_own_line(program, tuple(offset for file, offset in frames if file == program))


def _callers() -> Iterator[tuple[str, int]]:
    """The file and offset of each call that led to the stand-in libraries, the latest first."""
    libc, returns, symbol = ctypes.CDLL(None), (ctypes.c_size_t * _MOST_FRAMES)(), _Symbol()
    is_outside = False
    for address in returns[: libc.backtrace(returns, _MOST_FRAMES) if hasattr(libc, "backtrace") else 0]:
        if not libc.dladdr(ctypes.c_size_t(address), ctypes.byref(symbol)):
            continue
        file = Path(os.fsdecode(symbol.file or b""))
        if file.name.startswith(("libcuda", "libcuore")):
            is_outside = True
        elif is_outside:
            # The loader names a program as it was invoked. One of type ET_EXEC is loaded where it was linked.
            is_fixed = ctypes.c_uint16.from_address(symbol.base + 16).value == 2
            path = file if ".so" in file.name else Path(f"/proc/{os.getpid()}/exe")
            yield str(path), address - 1 - symbol.base * (not is_fixed)


@functools.cache
def _first_own_line(program: str, offsets: tuple[int, ...]) -> tuple[str, int] | None:
    command = ["addr2line", "--functions", "--inlines", "-e", program, *map(hex, offsets)]
    lines = os.fsdecode(subprocess.run(command, capture_output=True, check=False).stdout).splitlines()
    frames = list(zip(lines[::2], lines[1::2], strict=False))
    # The frame after the stubs is the kernel's own function on the host.
    start = max((index + 2 for index, (function, _) in enumerate(frames) if _STUB in function), default=0)
    for _, place in frames[start:]:
        if (found := re.match(r"(.*):([1-9]\d*)", place)) and not _NOT_THE_USERS.search(found[1]):
            path = Path(found[1])
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            return str(shown), int(found[2])
    return None
