"""Windows 10 and later, on x86-64. `posix` has the contracts."""

import sys

assert sys.platform == "win32"

import _ctypes
import _winapi
import ctypes
import errno
import functools
import msvcrt
import os
import re
import time
import winreg
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NoReturn

from cuore.errors import InvalidValueError

MACHINE = "AMD64"
CHAR_IS_SIGNED = True
DRIVER_LIBRARY = "nvcuda.dll"
GPU_SHARES_MEMORY = False
HOST_CODE_PROBLEM: str | None = (
    "on Windows that takes MSVC (cl.exe), which cuore does not support, so use WSL"
)

# Copies of our own, since the result types of `ctypes.windll`'s functions are every library's to set.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.GetModuleHandleW.restype = _kernel.VirtualAlloc.restype = _kernel.MapViewOfFile.restype = c_void_p
_kernel.CreateFileW.restype = ctypes.c_ssize_t
_kernel.GetEnabledXStateFeatures.restype = c_uint64
_nt = ctypes.WinDLL("ntdll")
_THIS_PROCESS = c_void_p(-1)


def _check(succeeded: object) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


# The processor, memory and processes.


def usable_processors() -> set[int]:
    own, system = c_uint64(), c_uint64()
    _kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(system))
    # The mask is 0 for a process that spans several groups of 64.
    return {each for each in range(64) if own.value >> each & 1} or set(range(processor_count()))


def processor_count() -> int:
    return os.cpu_count() or 1


def processor_name() -> str:
    return _first_processor("ProcessorNameString") or MACHINE


def processor_identity() -> list[str]:
    # A virtual machine may hide features, so the model alone does not tell.
    features = "".join(str(int(bool(_kernel.IsProcessorFeaturePresent(each)))) for each in range(64))
    model = _first_processor("Identifier")
    return [model, processor_name(), features, str(_kernel.GetEnabledXStateFeatures())] if model else []


def _first_processor(field: str) -> str:
    path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        return str(winreg.QueryValueEx(key, field)[0]).strip()
    return ""


def numa_nodes() -> set[int]:
    highest = c_uint32()
    _kernel.GetNumaHighestNodeNumber(byref(highest))
    return set(range(highest.value + 1))


def physical_bytes() -> int:
    return _memory_status()[1]


def usable_bytes() -> int:
    return physical_bytes()


def free_bytes() -> int:
    return available_bytes()


def available_bytes() -> int:
    return _memory_status()[2]


def _memory_status() -> list[int]:
    """A MEMORYSTATUSEX, which begins with its own size."""
    status = (c_uint64 * 8)(64)
    _check(_kernel.GlobalMemoryStatusEx(status))
    return list(status)


def process_name(process: int) -> str:
    query_limited_information = 0x1000
    if not 0 <= process < 2**32:
        raise ProcessLookupError(process)
    handle = _winapi.OpenProcess(query_limited_information, False, process)
    try:
        name = ctypes.create_unicode_buffer(32768)
        _check(_kernel.QueryFullProcessImageNameW(c_void_p(handle), 0, name, byref(c_uint32(len(name)))))
        return name.value
    finally:
        _winapi.CloseHandle(handle)


def after_fork(in_child: Callable[[], object]) -> None:
    pass


