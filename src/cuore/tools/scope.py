"""Turns a tool on for a `with` block."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cuore.backends.tool import Tool, activate, deactivate, report_at_exit, take_error
from cuore.errors import CUDAError, KernelCheckError
from cuore.runtime.device import Device
from cuore.runtime.session import session

# For each block that is open, the findings that it is to raise as it ends.
_held: list[list[KernelCheckError]] = []


def hold(error: KernelCheckError) -> bool:
    """Keep findings that a call from C could not raise. False if no block is open to raise them."""
    if not _held or not threading.main_thread().is_alive():
        return False
    _held[-1].append(error)
    return True


@atexit.register
def _report_held() -> None:
    """A block may never be left."""
    while _held:
        for error in _held.pop():
            report_at_exit(error)


@contextmanager
def watching(tool: Tool) -> Iterator[Device]:
    """Has `tool` see just the work of a `with` block, with a CPU device current. Leaving waits for it."""
    previous = Device()
    device = previous if previous._state.backend.runs_tools else Device("cpu")
    device.set_current()
    try:
        await_cpu_devices()
        activate(tool)
        held: list[KernelCheckError] = []
        _held.append(held)
        try:
            yield device
        except BaseException as error:
            # What is pending belongs to this block, and must not surface in whatever comes next.
            for problem in (*held, *_finish(wait=isinstance(error, Exception))):
                error.add_note(f"Also, {problem}")
            raise
        else:
            try:
                await_cpu_devices()
                if leftover := take_error():
                    raise leftover
            except CUDAError as error:
                if not held:
                    raise
                if isinstance(error, KernelCheckError):  # A fault is sticky, and so not lost.
                    held.append(error)
            if held:
                findings = tuple(finding for each in held for finding in each.findings)
                raise KernelCheckError("\n\n".join(map(str, held)), findings)
        finally:
            _held[:] = [each for each in _held if each is not held]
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
