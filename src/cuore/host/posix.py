"""Linux. Every start imports this, so what only some functions need is imported within them."""

import _ctypes
import ctypes
import fcntl
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    import mmap

MACHINE = os.uname().machine
"""What the `platform` module would say, which on Windows starts a process."""
CHAR_IS_SIGNED = MACHINE != "aarch64"
"""Kernels follow the host's C++ in this."""
DRIVER_LIBRARY = "libcuda.so.1"
GPU_SHARES_MEMORY = True
"""Whether a GPU's pools and virtual memory can go to other processes, which takes file descriptors."""
HOST_CODE_PROBLEM: str | None = None
"""Why host C++ cannot be built or run, whatever is installed. nvcc and the stand-in libraries need that."""

# The processor, memory and processes.


def usable_processors() -> set[int]:
    return os.sched_getaffinity(0)


def processor_count() -> int:
    """Those that are off, or closed to this process, count too."""
    return os.sysconf("SC_NPROCESSORS_CONF")


def processor_name() -> str:
    return _first_processor().get("model name") or MACHINE


def processor_identity() -> list[str]:
    """Tells apart processors that run different code. It is empty if the system does not say."""
    telling = "vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part"
    fields = [value for name, value in _first_processor().items() if name in telling]
    return fields and [MACHINE, *fields]


def _first_processor() -> dict[str, str]:
    try:
        with Path("/proc/cpuinfo").open() as lines:
            fields = [line.partition(":") for line in iter(lambda: lines.readline().strip(), "")]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in fields}


def numa_nodes() -> set[int]:
    return {0, *(int(path.name[4:]) for path in Path("/sys/devices/system/node").glob("node[0-9]*"))}


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_bytes() -> int:
    """The memory that this process may use: the machine's, or its control group's if that is less."""
    try:
        return min(physical_bytes(), int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return physical_bytes()


def free_bytes() -> int:
    return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_bytes() -> int:
    """The machine's memory that is free, or holds only caches."""
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10


def process_name(process: int) -> str:
    """Raises OSError if there is no such process."""
    return os.fsdecode(Path(f"/proc/{process:d}/cmdline").read_bytes().partition(b"\0")[0])


def after_fork(in_child: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=in_child)


def become(executable: str, arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with a program, which so has its own arguments, signals and exit status."""
    import signal

    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    sys.stdout.flush()
    os.execve(executable, list(arguments), environment)


def is_program(path: Path) -> bool:
    """Whether the system runs that file, and not by means of Python."""
    with path.open("rb") as file:
        start = file.readline(200)
    is_script = start.startswith(b"#!") and b"python" not in start and os.access(path, os.X_OK)
    return is_script or start.startswith(b"\x7fELF")


def sleep_function() -> Callable[..., object]:
    """A C function that sleeps for as many `SLEEP_UNITS_PER_MS` as its pointer says."""
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("usleep", ctypes.CDLL(None)))


SLEEP_UNITS_PER_MS = 1000

# Files that hold code, and that processes share.

OPEN_FILES: str | None = "/dev/fd"
"""The folder in which each descriptor's number names its file, even one that has been removed."""


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111


def require_private(folder: Path) -> None:
    """Raises PermissionError if another user can write to it."""
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"other users can write to {folder}; make it yours, with mode 700")


def open_privately(path: str | Path, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_CLOEXEC, 0o600)


@contextmanager
def locked(descriptor: int) -> Iterator[None]:
    """Keeps out other holders, of any thread or process. Some network file systems have no locks."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):  # Closing would not unlock it if another thread has forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def despite_others(step: Callable[[], Any]) -> Any:
    """Read, replace or remove a file that another process may have open for a moment."""
    return step()


def append(path: str, content: bytes) -> None:
    """Add to a file by one write, which no other process's can split or overwrite."""
    with open(path, "ab", buffering=0) as file:  # noqa: PTH123
        file.write(content)


# NVIDIA's libraries. A `name` is such as "nvrtc".

STATIC_LIBRARY = "lib{}.a"
LIBRARY_ENCODING = "utf-8"
"""That of the file names which they are given."""


def wheel_files(wheel: Path, name: str) -> list[Path]:
    """The files of that library in a wheel's folder, such as nvidia/cu13."""
    return sorted(file for folder in ("lib", "lib64") for file in (wheel / folder).glob(f"lib{name}.so*"))


def loaded_file(name: str) -> Path | None:
    """Where this process has that library from, if it has."""
    try:
        mappings = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return None
    if f"/lib{name}.so" not in mappings:
        return None
    paths = re.findall(rf" (/[^\n]*/lib{name}\.so[.\d]*)$", mappings, re.MULTILINE)
    return Path(paths[0]) if paths else None


def major_version(library: Path) -> int | None:
    """That of CUDA, as the file's name tells it."""
    return int(match[1]) if (match := re.search(r"\.so\.(\d+)", library.name)) else None


def preload(library: Path, name: str) -> None:
    """Load that file, so that whoever asks for the library gets it. A failure is left for them to meet."""
    # NVRTC opens its builtins by name, and the wheel of 13.0 has no search path that leads to them.
    for file in (library, *library.parent.glob(f"lib{name}-builtins.so.*")):
        with suppress(OSError):
            ctypes.CDLL(str(file), ctypes.RTLD_GLOBAL if file is library else ctypes.RTLD_LOCAL)


def library_path(path: str) -> bytes:
    """How a path must be spelt for these libraries to open it."""
    return os.fsencode(path)


def unload(library: ctypes.CDLL) -> None:
    _ctypes.dlclose(library._handle)


# Generated code.


def code_triple(default: str) -> str:
    """LLVM's triple for this system's calling convention and ELF objects."""
    return default


def code_memory(size: int) -> "mmap.mmap":
    """Private pages that can be written, until `make_executable`."""
    import mmap

    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


def make_executable(address: int, size: int) -> bool:
    import mmap

    protection = mmap.PROT_READ | mmap.PROT_EXEC
    return not _C_LIBRARY.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), protection)