def become(executable: str, arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Windows cannot replace a process, so this one waits for the program and ends with its status."""
    import signal
    import subprocess

    sys.stdout.flush()
    with subprocess.Popen([executable, *arguments[1:]], env=environment) as process:
        for sent_to_both in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(sent_to_both, signal.SIG_IGN)
        _end_with_this_process(process._handle)  # type: ignore[attr-defined]
    sys.exit(ctypes.c_int(process.returncode).value)  # Python takes only a signed status.


def _end_with_this_process(child: int) -> None:
    """Puts it in a job that ends with its last handle, which is ours. Its own children stay outside."""
    extended_limits, kill_on_close, silent_breakaway = 9, 0x2000, 0x1000
    limits = (c_uint32 * 36)(0, 0, 0, 0, kill_on_close | silent_breakaway)
    job = c_void_p(_kernel.CreateJobObjectW(None, None))
    _kernel.SetInformationJobObject(job, extended_limits, limits, ctypes.sizeof(limits))
    _kernel.AssignProcessToJobObject(job, c_void_p(child))


def is_program(path: Path) -> bool:
    return path.suffix.lower() in (".exe", ".com", ".bat", ".cmd")


def sleep_function() -> Callable[..., object]:
    return ctypes.CFUNCTYPE(None, c_void_p)(("Sleep", _kernel))


SLEEP_UNITS_PER_MS = 1

# Files that hold code, and that processes share.

OPEN_FILES: str | None = None


def cache_home() -> Path:
    return Path(os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local"))  # noqa: PTH111


def require_private(folder: Path) -> None:
    from cuore.host.windows_security import other_writers

    if others := other_writers(folder):
        raise PermissionError(
            f"other users can write to {folder} ({', '.join(others)}); set CUORE_CACHE_DIR to a folder in "
            "your profile"
        )


def open_privately(path: str | Path, flags: int) -> int:
    """A file takes its folder's access list."""
    return os.open(path, flags | os.O_BINARY | os.O_NOINHERIT)


@contextmanager
def locked(descriptor: int) -> Iterator[None]:
    exclusive, handle = 2, c_void_p(msvcrt.get_osfhandle(descriptor))
    place = (c_uint64 * 4)(0, 0, 1 << 40)  # An OVERLAPPED. Locks bar reading, so this is far beyond the end.
    _kernel.LockFileEx(handle, exclusive, 0, 1, 0, place)
    try:
        yield
    finally:
        _kernel.UnlockFileEx(handle, 0, 1, 0, place)


def despite_others(step: Callable[[], Any]) -> Any:
    """Windows refuses to replace or remove a file while it is open, as it is to a reader or a scanner."""
    for pause in (0.001, 0.004, 0.016, 0.064, 0.256):
        with suppress(PermissionError):
            return step()
        time.sleep(pause)
    return step()


def append(path: str, content: bytes) -> None:
    """The C library's append mode seeks and then writes, so two processes could write at one place."""
    append_data, share_all, open_always = 0x100004, 7, 4
    handle = _kernel.CreateFileW(path, append_data, share_all, None, open_always, 0, None)
    _check(handle != -1)
    try:
        _winapi.WriteFile(handle, content)
    finally:
        _winapi.CloseHandle(handle)


# NVIDIA's libraries.

STATIC_LIBRARY = "{}.lib"
LIBRARY_ENCODING = "mbcs"
_FILES = {"nvrtc": "nvrtc64_{}0_0.dll", "nvJitLink": "nvJitLink_{}0_0.dll", "nvvm": "nvvm64_40_0.dll"}


def wheel_files(wheel: Path, name: str) -> list[Path]:
    return sorted(
        file for folder in ("bin", "bin/x86_64") for file in (wheel / folder).glob(_FILES[name].format("*"))
    )


def loaded_file(name: str) -> Path | None:
    for major in range(12, 16):
        if module := _kernel.GetModuleHandleW(_FILES[name].format(major)):
            path = ctypes.create_unicode_buffer(32768)
            _check(_kernel.GetModuleFileNameW(c_void_p(module), path, len(path)))
            return Path(path.value)
    return None


def major_version(library: Path) -> int | None:
    return int(match[1]) if (match := re.search(r"_(\d\d)0_0\.dll", library.name)) else None


def preload(library: Path, name: str) -> None:
    for file in (library, *library.parent.glob(f"{name}-builtins64_*.dll")):
        with suppress(OSError):
            ctypes.CDLL(str(file))


def library_path(path: str) -> bytes:
    """They open files by the system's code page. A folder that it cannot spell may have a short name."""
    spelt = Path()
    for part in Path(path).parts:
        spelt /= part
        short = ctypes.create_unicode_buffer(32768)
        if not part.isascii() and _kernel.GetShortPathNameW(str(spelt), short, len(short)):
            spelt = spelt.with_name(Path(short.value).name)
    try:
        return str(spelt).encode(LIBRARY_ENCODING)
    except UnicodeEncodeError:
        if not spelt.exists():  # The library will say so, if it matters.
            return path.encode(errors="replace")
        raise InvalidValueError(
            f"NVRTC cannot open {path}: Windows' code page lacks some of its letters, and its volume has no "
            'short names. Move it, or turn on "Use Unicode UTF-8" in the region settings'
        ) from None


def unload(library: ctypes.CDLL) -> None:
    _ctypes.FreeLibrary(library._handle)


# Generated code.


def code_triple(default: str) -> str:
    return "x86_64-pc-windows-msvc-elf"


def code_memory(size: int) -> "ctypes.Array[ctypes.c_char]":
    """Not from `mmap`, whose views cannot be made executable afterwards."""
    import weakref

    reserve_and_commit, release, read_write = 0x3000, 0x8000, 4
    if not (address := _kernel.VirtualAlloc(None, c_size_t(size), reserve_and_commit, read_write)):
        raise MemoryError(f"Windows refused {size} bytes for a kernel's code")
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, _kernel.VirtualFree, c_void_p(address), c_size_t(0), release).atexit = False
    return memory


