"""Markers for NVIDIA's profilers, a host clock, and a timeline and counters that need no profiler."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from cuore import _native
from cuore.runtime.device import Device
from cuore.tools.profile.counter import counters
from cuore.tools.profile.figures import AccessPattern, LaunchProfile, LineProfile, Occupancy
from cuore.tools.profile.report import CounterReport

__all__ = [
    "AccessPattern",
    "CounterReport",
    "LaunchProfile",
    "LineProfile",
    "Occupancy",
    "ProfilerGuard",
    "counters",
    "elapsed_ms",
    "now_ns",
    "range",
    "start",
    "stop",
    "trace",
]


class _Span(NamedTuple):
    """One bar of a trace. Perfetto shows `process` as a group of rows and `thread` as a row."""

    kind: str
    name: str
    process: str
    thread: str
    start_ns: int
    duration_ns: int
    details: dict[str, Any]


_Guard = TypeVar("_Guard")

_DEFAULT_STREAMS = {1: "default stream", 2: "per-thread stream"}

_guard_lock = threading.Lock()
_open_guards: set["ProfilerGuard"] = set()
_traced_ranges: list[list[_Span]] = []  # One list while a trace runs.


def start() -> None:
    """Start a profiler's capture range, as `nsys profile --capture-range=cudaProfilerApi` awaits.

    It does nothing on the CPU device, or with no profiler attached.
    """
    _set_profiling(True)


def stop() -> None:
    """End the capture range that `start` began."""
    _set_profiling(False)


def _set_profiling(is_on: bool) -> None:
    state = Device()._state
    state.backend.set_profiling(state.context._native, is_on)


class _OnClassToo:
    """A method that, called on the class, acts on a new instance."""

    def __init__(self, method: Callable[[Any], Any]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    def __get__(self, guard: _Guard | None, owner: type[_Guard]) -> Callable[[], _Guard]:
        return lambda guard=guard: self._method(owner() if guard is None else guard)  # type: ignore[misc]


class ProfilerGuard:
    """A capture range, as a `with` block or from `begin()` to `end()`.

    Guards nest and overlap: capture lasts while any is active. Repeating `begin` or `end` changes nothing.
    """

    @property
    def is_active(self) -> bool:
        """Whether it is between `begin` and `end`."""
        return self in _open_guards

    @_OnClassToo
    def begin(self) -> Self:
        """Start the capture, unless another guard already has. On the class, it gives a new guard."""
        with _guard_lock:
            if not _open_guards:
                start()
            _open_guards.add(self)
        return self

    def end(self) -> None:
        """Stop the capture, unless another guard is still active."""
        with _guard_lock:
            if self in _open_guards:
                _open_guards.remove(self)
                if not _open_guards:
                    stop()

    def __enter__(self) -> Self:
        return self.begin()

    def __exit__(self, *exception: object) -> None:
        self.end()


def now_ns() -> int:
    """The host's monotonic clock. Launches return before they finish, so synchronise before reading it."""
    return time.monotonic_ns()


def elapsed_ms(start_ns: int, end_ns: int) -> float:
    """The milliseconds between two readings of `now_ns`."""
    return (end_ns - start_ns) / 1e6


@contextmanager
def range(name: str) -> Iterator[None]:  # noqa: A001
    """Name a stretch of host time, in Nsight's timeline and in a `trace`. It decorates functions too."""
    if not isinstance(name, str):
        raise TypeError(f'a range needs a name, as in range("step"); got {type(name).__name__}')
    if nvtx := _nvtx():
        nvtx.push_range(name)
    began = now_ns()
    try:
        yield
    finally:
        for spans in _traced_ranges:
            thread = threading.current_thread()
            row = f"{thread.name} ({thread.native_id})"
            spans.append(_Span("range", name, "Python", row, began, now_ns() - began, {}))
        if nvtx:
            nvtx.pop_range()


@cache
def _nvtx() -> Any:
    try:
        import nvtx
    except ImportError:
        return None
    return nvtx


@contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the block's launches and copies, a row for each stream, as a file that Perfetto opens.

    Times are the device's own. Leaving the block waits for the work in it, and writes the file even if the
    block raised. One trace runs at a time.
    """
    _native.start_trace()
    try:
        file = Path(path).open("w", encoding="utf-8")  # noqa: SIM115  A bad path must fail before the work.
    except BaseException:
        _native.stop_trace()
        raise
    spans: list[_Span] = []
    _traced_ranges.append(spans)
    try:
        yield
    finally:
        _traced_ranges.clear()
        with file:
            try:
                spans += _device_spans()
            finally:
                json.dump({"displayTimeUnit": "ns", "traceEvents": list(_trace_events(spans))}, file)


def _device_spans() -> Iterator[_Span]:
    next_start: dict[tuple[object, int], int] = {}
    latest_first = sorted(_native.stop_trace(), key=lambda work: -work[3])
    for (kind, name, details), context, stream, began, measured in latest_first:
        # Rounding must not make a bar overlap the next one in its row, which Perfetto would then drop.
        duration = max(0, min(measured, next_start.get((context, stream), began + measured + 1) - began - 1))
        next_start[context, stream] = began
        device, row = context.device, _DEFAULT_STREAMS.get(stream, f"stream {stream:#x}")
        yield _Span(kind, name, f"{device.backend}:{device.device_id}", row, began, duration, details)


def _trace_events(spans: Sequence[_Span]) -> Iterator[dict[str, Any]]:
    """Spell `spans` in the Trace Event Format, whose times are microseconds."""
    processes: dict[str, int] = {}
    rows: dict[tuple[str, str], dict[str, int]] = {}
    origin = min((span.start_ns for span in spans), default=0)
    for span in sorted(spans, key=lambda span: (span.start_ns, -span.duration_ns)):
        if span.process not in processes:
            pid = processes[span.process] = len(processes) + 1
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": span.process}}
        key = span.process, span.thread
        if key not in rows:
            rows[key] = {"pid": processes[span.process], "tid": len(rows) + 1}
            yield {"ph": "M", "name": "thread_name", **rows[key], "args": {"name": span.thread}}
        times = {"ts": (span.start_ns - origin) / 1e3, "dur": span.duration_ns / 1e3}
        yield {"ph": "X", "cat": span.kind, "name": span.name, **rows[key], **times, "args": span.details}
