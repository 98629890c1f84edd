"""The driver's checkpoints. No context is entered, since a locked process could not do that.

https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__CHECKPOINT.html
"""

import ctypes
from typing import Any

from cuda.bindings import driver

from cuore.backends.gpu.calls import check
from cuore.status import Status

_FIRST_VERSION = 12080


class _Restore(ctypes.Structure):
    """A CUcheckpointRestoreArgs, which CUDA 12's bindings lack the fields of. A pair is two UUIDs."""

    _fields_ = (("pairs", ctypes.c_char_p), ("count", ctypes.c_uint), ("reserved", ctypes.c_char * 52))


def take_step(library: ctypes.CDLL, name: str, pid: int, argument: Any) -> int:
    if check(driver.cuDriverGetVersion(), "reading the driver's version") < _FIRST_VERSION:
        raise Status.NOT_SUPPORTED.error("checkpoints need a driver of CUDA 12.8 or later")
    words = (ctypes.c_uint * 16)(
        argument if name == "Lock" else 0
    )  # The result, or arguments that are mostly 0.
    restore = (
        _Restore(b"".join(map(b"".join, argument)), len(argument)) if name == "Restore" and argument else None
    )
    status = library[f"cuCheckpointProcess{name}"](pid, ctypes.byref(restore or words))
    check((status,), f"cuCheckpointProcess{name} for process {pid}")
    return int(words[0])
