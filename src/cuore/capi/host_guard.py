"""Keeping the host out of device memory, which on the CPU device is the host's own.

While no stream has work, the memory's pages are closed, and core.c explains the fault of a program that
touches them. Changing pages costs time, so this ends once a fixed allowance is spent: by then a program has
been through its usual paths many times. It also ends when a second thread calls, since that one may be giving
work meanwhile.
"""

import ctypes
import mmap

from cuore.capi.state import Process
from cuore.runtime.stream import Stream

_BYTES_PER_UNIT = 1 << 20  # Changing this much memory costs about as much as a system call.
_MOST_BLOCKS = 256  # As in core.c.


class HostGuard:
    def __init__(self) -> None:
        self.allowance = 0
        self.busy: set[Stream] = set()
        """The streams that may have work."""
        self._sizes: dict[int, int] = {}
        self._closed: set[int] = set()

    def start(self) -> None:
        self.allowance = 8192
        self._threads = ctypes.c_int.in_dll(Process.core, "cuore_threads")
        Process.core.cuore_close_memory.argtypes = ctypes.c_ulong, ctypes.c_ulong

    def add(self, address: int, size: int) -> None:
        if self.allowance and len(self._sizes) < _MOST_BLOCKS and address % mmap.PAGESIZE == 0:
            self._sizes[address] = size
            self._close_if_idle()

    def remove(self, address: int) -> None:
        if self._sizes.pop(address, None) is not None:
            self.open()

    def open(self) -> None:
        if self._closed:
            self._closed.clear()
            Process.core.cuore_open_memory()

    def note_work(self, stream: Stream) -> None:
        """Call this before `stream` is given work, while `allowance` is not 0."""
        self.open()
        self.busy.add(stream)
        if self.allowance < 0 or self._threads.value > 1:
            self.allowance = 0

    def note_wait(self, streams: list[Stream]) -> None:
        self.busy.difference_update(streams)
        self._close_if_idle()

    def _close_if_idle(self) -> None:
        if self.allowance <= 0 or self.busy or self._threads.value > 1:
            return
        for address, size in self._sizes.items():
            if address not in self._closed:
                self._closed.add(address)
                Process.core.cuore_close_memory(address, size)
                self.allowance = (self.allowance - 1 - size // _BYTES_PER_UNIT) or -1


GUARD = HostGuard()
