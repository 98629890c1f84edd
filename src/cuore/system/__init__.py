"""The machine's devices, as NVIDIA's management library (NVML) describes them.

The CPU device answers what has a meaning for it, such as its name, UUID and memory, and raises
`NotSupportedError` for the rest.
"""

from importlib.util import find_spec

from cuore.runtime.device import Device as _CudaDevice
from cuore.system import typing as typing
from cuore.system.device import Device, get_p2p_status, get_topology_common_ancestor
from cuore.system.events import register_events
from cuore.system.exceptions import (
    AlreadyInitializedError,
    ArgumentVersionMismatchError,
    CorruptedInforomError,
    DeprecatedError,
    DriverNotLoadedError,
    FreqNotSupportedError,
    FunctionNotFoundError,
    GpuIsLostError,
    GpuNotFoundError,
    InsufficientPowerError,
    InsufficientResourcesError,
    InsufficientSizeError,
    InUseError,
    InvalidArgumentError,
    InvalidStateError,
    IrqIssueError,
    LibraryNotFoundError,
    LibRmVersionMismatchError,
    MemoryError,  # noqa: A004
    NoDataError,
    NoPermissionError,
    NotFoundError,
    NotReadyError,
    NotSupportedError,
    NvmlError,
    NvmlMemoryError,
    NvmlTimeoutError,
    OperatingSystemError,
    ResetRequiredError,
    ResetTypeNotSupportedError,
    TimeoutError,  # noqa: A004
    UninitializedError,
    UnknownError,
    VgpuEccNotSupportedError,
)
from cuore.system.library import active_library
from cuore.system.parts import NvlinkInfo

__all__ = [
    "CUDA_BINDINGS_NVML_IS_COMPATIBLE",
    "AlreadyInitializedError",
    "ArgumentVersionMismatchError",
    "CorruptedInforomError",
    "DeprecatedError",
    "Device",
    "DriverNotLoadedError",
    "FreqNotSupportedError",
    "FunctionNotFoundError",
    "GpuIsLostError",
    "GpuNotFoundError",
    "InUseError",
    "InsufficientPowerError",
    "InsufficientResourcesError",
    "InsufficientSizeError",
    "InvalidArgumentError",
    "InvalidStateError",
    "IrqIssueError",
    "LibRmVersionMismatchError",
    "LibraryNotFoundError",
    "MemoryError",
    "NoDataError",
    "NoPermissionError",
    "NotFoundError",
    "NotReadyError",
    "NotSupportedError",
    "NvlinkInfo",
    "NvmlError",
    "NvmlMemoryError",
    "NvmlTimeoutError",
    "OperatingSystemError",
    "ResetRequiredError",
    "ResetTypeNotSupportedError",
    "TimeoutError",
    "UninitializedError",
    "UnknownError",
    "VgpuEccNotSupportedError",
    "get_driver_branch",
    "get_kernel_mode_driver_version",
    "get_num_devices",
    "get_nvml_version",
    "get_p2p_status",
    "get_process_name",
    "get_topology_common_ancestor",
    "get_user_mode_driver_version",
    "register_events",
]

CUDA_BINDINGS_NVML_IS_COMPATIBLE = find_spec("cuda.bindings.nvml") is not None
"""Whether the installed cuda.bindings has NVML, which all queries of a GPU need."""


def get_num_devices() -> int:
    """The number of devices that `cuore.Device(ordinal)` reaches."""
    return len(_CudaDevice.get_all_devices())


def get_user_mode_driver_version() -> tuple[int, int]:
    """The newest CUDA version whose code the devices run, such as (13, 0).

    The CPU device is its own driver, and gives the version of the CUDA runtime that is installed. For
    NVIDIA's driver whatever the backend, see `cuore.driver_version()`.
    """
    version = _CudaDevice(0)._state.backend.cuda_version()
    return version // 1000, version % 1000 // 10


def get_kernel_mode_driver_version() -> tuple[int, ...]:
    """The version of NVIDIA's kernel module, such as (580, 65, 6)."""
    return tuple(map(int, active_library().call("system_get_driver_version").split(".")))


def get_nvml_version() -> tuple[int, ...]:
    """The version of NVML."""
    return tuple(map(int, active_library().call("system_get_nvml_version").split(".")))


def get_driver_branch() -> str:
    """The branch that the driver was released from."""
    return str(active_library().call("system_get_driver_branch"))


def get_process_name(pid: int) -> str:
    """The program that a process runs."""
    return str(active_library().call("system_get_process_name", pid))
