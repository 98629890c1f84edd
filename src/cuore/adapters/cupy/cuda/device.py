"""`cupy.cuda.Device`. There is one, the CPU device."""

import re
from typing import Any, Self, SupportsInt

import cuore
from cuore import host
from cuore.adapters.cupy._absent import refuse, refuser
from cuore.status import Status

_ATTRIBUTES = """
    AsyncEngineCount CanMapHostMemory ClockRate ConcurrentKernels ConcurrentManagedAccess CooperativeLaunch
    GlobalMemoryBusWidth Integrated L2CacheSize ManagedMemory MaxBlockDimX MaxBlockDimY MaxBlockDimZ
    MaxBlocksPerMultiprocessor MaxGridDimX MaxGridDimY MaxGridDimZ MaxRegistersPerBlock
    MaxRegistersPerMultiprocessor MaxSharedMemoryPerBlock MaxSharedMemoryPerBlockOptin
    MaxSharedMemoryPerMultiprocessor MaxThreadsPerBlock MaxThreadsPerMultiProcessor MemoryClockRate
    MemoryPoolsSupported MultiProcessorCount TotalConstantMemory UnifiedAddressing WarpSize
"""


def cpu() -> cuore.Device:
    return cuore.Device("cpu")


class Device:
    def __init__(self, device: SupportsInt | None = None) -> None:
        self.id = 0 if device is None else int(device)

    def use(self) -> Self:
        if self.id:
            raise Status.INVALID_DEVICE.error(
                f"there is no device {self.id}; CuPy has only the CPU device, 0"
            )
        return self

    def synchronize(self) -> None:
        self.use()
        cpu().sync()

    @property
    def compute_capability(self) -> str:
        return cpu().arch

    @property
    def pci_bus_id(self) -> str:
        return cpu().pci_bus_id

    @property
    def mem_info(self) -> tuple[int, int]:
        return host.free_bytes(), host.physical_bytes()

    @property
    def attributes(self) -> dict[str, int]:
        return {name: cpu()._hardware.attribute(_drivers_name(name)) for name in _ATTRIBUTES.split()}

    def __enter__(self) -> Self:
        return self.use()

    def __exit__(self, *exception: object) -> None:
        pass

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __getattr__(self, name: str) -> Any:
        refuse("cupy.cuda.Device", name)


def _drivers_name(attribute: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", attribute.replace("MultiProcessor", "Multiprocessor")).lower()


def get_device_id() -> int:
    return 0


def get_compute_capability() -> str:
    return cpu().arch


__getattr__ = refuser(__name__)
