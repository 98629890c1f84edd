"""CuPy's streams and events, over cuore's."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import cuore
from cuore.adapters.cupy._absent import refuse, refuser
from cuore.adapters.cupy.cuda.device import cpu
from cuore.runtime.stream import as_stream


class _Current(threading.local):
    def __init__(self) -> None:
        self.stream: Stream = Stream.null
        self.entered: list[Stream] = []


class Event:
    def __init__(self, block: bool = False, disable_timing: bool = False, interprocess: bool = False) -> None:
        options = {"blocking_sync": block, "timing_enabled": not disable_timing, "ipc_enabled": interprocess}
        self._event = cpu().create_event(options)

    @property
    def ptr(self) -> int:
        return self._event.handle

    @property
    def done(self) -> bool:
        return self._event.is_done

    def record(self, stream: "Stream | None" = None) -> None:
        (stream or get_current_stream()).record(self)

    def synchronize(self) -> None:
        self._event.sync()


class Stream:
    null: ClassVar["Stream"]
    ptds: ClassVar["Stream"]
    device_id = 0

    def __init__(
        self, null: bool = False, non_blocking: bool = False, ptds: bool = False, priority: int | None = None
    ) -> None:
        self._owned = None
        if not null and not ptds:
            self._owned = cpu().create_stream(options={"nonblocking": non_blocking, "priority": priority})
        self.ptr = self._owned.handle if self._owned else 2 * ptds

    @classmethod
    def from_external(cls, obj: Any) -> "Stream":
        self = Stream(null=True)
        self._owned = as_stream(obj, cpu().context)
        self.ptr = self._owned.handle
        return self

    @property
    def _stream(self) -> cuore.Stream:
        return self._owned or cuore.Stream._borrow(self.ptr, context=cpu().context)

    @property
    def is_non_blocking(self) -> bool:
        return self._stream.is_nonblocking

    @property
    def done(self) -> bool:
        return self._stream.record().is_done

    def synchronize(self) -> None:
        self._stream.sync()

    def record(self, event: Event | None = None) -> Event:
        event = event or Event(disable_timing=True)
        self._stream.record(event._event)
        return event

    def wait_event(self, event: Event) -> None:
        self._stream.wait(event._event)

    def launch_host_func(self, callback: Callable[[Any], object], arg: object) -> None:
        cuore.host_launch(self._stream, partial(callback, arg))

    def use(self) -> Self:
        _current.stream = self
        return self

    def __enter__(self) -> Self:
        _current.entered.append(self)
        return self.use()

    def __exit__(self, *exception: object) -> None:
        """As in CuPy, the enclosing `with` comes back, and not a stream that `use` chose."""
        _current.entered.pop()
        (_current.entered or [Stream.null])[-1].use()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __eq__(self, other: object) -> bool:
        return self.ptr == other.ptr if isinstance(other, Stream) else NotImplemented

    def __hash__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"<Stream {self.ptr} (device 0)>"

    def __getattr__(self, name: str) -> Any:
        refuse("cupy.cuda.Stream", name)


class ExternalStream(Stream):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        self._owned, self.ptr = None, int(ptr)


def get_current_stream(device_id: int = -1) -> Stream:
    return _current.stream


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    return end_event._event - start_event._event


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)
_current = _Current()
__getattr__ = refuser(__name__)
