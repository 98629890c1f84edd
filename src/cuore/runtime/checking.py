"""`check`."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuore.backends.cpu.checking.switch import Settings, take_error, turn_off, turn_on
from cuore.errors import CUDAError, InvalidValueError, KernelCheckError
from cuore.runtime.device import Device
from cuore.runtime.session import session


@contextmanager
def check(*, same_value_races: bool = False, patience: float = 3.0) -> Iterator[Device]:
    """Look for races and memory errors in the kernels launched within, on the CPU device, which it gives.

    That device is current meanwhile. Findings are raised as `KernelCheckError` by the next synchronisation,
    and leaving is one. `same_value_races` also reports racing writes of equal values. `patience` is the
    seconds for which all threads may spin, with memory unchanged, before that counts as a deadlock.
    """
    if not patience > 0:
        raise InvalidValueError(f"patience must be a positive number of seconds, not {patience!r}")
    settings, previous = Settings(bool(same_value_races), float(patience)), Device()
    device = previous if previous.backend == "cpu" else Device("cpu")
    device.set_current()
    try:
        _await_cpu_devices()
        turn_on(settings)
        try:
            yield device
        except BaseException as error:
            # What is pending belongs to this block, and must not surface in whatever comes next.
            for problem in _finish(wait=isinstance(error, Exception)):
                error.add_note(f"Also, {problem}")
            raise
        else:
            _await_cpu_devices()
            if leftover := take_error():
                raise leftover
        finally:
            turn_off(settings)
    finally:
        Device(f"{previous.backend}:{previous.device_id}").set_current()


def _await_cpu_devices() -> None:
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
