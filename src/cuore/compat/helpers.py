"""The helpers that programs borrow from cuda.core's private modules."""

import os
from enum import IntEnum
from importlib import import_module
from typing import Any

from cuore.errors import CUDARuntimeError, InvalidValueError, NVRTCError
from cuore.runtime.memory.resources import PoolAttributes
from cuore.runtime.stream import LEGACY_DEFAULT_STREAM, PER_THREAD_DEFAULT_STREAM, Stream
from cuore.status import raise_status

_MemPoolAttributes = PoolAttributes


class DLDeviceType(IntEnum):
    kDLCPU = 1  # noqa: N815
    kDLCUDA = 2  # noqa: N815
    kDLCUDAHost = 3  # noqa: N815
    kDLCUDAManaged = 13  # noqa: N815


def handle_return(result: tuple[Any, ...], handle: object = None) -> Any:
    """Raise the status that a call of `cuda.bindings` returned, or give its other results.

    `handle` is the NVRTC program, if there is one, whose log belongs in the error.
    """
    status, *values = result
    if int(status):
        kind = type(status).__name__
        if kind == "CUresult":
            raise_status(int(status), "a driver call", recovery="start a new process")
        if kind == "nvrtcResult":
            log = "" if handle is None else f":\n{_program_log(handle)}"
            raise NVRTCError(f"{status.name}{log}", code=int(status), name=status.name)
        raise CUDARuntimeError(
            f"a runtime call failed with {status.name}", code=int(status), name=status.name
        )
    return None if not values else values[0] if len(values) == 1 else tuple(values)


def _program_log(program: object) -> str:
    from cuda.bindings import nvrtc

    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1] or 1)
    nvrtc.nvrtcGetProgramLog(program, log)
    return log.rstrip(b"\0").decode(errors="replace")


def cast_to_3_tuple(label: str, cfg: object) -> tuple[int, int, int]:
    """Pad the launch dimension `cfg`, which errors call `label`."""
    sizes = cfg if isinstance(cfg, tuple) else (cfg,)
    if not 1 <= len(sizes) <= 3 or not all(isinstance(size, int) and size >= 1 for size in sizes):
        raise InvalidValueError(
            f"{label} must be an int or a tuple of up to three, each at least 1; got {cfg!r}"
        )
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


def default_stream() -> Stream:
    per_thread = os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "") not in ("", "0")
    return PER_THREAD_DEFAULT_STREAM if per_thread else LEGACY_DEFAULT_STREAM


def binding_version() -> tuple[int, ...]:
    from cuda.bindings import __version__

    return tuple(int(part) if part.isdecimal() else 0 for part in [*__version__.split("."), "0"][:3])


def get_binding_version() -> tuple[int, ...]:
    return binding_version()[:2]


def driver_version() -> tuple[int, ...]:
    return *import_module("cuore.system").get_user_mode_driver_version(), 0


def __getattr__(name: str) -> Any:
    if name in ("driver", "nvrtc", "runtime"):
        return import_module(f"cuda.bindings.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
