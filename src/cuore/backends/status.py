"""The one place where a driver status becomes an error. The CPU device reports in the same statuses."""

import logging
from typing import NoReturn

from cuore import errors

_log = logging.getLogger("cuore")

_FAULT = errors.KernelFaultError
_UPDATE = "update the NVIDIA driver, or install the compiler that matches it (pip install 'cuore[cu12]')"

# The status's name without its prefix, the error, and what to do about it.
_STATUSES: dict[int, tuple[str, type[errors.CUDAError], str]] = {
    1: ("INVALID_VALUE", errors.InvalidValueError, "check the sizes, addresses and options given"),
    2: ("OUT_OF_MEMORY", errors.OutOfMemoryError, "close buffers that are no longer needed, or ask for less"),
    3: ("NOT_INITIALIZED", errors.NotInitializedError, "if this process was forked, use the 'spawn' method"),
    4: ("DEINITIALIZED", errors.DeinitializedError, "the driver is shutting down; finish work before exit"),
    34: ("STUB_LIBRARY", errors.NoCudaDeviceError, "take the toolkit's stubs folder off the library path"),
    35: ("INSUFFICIENT_DRIVER", errors.DriverError, _UPDATE),
    46: ("DEVICE_UNAVAILABLE", errors.DriverError, "another process has the GPU to itself; see nvidia-smi"),
    100: ("NO_DEVICE", errors.NoCudaDeviceError, "check nvidia-smi and CUDA_VISIBLE_DEVICES"),
    101: ("INVALID_DEVICE", errors.InvalidDeviceError, "Device.get_all_devices() lists the devices"),
    200: ("INVALID_IMAGE", errors.InvalidValueError, "pass PTX text, a cubin or a fatbin"),
    209: ("NO_BINARY_FOR_GPU", errors.UnsupportedError, "compile the code for this device's arch"),
    218: ("INVALID_PTX", errors.PTXError, "correct the PTX, or compile it for this device's arch"),
    222: ("UNSUPPORTED_PTX_VERSION", errors.DriverError, f"compile to a cubin, or {_UPDATE}"),
    400: ("INVALID_HANDLE", errors.InvalidValueError, "the handle is closed or belongs to another device"),
    700: ("ILLEGAL_ADDRESS", _FAULT, "a kernel used an address that it may not"),
    701: ("LAUNCH_OUT_OF_RESOURCES", errors.InvalidValueError, "use a smaller block or fewer registers"),
    702: ("LAUNCH_TIMEOUT", _FAULT, "a kernel was stopped before it ended"),
    710: ("ASSERT", _FAULT, "an assert failed in a kernel"),
    714: ("HARDWARE_STACK_ERROR", _FAULT, "a kernel overflowed its stack"),
    715: ("ILLEGAL_INSTRUCTION", _FAULT, "a kernel ran an illegal instruction"),
    716: ("MISALIGNED_ADDRESS", _FAULT, "a kernel used a misaligned address"),
    717: ("INVALID_ADDRESS_SPACE", _FAULT, "a kernel used an address of the wrong space"),
    718: ("INVALID_PC", _FAULT, "a kernel jumped to an invalid address"),
    719: ("LAUNCH_FAILED", _FAULT, "a kernel trapped"),
    720: ("COOPERATIVE_LAUNCH_TOO_LARGE", errors.InvalidValueError, "launch fewer blocks"),
    801: ("NOT_SUPPORTED", errors.UnsupportedError, "this device or driver lacks the feature"),
    802: ("SYSTEM_NOT_READY", errors.DriverError, "start the NVIDIA fabric manager"),
    803: ("SYSTEM_DRIVER_MISMATCH", errors.DriverError, "reboot, or reinstall the NVIDIA driver"),
    804: ("COMPAT_NOT_SUPPORTED_ON_DEVICE", errors.DriverError, "remove the cuda-compat package"),
    900: ("STREAM_CAPTURE_UNSUPPORTED", errors.CaptureError, "this cannot be done while a graph is building"),
    901: ("STREAM_CAPTURE_INVALIDATED", errors.CaptureError, "a call that a capture forbids was made in it"),
    906: ("STREAM_CAPTURE_IMPLICIT", errors.CaptureError, "capture a nonblocking stream"),
    912: ("INVALID_CLUSTER_SIZE", errors.InvalidValueError, "use a smaller cluster"),
    999: ("UNKNOWN", errors.UnknownError, "check nvidia-smi and the system log"),
}
_POOL_ALLOCATION = "from a pool"  # How native/allocation.cpp ends that action's name.


def raise_status(
    code: int,
    action: str,
    *,
    recovery: str,
    detail: str = "",
    name: str | None = None,
    family: type[errors.CUDAError] | None = None,
) -> NoReturn:
    """Log and raise the error for the failing status `code`, which came of `action`.

    `recovery` says how to go on after a kernel's fault. `detail` is what else the device said, and `name`
    names a status that is not in the table. `family` is the class for failures of this kind of action.
    """
    known, error, advice = _STATUSES.get(code, (None, errors.DriverError, "see the CUDA driver's manual"))
    name = f"CUDA_ERROR_{known}" if known else name or f"CUDA error {code}"
    _log.debug("%s: %s (%d)", action, name, code)
    if error is _FAULT:
        raise error(f"{detail or advice} ({name}, found while {action}); {recovery}", code=code, name=name)
    if action.endswith(_POOL_ALLOCATION):
        error = errors.PoolExhaustedError if error is errors.OutOfMemoryError else errors.PoolError
    error = family or error
    message = f"{action} failed with {name}; {advice}"
    raise error(f"{message}\n{detail}" if detail else message, code=code, name=name)
