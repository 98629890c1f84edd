"""The CPU devices."""

import hashlib
import os
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NoReturn

from cuore import _native, host
from cuore.backends import tool
from cuore.backends.base import BackendName, Limit, LoadedCode, Placement
from cuore.backends.cpu.attributes import ATTRIBUTES
from cuore.backends.cpu.limits import CpuLimits
from cuore.backends.cpu.memory import POOL, CpuMemory
from cuore.backends.gpu.probe import runtime_version
from cuore.errors import HostFunctionError, InvalidValueError, KernelCheckError, KernelFaultError
from cuore.status import Status, raise_status

if TYPE_CHECKING:
    from cuore.backends.cpu.partitions import CpuPartition
    from cuore.backends.cpu.textures import CpuTextures
    from cuore.backends.graphs import Graphs
    from cuore.backends.tensor_map import TensorMap


def _count_from_environment(name: str, default: int, most: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal() or not 1 <= int(text) <= most:
        raise InvalidValueError(f"{name} must be a whole number from 1 to {most}, not {text!r}")
    return int(text)


def _raise_status(code: int, action: str, fault: "_native._Fault | None", family: str | None) -> NoReturn:
    from cuore.backends.cpu.faults import describe_fault

    if code == _native.REPORT_PENDING:  # Another thread may have taken it meanwhile.
        raise tool.take_error() or KernelCheckError("the tool's report was raised on another thread")
    detail = describe_fault(fault) if fault else ""
    raise_status(
        code, action, detail=detail, family=family, recovery="call Device.reset() to use the device again"
    )


class CpuDevice:
    def __init__(self, ordinal: int, count: int) -> None:
        self._ordinal = ordinal
        self.memory_bytes = host.usable_bytes()
        self._limits = CpuLimits(ordinal, count, self.memory_bytes)

    @cached_property
    def name(self) -> str:
        return f"CPU ({host.processor_name()})"

    @property
    def uuid(self) -> bytes:
        return hashlib.sha256(f"{self.name} {self._ordinal}".encode()).digest()[:16]

    @property
    def pci_bus_id(self) -> str:
        return f"0000:{self._ordinal:02X}:00.0"

    def attribute(self, name: str) -> int:
        return self._ordinal if name == "pci_bus_id" else ATTRIBUTES.get(name, 0)

    def open(self) -> _native.Context:
        return _native.open_cpu(self._ordinal, host.usable_bytes(), _raise_status, POOL)

    def priority_range(self, context: _native.Context) -> tuple[int, int]:
        return 0, -5

    def get_limit(self, context: _native.Context, name: Limit) -> int:
        return self._limits[name]

    def set_limit(self, context: _native.Context, name: Limit, value: int) -> None:
        self._limits.set(name, value)

    def open_memory(self, context: _native.Context) -> CpuMemory:
        return CpuMemory(context)

    def encode_tensor_map(self, context: _native.Context, tensor: "TensorMap") -> bytes:
        from cuore.backends.cpu.tensor_map import encode

        return encode(tensor)

    def open_textures(self, context: _native.Context) -> "CpuTextures":
        from cuore.backends.cpu.textures import CpuTextures

        return CpuTextures(context)

    def open_graphs(self, context: _native.Context) -> "Graphs":
        from cuore.backends.cpu.graphs import CpuGraphs

        return CpuGraphs(context)

    def partitions(self, context: _native.Context) -> "CpuPartition":
        from cuore.backends.cpu.partitions import CpuPartition

        return CpuPartition(context)

    def can_access_peer(self, ordinal: int) -> bool:
        return True

    def load(self, context: _native.Context, code: bytes) -> LoadedCode:
        from cuore.backends.cpu.code import CpuCode

        return CpuCode(context, code, self._limits)

    def link(self, context: _native.Context, inputs: object, arch: str, options: object) -> None:
        return None

    def adopt_kernel(self, context: _native.Context, handle: int) -> None:
        return None


class CpuBackend:
    name: BackendName = "cpu"
    code_type: Literal["cubin", "ptx"] = "ptx"
    shares_host_memory = True
    runs_tools = True
    raised_statuses = frozenset[int]()

    def __init__(self) -> None:
        self.host_threads = _count_from_environment("CUORE_CPU_THREADS", len(host.usable_processors()), 4096)
        count = _count_from_environment("CUORE_CPU_DEVICES", 1, _native.MOST_CPU_DEVICES)
        self.devices = [CpuDevice(ordinal, count) for ordinal in range(count)]
        _native.set_thread_count(self.host_threads)
        self._tools = tool.from_environment()
        for each in self._tools:
            tool.activate(each)

    def cuda_version(self) -> int:
        return runtime_version()

    def set_profiling(self, context: _native.Context, is_on: bool) -> None:
        pass

    def checkpoint(self, step: str, pid: int, argument: object) -> NoReturn:
        raise Status.NOT_SUPPORTED.error(
            "a checkpoint needs a GPU; the CPU device's state is the process's own"
        )

    def current_ordinal(self) -> int | None:
        return None

    def stream_ordinal(self, handle: int) -> int | None:
        return None

    def locate(self, address: int) -> Placement:
        return Placement(-1, is_device_accessible=False, is_host_accessible=True)

    def reset(self, context: _native.Context) -> None:
        try:
            context.reset()
        except (KernelFaultError, HostFunctionError):  # It has reset the device, and says what was lost.
            _native.reset_services(context.ordinal)
            raise
        _native.reset_services(context.ordinal)

    def close(self) -> None:
        for each in self._tools:
            tool.deactivate(each)
        _native.stop_workers()
        for ordinal in range(len(self.devices)):
            _native.reset_services(ordinal)
