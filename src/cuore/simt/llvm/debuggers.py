"""Shows kernels to gdb and perf, as shared libraries: the one form whose line tables both of them read."""

from __future__ import annotations

import ctypes
import functools
import os
from contextlib import suppress
from pathlib import Path

from cuore.errors import InvalidValueError, UnsupportedError
from cuore.simt.llvm.elf_loader import NativeCode


@functools.cache
def wants_line_tables() -> bool:
    """What `CUORE_LINE_TABLES` says, or else whether gdb or perf has started this process."""
    setting = os.environ.get("CUORE_LINE_TABLES") or "auto"
    if setting not in ("auto", "0", "1"):
        raise InvalidValueError(f"CUORE_LINE_TABLES must be auto, 0 or 1, not {setting!r}")
    if setting == "0" or (setting == "auto" and not _is_watched()):
        return False
    import shutil

    has_linker = shutil.which("ld") is not None
    if setting == "1" and not has_linker:
        raise UnsupportedError("CUORE_LINE_TABLES needs the linker ld; install binutils")
    return has_linker


def _is_watched() -> bool:
    with suppress(OSError):
        tracer = int(Path("/proc/self/status").read_bytes().partition(b"TracerPid:")[2].split()[0])
        if tracer and Path(f"/proc/{tracer}/comm").read_bytes().startswith((b"gdb", b"lldb")):
            return True
    return "PERF_BUILDID_DIR" in os.environ  # perf sets it for the command that it runs.


def load_as_library(image: bytes, symbol: str) -> NativeCode:
    """The library stays in a temporary folder, since perf reads it after this process has ended."""
    import subprocess
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix="cuore-lines-"))
    source, library = folder / "kernel.o", folder / "kernel.so"
    source.write_bytes(image)
    subprocess.run(["ld", "-shared", "--build-id", "--eh-frame-hdr", "-o", library, source], check=True)
    source.unlink()
    loaded = ctypes.CDLL(str(library))
    return NativeCode(ctypes.addressof(ctypes.c_char.in_dll(loaded, symbol)), loaded)