def c_function(name: str) -> int | None:
    """The address of a function that LLVM expects of the C library."""
    return ctypes.cast(getattr(_C_LIBRARY, name, 0), ctypes.c_void_p).value


_C_LIBRARY = ctypes.CDLL(None)

# Shared files, which native/os/shared_file.h makes. A `file` is a descriptor, or on Windows a handle.


def duplicate_file(file: int) -> int:
    return os.dup(file)


def close_file(file: int) -> None:
    os.close(file)


def file_size(file: int) -> int:
    return os.fstat(file).st_size


def fill_file(file: int, size: int) -> None:
    """Claim its pages now, since running out later would end the process."""
    os.posix_fallocate(file, 0, size)


def file_name(file: int) -> bytes | None:
    """The random name of a shared file, or None if the descriptor is anything else."""
    return _name_at(f"/proc/self/fd/{file}")


def open_file(name: bytes, process: int, theirs: int) -> int | None:
    """Another process's shared file, if that still has it. Only the same user is allowed to."""
    if _name_at(link := f"/proc/{process}/fd/{theirs}") != name:
        return None
    file = os.open(link, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    if file_name(file) == name:  # The exporter may have closed it meanwhile.
        return file
    os.close(file)
    return None


def _name_at(link: str) -> bytes | None:
    with suppress(OSError):
        if found := re.fullmatch(r"/memfd:cuore-([0-9a-f]{32}) \(deleted\)", os.readlink(link)):  # noqa: PTH115
            return bytes.fromhex(found[1])
    return None


def send_file(file: int) -> object:
    """What `multiprocessing` can carry to `receive_file` in another process."""
    from multiprocessing import reduction

    return reduction.DupFd(file)


def receive_file(sent: Any) -> int:
    file: int = sent.detach()
    os.set_inheritable(file, False)
    return file
