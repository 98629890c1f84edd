"""Turns a tool on for a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuore.backends.tool import Tool, activate, deactivate, take_error
from cuore.errors import CUDAError, KernelCheckError
from cuore.runtime.device import Device
from cuore.runtime.session import session


@contextmanager
def watching(tool: Tool) -> Iterator[Device]:
    """Has `tool` see just the work of a `with` block, with a CPU device current. Leaving waits for it."""
    previous = Device()
    device = previous if previous._state.backend.runs_tools else Device("cpu")
    device.set_current()
    try:
        await_cpu_devices()
        activate(tool)
        try:
            yield device
        except BaseException as error:
            # What is pending belongs to this block, and must not surface in whatever comes next.
            for problem in _finish(wait=isinstance(error, Exception)):
                error.add_note(f"Also, {problem}")
            raise
        else:
            await_cpu_devices()
            if leftover := take_error():
                raise leftover
        finally:
            deactivate(tool)
    finally:
        Device(f"{previous.backend}:{previous.device_id}").set_current()


def await_cpu_devices() -> None:
    for state in session().devices("cpu"):
        if state.open_context:
            state.device.sync()


def _finish(*, wait: bool) -> Iterator[CUDAError]:
    for state in session().devices("cpu"):
        if wait and state.open_context:
            try:
                state.device.sync()
            except KernelCheckError as error:
                yield error
            except CUDAError:  # A fault is sticky, and so not lost.
                continue
    if leftover := take_error():
        yield leftover
