"""The calls of `cupy.cuda.runtime` that ask about the device."""

from typing import Any

from cuore.adapters.cupy._absent import refuser
from cuore.adapters.cupy.cuda.device import Device, cpu
from cuore.compiler import nvrtc
from cuore.errors import CUDAError

CUDARuntimeError = CUDAError
is_hip = False

# The fields of cudaDeviceProp that are not named as the attribute is.
_FIELDS = {
    "MaxRegistersPerBlock": "regsPerBlock",
    "MaxRegistersPerMultiprocessor": "regsPerMultiprocessor",
    "MaxSharedMemoryPerBlock": "sharedMemPerBlock",
    "MaxSharedMemoryPerBlockOptin": "sharedMemPerBlockOptin",
    "MaxSharedMemoryPerMultiprocessor": "sharedMemPerMultiprocessor",
    "MaxBlocksPerMultiprocessor": "maxBlocksPerMultiProcessor",
    "GlobalMemoryBusWidth": "memoryBusWidth",
    "TotalConstantMemory": "totalConstMem",
}


def getDeviceCount() -> int:
    return 1


def getDevice() -> int:
    return 0


def setDevice(device: int) -> None:
    Device(device).use()


def deviceSynchronize() -> None:
    cpu().sync()


def memGetInfo() -> tuple[int, int]:
    return Device().mem_info


def runtimeGetVersion() -> int:
    major, minor = nvrtc.version()
    return major * 1000 + minor * 10


def getDeviceProperties(device: int) -> dict[str, Any]:
    attributes, (major, minor) = Device(device).use().attributes, cpu().compute_capability
    return {
        "name": cpu().name.encode(),
        "major": major,
        "minor": minor,
        "totalGlobalMem": memGetInfo()[1],
        "maxThreadsDim": tuple(attributes.pop(f"MaxBlockDim{axis}") for axis in "XYZ"),
        "maxGridSize": tuple(attributes.pop(f"MaxGridDim{axis}") for axis in "XYZ"),
        **{_FIELDS.get(name, name[0].lower() + name[1:]): value for name, value in attributes.items()},
    }


driverGetVersion = runtimeGetVersion
__getattr__ = refuser(__name__)
