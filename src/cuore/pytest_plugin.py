"""The pytest plugin, which installing cuore enables: `cuore_device` runs a test on each backend present.

Every pytest run in the environment loads it, whatever its version. So it keeps to hooks that pytest 6.2 and
pluggy 0.13 have, and imports nothing more of cuore until a test asks.
"""

from __future__ import annotations  # pytest 6 does not export the types.

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cuore.runtime.device import Device

_BACKENDS = ("gpu", "cpu")
_NO_BACKEND = "needs a backend of cuore that is absent or not chosen"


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
        config.pluginmanager.register(_CheckedRun(config, environment))
    config.addinivalue_line(
        "markers", "cuore_backend(*names): run this cuore_device test only on 'gpu' or only on 'cpu'"
    )


class _CheckedRun:
    """Fails a run in which no kernel was checked, or a process that a test started has findings."""

    def __init__(self, config: pytest.Config, environment: pytest.MonkeyPatch) -> None:
        import os
        from contextlib import ExitStack

        from cuore.tools import check_log, event_log

        self._log, self._summary = "", ""
        # Under `cuore check` and in a worker of pytest-xdist, the process that made the log reads it.
        if not os.environ.get(check_log.LOG_VARIABLE):
            stack = ExitStack()
            config.add_cleanup(stack.close)
            self._log = stack.enter_context(event_log.temporary())
            environment.setenv(check_log.LOG_VARIABLE, self._log)
        if self._log or hasattr(config, "workerinput"):
            check_log.append("reports_itself")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from cuore.tools import check_log

        if self._log and not session.config.getoption("collectonly"):
            outcome = check_log.read(self._log)
            self._summary = str(outcome)
            if session.testsfailed:
                self._summary = self._summary.replace(
                    "no findings", "no findings beyond those of failed tests,"
                )
            if not outcome.passes and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.write_line(self._summary)


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.config.getoption("cuore_check"):
        # A hook wrapper cannot fail a test in one way that both old and new pluggy accept.
        item.runtest = _checked()(item.runtest)  # type: ignore[method-assign]


@contextmanager
def _checked() -> Iterator[None]:
    """Findings that the test did not wait for are its own too."""
    from cuore.errors import KernelFaultError
    from cuore.tools.checker import Checker
    from cuore.tools.scope import watching

    with ExitStack() as stack:
        stack.enter_context(watching(Checker()))
        yield
        with suppress(KernelFaultError):  # The test may have expected it, and it is sticky anyway.
            stack.close()


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "cuore_device" not in metafunc.fixturenames or not _is_left_to_plugin(metafunc):
        return
    try:
        backends = _backends(metafunc.definition)
    except Exception:  # noqa: BLE001  It would stop the whole run here. The fixture raises it for its own tests.
        return
    skip = pytest.mark.skip(reason=_NO_BACKEND)
    absent = pytest.param(_wanted_backends(metafunc.definition)[0], marks=skip)
    metafunc.parametrize("cuore_device", backends or [absent], indirect=True)


def _is_left_to_plugin(metafunc: pytest.Metafunc) -> bool:
    """False if the suite has chosen the devices itself, or has an unrelated fixture of the same name."""
    overrides = [
        each for each in metafunc._arg2fixturedefs.get("cuore_device", ()) if each.func.__module__ != __name__
    ]
    return (
        "cuore_device" in metafunc._arg2fixturedefs
        and all("cuore_device" in each.argnames for each in overrides)
        and not any("cuore_device" in call.params for call in metafunc._calls)
    )


@pytest.fixture
def cuore_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """The first device of each backend present, made current for the test.

    A test that pytest cannot parametrize, such as unittest's, runs once, on the first backend. Work left
    pending is awaited, so a kernel's fault is reported against the test that launched it. The device is then
    reset, so that a fault on the CPU fails no other test.
    """
    from cuore.runtime.device import Device

    names = [request.param] if hasattr(request, "param") else _backends(request.node)
    if not names:
        pytest.skip(_NO_BACKEND)
    previous, device = Device(), Device(names[0])
    device.set_current()
    yield device
    # Both are found again by name, since the test may have called deinit().
    previous, device = (Device(f"{each.backend}:{each.device_id}") for each in (previous, device))
    with ExitStack() as cleanup:
        cleanup.callback(previous.set_current)
        cleanup.callback(device.reset)
        device.sync()


def _backends(test: pytest.Item) -> list[str]:
    """The backends to run `test` on: those chosen, or else those present, less what its marker leaves out."""
    from cuore.runtime.lifecycle import backend

    wanted = _wanted_backends(test)
    chosen = test.config.getoption("cuore_backend") or (backend(), "cpu")
    return [name for name in dict.fromkeys(chosen) if name in wanted]


def _wanted_backends(test: pytest.Item) -> tuple[str, ...]:
    marker = test.get_closest_marker("cuore_backend")
    wanted = _BACKENDS if marker is None else marker.args
    if not wanted or any(name not in _BACKENDS for name in wanted):
        raise ValueError(f"cuore_backend takes 'gpu' or 'cpu', not {wanted!r}")
    return wanted
