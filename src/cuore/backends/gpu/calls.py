"""Checked calls of the driver, off the hot path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from cuda.bindings import driver

from cuore import _native, status
from cuore.errors import CUDAError

_RECOVERY = "the driver now refuses all work in this process, so start a new one"
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED

raised_statuses: set[int] = set()


def raise_status(
    code: int, action: str, detail: str = "", family: type[CUDAError] | str | None = None
) -> NoReturn:
    raised_statuses.add(code)
    try:
        name = driver.CUresult(code).name
    except ValueError:  # The driver is newer than the bindings.
        name = None
    status.raise_status(code, action, detail=detail, name=name, family=family, recovery=_RECOVERY)


def check(result: tuple[Any, ...], action: str, family: type[CUDAError] | None = None) -> Any:
    """The value that a call of the bindings gave after its status: None, the one value, or a tuple."""
    code, *values = result
    if code:
        raise_status(int(code), action, family=family)
    return values[0] if len(values) == 1 else tuple(values) or None


@contextmanager
def beside_captures() -> Iterator[None]:
    """Keep calls that wait, load or free from invalidating a capture in "global" mode, as PyTorch's are."""
    status, mode = driver.cuThreadExchangeStreamCaptureMode(_RELAXED)
    try:
        yield
    finally:
        if not status:
            driver.cuThreadExchangeStreamCaptureMode(mode)


@contextmanager
def entered(context: _native.Context) -> Iterator[None]:
    """Make `context` the driver's current one for a while, `beside_captures`."""
    context.require_open()
    check(driver.cuCtxPushCurrent(context.handle), "entering a context")
    try:
        with beside_captures():
            yield
    finally:
        driver.cuCtxPopCurrent()