def make_executable(address: int, size: int) -> bool:
    execute_read, pages = 0x20, (c_void_p(address), c_size_t(size))
    is_done = _kernel.VirtualProtect(*pages, execute_read, byref(c_uint32()))
    return bool(is_done and _kernel.FlushInstructionCache(_THIS_PROCESS, *pages))


def c_function(name: str) -> int | None:
    """ntdll has the probe that large frames call."""
    return ctypes.cast(getattr(_c_library(), name, None) or getattr(_nt, name, None), c_void_p).value


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase")


# Shared files, which are named sections here.

_SECTION_ACCESS = 0x7  # To query, write and read.


def duplicate_file(file: int) -> int:
    own = _winapi.GetCurrentProcess()
    return _winapi.DuplicateHandle(own, file, own, 0, False, _winapi.DUPLICATE_SAME_ACCESS)


def close_file(file: int) -> None:
    _winapi.CloseHandle(file)


def file_size(file: int) -> int:
    basic = (c_uint64 * 3)()  # A SECTION_BASIC_INFORMATION.
    if status := _nt.NtQuerySection(c_void_p(file), 0, basic, c_size_t(ctypes.sizeof(basic)), None):
        raise ctypes.WinError(_nt.RtlNtStatusToDosError(status))
    return int(basic[2])


def fill_file(file: int, size: int) -> None:
    """The pages stay committed once the view has gone."""
    commit, read_write = 0x1000, 4
    view = c_void_p(_kernel.MapViewOfFile(c_void_p(file), _winapi.FILE_MAP_WRITE, 0, 0, c_size_t(size)))
    is_filled = view and _kernel.VirtualAlloc(view, c_size_t(size), commit, read_write)
    _kernel.UnmapViewOfFile(view)
    if not is_filled:
        raise OSError(errno.ENOMEM, "the page file has no room")


def file_name(file: int) -> bytes | None:
    try:
        file_size(file)  # Asking a pipe for its name could block.
    except OSError:
        return None
    answer = (c_uint64 * 128)()  # A UNICODE_STRING, and then its characters.
    if _nt.NtQueryObject(c_void_p(file), 1, answer, ctypes.sizeof(answer), None) or not answer[1]:
        return None
    found = re.search(r"\\cuore-([0-9a-f]{32})$", ctypes.wstring_at(answer[1], answer[0] % 2**16 // 2))
    return bytes.fromhex(found[1]) if found else None


def open_file(name: bytes, process: int, theirs: int) -> int | None:
    """It is taken from the exporter's own handles, and not by name, so that it ends with the exporter."""
    try:
        exporter = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, process)
        try:
            own = _winapi.GetCurrentProcess()
            file = _winapi.DuplicateHandle(exporter, theirs, own, 0, False, _winapi.DUPLICATE_SAME_ACCESS)
        finally:
            _winapi.CloseHandle(exporter)
    except OSError:
        return None
    if file_name(file) == name:  # The exporter may have closed it, and used the number again.
        return file
    _winapi.CloseHandle(file)
    return None


def send_file(file: int) -> object:
    from multiprocessing import reduction

    return reduction.DupHandle(file, _SECTION_ACCESS)


def receive_file(sent: Any) -> int:
    return int(sent.detach())
