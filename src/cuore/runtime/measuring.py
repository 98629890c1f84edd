"""`benchmark`, which times a function's work on the device."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import index
from typing import Any

from cuore import host
from cuore.errors import InvalidValueError
from cuore.runtime.context import Context
from cuore.runtime.graphs.function_capture import require_callable
from cuore.runtime.graphs.host_functions import host_launch
from cuore.runtime.stream import Stream, as_stream, context_of
from cuore.typing import IsStreamType

_TIMED = {"timing_enabled": True}
_SAMPLE_MS = 1.0  # An event's time is good to about a microsecond.
_BUDGET_MS = 200.0
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 100
_MOST_QUEUED = 200  # A stream that holds much more makes the host wait.


@dataclass(frozen=True, repr=False)
class Timing:
    """The device time of one call, in milliseconds."""

    samples: tuple[float, ...]
    calls_per_sample: int
    device: str

    @property
    def median(self) -> float:
        """The middle sample."""
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The width of the samples' middle half."""
        if len(self.samples) < 2:
            return 0.0
        lower, _, upper = statistics.quantiles(self.samples, n=4, method="inclusive")
        return upper - lower

    @property
    def min(self) -> float:
        """The fastest sample."""
        return min(self.samples)

    @property
    def max(self) -> float:
        """The slowest sample."""
        return max(self.samples)

    def __repr__(self) -> str:
        unit, scale = ("us", 1e3) if self.median < 1 else ("ms", 1) if self.median < 1e3 else ("s", 1e-3)
        return (
            f"<Timing median {self.median * scale:.4g} {unit}, spread {self.spread * scale:.2g} {unit}; "
            f"{len(self.samples)} samples of {self.calls_per_sample} on {self.device}>"
        )


def benchmark(
    fn: Callable[..., object],
    *args: Any,
    stream: IsStreamType | None = None,
    warmup: int = 3,
    repeats: int | None = None,
) -> Timing:
    """Time on the device the work that `fn(*args)` enqueues. The function is called many times.

    The streams that cuore's launches and copies use are found during the `warmup` calls; name in `stream` one
    that only another library uses. `repeats` is the number of samples, by default what takes about 0.2 s.
    """
    require_callable(fn, "benchmark")
    if index(warmup) < 1 or (repeats is not None and index(repeats) < 1):
        raise InvalidValueError("warmup and repeats must each be at least 1")
    call, context = partial(fn, *args), context_of(stream)
    context.device.sync()
    for _ in range(warmup - 1):
        call()
    before = context._native.work_counts()
    call()
    work = {handle: count - before.get(handle, 0) for handle, count in context._native.work_counts().items()}
    streams = _streams_used(context, work, stream)
    context.device.sync()

    device_ms, host_ms = _sample(call, streams, 1, 0.0)
    most_calls = _MOST_QUEUED // max(sum(work.values()), 1)
    calls = max(1, min(int(_SAMPLE_MS / max(device_ms, 1e-3)), most_calls))
    # The streams are held up while the host fills them, so that the device never waits for Python. That is
    # no use where the device is the slower by far, or where the function itself waits for it.
    head_start_ms = 2 * host_ms * calls if device_ms / 20 < host_ms < _SAMPLE_MS else 0.0
    if repeats is None:
        affordable = int(_BUDGET_MS / max(head_start_ms + calls * device_ms, 1e-3))
        repeats = min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES)
    samples = tuple(_sample(call, streams, calls, head_start_ms)[0] for _ in range(repeats))
    return Timing(samples, calls, context.device.name)


def time_once(call: Callable[[], object], stream: Stream) -> float:
    """The device's milliseconds for one call that enqueues a little work on `stream`."""
    return _sample(call, [stream], 1, _SAMPLE_MS / 5)[0]


def _streams_used(context: Context, work: dict[int, int], named: IsStreamType | None) -> list[Stream]:
    handles = [handle for handle, count in work.items() if count]
    streams = [Stream._borrow(handle, context=context) for handle in handles]
    if named is not None and (given := as_stream(named, context)) not in streams:
        streams.append(given)
    return streams or [context.device.default_stream]


def _sample(
    call: Callable[[], object], streams: Sequence[Stream], calls: int, head_start_ms: float
) -> tuple[float, float]:
    """The device's and the host's milliseconds for each call."""
    first, *others = streams
    start, end = first._create_event(_TIMED), first._create_event(_TIMED)
    if head_start_ms:
        host_launch(first, _sleep_function(), user_data=math.ceil(head_start_ms * host.SLEEP_UNITS_PER_MS))
    first.record(start)
    for other in others:
        other.wait(start)
    began = time.perf_counter()
    for _ in range(calls):
        call()
    host_ms = (time.perf_counter() - began) * 1e3
    for other in others:
        first.wait(other)
    first.record(end)
    first.sync()
    return (end - start) / calls, host_ms / calls


_sleep_function = cache(host.sleep_function)
