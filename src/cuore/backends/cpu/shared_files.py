"""The anonymous files behind the CPU device's virtual and shared memory.

They have no path, and vanish with their last descriptor or mapping. Another process gets one as a descriptor,
or opens the owner's, which the system allows only the same user to do.
"""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from cuore import host
from cuore.backends.sharing import HANDLE_BYTES
from cuore.status import Status

_HANDLE = struct.Struct("=16sIIQQ24x")  # The file's name, its process and descriptor, an offset and a size.
assert _HANDLE.size == HANDLE_BYTES


@contextmanager
def os_errors(action: str) -> Iterator[None]:
    """Raise the system's refusals as the driver would."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOMEM, errno.ENOSPC, errno.EFBIG)
        advice = "; close some shared or virtual memory, or raise `ulimit -n`" * (error.errno == errno.EMFILE)
        status = Status.OUT_OF_MEMORY if is_full else Status.OPERATING_SYSTEM
        raise status.error(f"{action} failed: {error.strerror}{advice}") from error


def checked_size(file: int) -> int:
    """The size of a file that the user says came from an export."""
    if host.file_name(file) is None:
        raise Status.INVALID_VALUE.error(f"the file descriptor {file} is no export of a CPU device")
    return host.file_size(file)


def make_handle(file: int, offset: int = 0, size: int = 0) -> bytes:
    return _HANDLE.pack(host.file_name(file), os.getpid(), file, offset, size)


def read_handle(handle: bytes) -> tuple[bytes, int, int]:
    """The file's name, the offset and the size."""
    name, _, _, offset, size = _HANDLE.unpack(handle)
    return name, offset, size


def open_handle(handle: bytes, what: str) -> int:
    """A descriptor of this process for the file of another's `make_handle`."""
    name, process, theirs, _, _ = _HANDLE.unpack(handle)
    if process == os.getpid():
        raise Status.INVALID_VALUE.error(f"this process exported that {what}, so only others can open it")
    with os_errors(f"opening a shared {what}"):
        if (file := host.open_file(name, process, theirs)) is not None:
            return file
    raise Status.INVALID_HANDLE.error(
        f"the shared {what} cannot be opened: its exporter has closed it, has ended or is another user's, or "
        "the handle is not a CPU device's"
    )
