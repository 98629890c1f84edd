"""Suspending the GPU work of a process, and moving its GPU state to host memory and back.

The steps are `lock`, `checkpoint`, `restore` and `unlock`. In between, a tool such as CRIU can save the
process like any other. The CPU device refuses them: its state is already the process's own memory.
"""

from collections.abc import Mapping
from typing import Any, cast, get_args
from uuid import UUID

from cuore.errors import InvalidValueError
from cuore.runtime.session import session
from cuore.typing import ProcessStateType

__all__ = ["Process"]


class Process:
    """A process that uses CUDA, which may be this one. It needs a driver of CUDA 12.8 or later."""

    __slots__ = ("_pid",)

    def __init__(self, pid: int) -> None:
        self._pid = _integer("pid", pid, least=1)

    @property
    def pid(self) -> int:
        """Its ID."""
        return self._pid

    @property
    def state(self) -> ProcessStateType:
        """How far the steps have come: "running", "locked", "checkpointed" or "failed"."""
        return cast(ProcessStateType, get_args(ProcessStateType)[self._step("GetState")])

    @property
    def restore_thread_id(self) -> int:
        """The thread of the process that the driver restores it on."""
        return self._step("GetRestoreThreadId")

    def lock(self, timeout_ms: int = 0) -> None:
        """Block its further CUDA calls, and wait for its work. A timeout of 0 is none."""
        self._step("Lock", _integer("timeout_ms", timeout_ms, least=0))

    def checkpoint(self) -> None:
        """Move a locked process's GPU memory to the host, and release its GPUs."""
        self._step("Checkpoint")

    def restore(self, gpu_mapping: Mapping[Any, Any] | None = None) -> None:
        """Undo `checkpoint`. `gpu_mapping` gives, by UUID, a new GPU for every one that the process sees."""
        if gpu_mapping is not None and not isinstance(gpu_mapping, Mapping):
            raise TypeError(f"gpu_mapping must be a mapping of UUIDs, not {type(gpu_mapping).__name__}")
        self._step("Restore", [(_uuid(old), _uuid(new)) for old, new in (gpu_mapping or {}).items()])

    def unlock(self) -> None:
        """Undo `lock`."""
        self._step("Unlock")

    def _step(self, name: str, argument: object = None) -> int:
        present = session()
        return present.devices(present.default_backend)[0].backend.checkpoint(name, self._pid, argument)


def _integer(name: str, value: int, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not least <= value < 2**31:
        raise InvalidValueError(f"{name} must be from {least} to 2**31 - 1, not {value}")
    return value


def _uuid(value: Any) -> bytes:
    """Of a string, a `uuid.UUID` or a CUuuid."""
    if not isinstance(value, str) and not hasattr(value, "bytes"):
        raise TypeError(f"a GPU is named by its UUID, not by {type(value).__name__}")
    try:
        return (UUID(value) if isinstance(value, str) else UUID(bytes=bytes(value.bytes))).bytes
    except ValueError:
        raise InvalidValueError(f"a GPU's UUID has 32 hex digits, unlike {value!r}") from None
