"""`cupyx.profiler.benchmark`, which times the CPU device."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuore.adapters.cupy._absent import refuser
from cuore.adapters.cupy.cuda.device import cpu


@dataclass(repr=False, eq=False)
class _Times:
    """In seconds: until each call returned, and for each device until its work had ended."""

    name: str
    cpu_times: NDArray[Any]
    gpu_times: NDArray[Any]

    def to_str(self, show_gpu: bool = False) -> str:
        rows = {"CPU": self.cpu_times * 1e6} | ({"GPU-0": self.gpu_times * 1e6} if show_gpu else {})
        return f"{self.name:<20}:" + "".join(
            f"    {label}: {t.mean():9.3f} us   +/- {t.std():6.3f} "
            f"(min: {t.min():9.3f} / max: {t.max():9.3f}) us"
            for label, t in rows.items()
        )

    def __repr__(self) -> str:
        return self.to_str(show_gpu=True)


def benchmark(
    func: Callable[..., object],
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    n_repeat: int = 10000,
    *,
    name: str | None = None,
    n_warmup: int = 10,
    max_duration: float = math.inf,
    devices: object = None,
) -> _Times:
    for _ in range(n_warmup):
        func(*args, **kwargs or {})
    cpu().sync()
    rows, deadline = [], time.perf_counter() + max_duration
    for _ in range(n_repeat):
        start = time.perf_counter()
        func(*args, **kwargs or {})
        returned = time.perf_counter()
        cpu().sync()
        rows.append((returned - start, time.perf_counter() - start))
        if time.perf_counter() > deadline:
            break
    times = np.reshape(rows, (-1, 2)).T
    return _Times(name or func.__name__, times[0], times[1:])


__getattr__ = refuser(__name__)
