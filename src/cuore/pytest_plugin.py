"""The pytest plugin, which installing cuore enables: `cuore_device` runs a test on each backend present.

It is loaded by every pytest run in the environment, so nothing here starts a device until a test asks.
"""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cuore.runtime.device import Device

_BACKENDS = ("gpu", "cpu")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cuore")
    group.addoption(
        "--cuore-backend",
        action="append",
        choices=_BACKENDS,
        help="run cuore_device tests on this backend only, and fail if it is missing; may be repeated",
    )
    group.addoption(
        "--cuore-check",
        action="store_true",
        help="run kernels on the CPU device, and fail each test in which they have races or memory errors",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("cuore_check"):
        environment = pytest.MonkeyPatch()
        environment.setenv("CUORE_CHECK", "1")
        config.add_cleanup(environment.undo)
    config.addinivalue_line(
        "markers", "cuore_backend(*names): run this cuore_device test only on 'gpu' or only on 'cpu'"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Findings that the test did not wait for are its own too."""
    if not item.config.getoption("cuore_check"):
        return (yield)
    from cuore.errors import KernelFaultError
    from cuore.runtime.checking import check

    with ExitStack() as checking:
        checking.enter_context(check())
        outcome = yield
        with suppress(KernelFaultError):  # The test may have expected it, and it is sticky anyway.
            checking.close()
    return outcome


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "cuore_device" not in metafunc.fixturenames:
        return
    if any(
        "cuore_device" in mark.args[0]
        for mark in metafunc.definition.iter_markers("parametrize")
        if mark.args
    ):
        return  # The test names its own devices.
    backends = list(dict.fromkeys(metafunc.config.getoption("cuore_backend") or _present_backends()))
    marker = metafunc.definition.get_closest_marker("cuore_backend")
    wanted = _BACKENDS if marker is None else marker.args
    if not wanted or any(name not in _BACKENDS for name in wanted):
        pytest.fail(f"cuore_backend takes 'gpu' or 'cpu', not {wanted!r}", pytrace=False)
    skip = pytest.mark.skip(reason=f"needs cuore's {wanted[0]} backend")
    chosen = [name for name in backends if name in wanted] or [pytest.param(wanted[0], marks=skip)]
    metafunc.parametrize("cuore_device", chosen, indirect=True)


@pytest.fixture
def cuore_device(request: pytest.FixtureRequest) -> Iterator["Device"]:
    """The first device of each backend present, made current for the test.

    Work left pending is awaited, so a kernel's fault is reported against the test that launched it. The CPU
    device is then reset, so that the fault fails no other test.
    """
    from cuore.runtime.device import Device

    previous, device = Device(), Device(request.param)
    device.set_current()
    yield device
    device = Device(request.param)  # The test may have called deinit().
    try:
        device.sync()
    finally:
        if device.backend == "cpu":
            device.reset()
        Device(f"{previous.backend}:{previous.device_id}").set_current()


def _present_backends() -> tuple[str, ...]:
    from cuore.runtime.lifecycle import backend

    return _BACKENDS if backend() == "gpu" else ("cpu",)
