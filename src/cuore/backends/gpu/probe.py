"""What can be learnt of the driver and the runtime library before any device is used."""

import ctypes
import logging

from cuore.backends.status import raise_status
from cuore.errors import CUDARuntimeError, DriverError, NoCudaDeviceError
from cuore.loader import LOADER

_OLDEST_DRIVER = 12040  # The first that tells a kernel's parameter sizes.


def driver_version() -> int:
    """The newest CUDA version that the driver supports, such as 13030 for 13.3, or 0 with no driver."""
    version = ctypes.c_int(0)
    with LOADER.lock:
        if library := LOADER.driver:
            library.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def runtime_version() -> int:
    """The version of the CUDA runtime library, such as 13030 for 13.3. It needs no driver."""
    from cuda.bindings import runtime

    advice = "reinstall it with pip install nvidia-cuda-runtime"
    try:
        code, version = runtime.getLocalRuntimeVersion()
    except RuntimeError as error:
        raise CUDARuntimeError(f"the CUDA runtime library did not load; {advice}") from error
    logging.getLogger("cuore").debug("reading the runtime's version: %s (%d)", code.name, code)
    if code:
        message = f"reading the runtime's version failed with {code.name}; {advice}"
        raise CUDARuntimeError(message, code=int(code), name=code.name)
    return int(version)


def start_driver() -> ctypes.CDLL:
    """Initialise the driver. NoCudaDeviceError means that there is no GPU; any other, that it is unusable."""
    library = LOADER.driver
    if library is None:
        raise NoCudaDeviceError(
            "no NVIDIA driver is installed; install one, or set CUORE_BACKEND=cpu to run on the CPU",
            code=100,
            name="CUDA_ERROR_NO_DEVICE",
        )
    if code := library.cuInit(0):
        raise_status(code, "starting the NVIDIA driver", recovery="start a new process")

    from cuda.bindings import __version__ as bindings_version

    have, need = driver_version(), max(_OLDEST_DRIVER, int(bindings_version.split(".")[0]) * 1000)
    if have < need:
        alternative = ", or pip install 'cuore[cu12]'" if have >= _OLDEST_DRIVER else ""
        raise DriverError(
            f"the NVIDIA driver supports CUDA {_dotted(have)}, and {_dotted(need)} is needed; "
            f"update the driver{alternative}",
            code=35,
            name="CUDA_ERROR_INSUFFICIENT_DRIVER",
        )
    return library


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
