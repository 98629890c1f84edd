"""The CPU devices."""

import hashlib
import os
import platform
from functools import cached_property
from pathlib import Path
from typing import Literal, NoReturn

from cuore import _native
from cuore.backends.base import BackendName, LoadedCode, Placement
from cuore.backends.cpu.attributes import ATTRIBUTES
from cuore.backends.cpu.checking import switch
from cuore.backends.cpu.memory import POOL, CpuMemory
from cuore.backends.status import raise_status
from cuore.errors import InvalidValueError, KernelCheckError


def _count_from_environment(name: str, default: int, most: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal() or not 1 <= int(text) <= most:
        raise InvalidValueError(f"{name} must be a whole number from 1 to {most}, not {text!r}")
    return int(text)


def _memory_bytes() -> int:
    """The memory that this process may use: the machine's, or its control group's if that is less."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return physical


def _raise_status(code: int, action: str, fault: str) -> NoReturn:
    if code == _native.FINDINGS_STATUS:  # Another thread may have taken them meanwhile.
        raise switch.take_error() or KernelCheckError("the checker's findings were raised on another thread")
    raise_status(code, action, detail=fault, recovery="call Device.reset() to use the device again")


class CpuDevice:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal

    @cached_property
    def name(self) -> str:
        try:
            lines = Path("/proc/cpuinfo").read_text().splitlines()
        except OSError:
            lines = []
        models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        return f"CPU ({next(models, platform.machine())})"

    @property
    def uuid(self) -> bytes:
        return hashlib.sha256(f"{self.name} {self._ordinal}".encode()).digest()[:16]

    @property
    def pci_bus_id(self) -> str:
        return f"0000:{self._ordinal:02X}:00.0"

    def attribute(self, name: str) -> int:
        return self._ordinal if name == "pci_bus_id" else ATTRIBUTES.get(name, 0)

    def open(self) -> _native.Context:
        return _native.open_cpu(self._ordinal, _memory_bytes(), _raise_status, POOL)

    def priority_range(self, context: _native.Context) -> tuple[int, int]:
        return 0, -5

    def open_memory(self, context: _native.Context) -> CpuMemory:
        return CpuMemory(context)

    def can_access_peer(self, ordinal: int) -> bool:
        return True

    def load(self, context: _native.Context, code: bytes) -> LoadedCode:
        from cuore.backends.cpu.code import CpuCode

        return CpuCode(context, code)

    def link(self, context: _native.Context, inputs: object, arch: str, options: object) -> None:
        return None

    def adopt_kernel(self, context: _native.Context, handle: int) -> None:
        return None


class CpuBackend:
    name: BackendName = "cpu"
    code_type: Literal["cubin", "ptx"] = "ptx"
    shares_host_memory = True

    def __init__(self) -> None:
        threads = _count_from_environment("CUORE_CPU_THREADS", len(os.sched_getaffinity(0)), 4096)
        self.devices = [CpuDevice(i) for i in range(_count_from_environment("CUORE_CPU_DEVICES", 1, 64))]
        _native.set_thread_count(threads)
        self._checks = switch.is_asked_by_environment()
        if self._checks:
            switch.turn_on(switch.Settings())

    def current_ordinal(self) -> int | None:
        return None

    def stream_ordinal(self, handle: int) -> int | None:
        return None

    def locate(self, address: int) -> Placement:
        return Placement(-1, is_device_accessible=False, is_host_accessible=True)

    def reset(self, context: _native.Context) -> None:
        context.reset()
        if len(self.devices) == 1:  # The heap of kernels' malloc is shared by all CPU devices.
            _native.reset_device_heap()

    def close(self) -> None:
        if self._checks:
            switch.turn_off(switch.Settings())
        _native.stop_workers()
        _native.reset_device_heap()
