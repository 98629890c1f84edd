"""`Stream`, and the `__cuda_stream__` protocol by which libraries share streams."""

import sys
from dataclasses import dataclass
from operator import index
from typing import TYPE_CHECKING, Self

from cuore import _native
from cuore.errors import InvalidValueError
from cuore.runtime.closing import Closeable
from cuore.runtime.context import Context
from cuore.runtime.event import Event
from cuore.runtime.options import Options
from cuore.runtime.session import session
from cuore.typing import IsStreamType

if TYPE_CHECKING:
    from cuore.runtime.device import Device
    from cuore.runtime.graphs.builder import GraphBuilder
    from cuore.runtime.green import DeviceResources

_LEGACY, _PER_THREAD = 1, 2


@dataclass
class StreamOptions(Options):
    """For `Device.create_stream`."""

    nonblocking: bool = True
    """Whether the stream runs independently of the legacy default stream."""
    priority: int | None = None
    """Lower numbers run first. None is the least priority."""


class Stream(_native.Stream, Closeable):
    """A queue of work that runs in order, while the host goes on."""

    __slots__ = ("__weakref__",)

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError(
            "a Stream cannot be made directly; use Device.create_stream() or Stream.from_handle()"
        )

    @classmethod
    def _create(cls, context: Context, options: StreamOptions) -> Self:
        priority = chosen_priority(context, options)
        self = _native.Stream.__new__(cls)
        context._native.create_stream(self, bool(options.nonblocking), priority)
        return self

    @classmethod
    def _borrow(cls, handle: int, owner: object = None, context: Context | None = None) -> Self:
        """Someone else's stream. `context` is where a default stream's handle is taken to belong."""
        if not 0 <= handle < 2**64:
            raise InvalidValueError(f"{handle} is not a stream's handle")
        context = context or _native.current_context()
        if handle > _PER_THREAD:
            context = _context_of(handle, context)
        self = _native.Stream.__new__(cls)
        context._native.borrow_stream(self, handle, owner)
        return self

    @classmethod
    def _default(cls, handle: int) -> Self:
        self = _native.Stream.__new__(cls)
        self._make_default(handle)
        return self

    @staticmethod
    def from_handle(handle: int) -> "Stream":
        """A Stream for a CUstream, which must outlive it and the buffers that were used on it."""
        return Stream._borrow(int(handle))

    @property
    def context(self) -> Context:
        """The context that its work runs in."""
        return self._context()

    @property
    def device(self) -> "Device":
        """The device that runs its work."""
        return self._context().device

    @property
    def resources(self) -> "DeviceResources":
        """The multiprocessors and work queues of its context."""
        return self.context.resources

    @property
    def is_nonblocking(self) -> bool:
        """Whether it runs without synchronising with the legacy default stream."""
        return self._describe()[0]

    @property
    def priority(self) -> int:
        """Its priority; a lower number is more urgent."""
        return self._describe()[1]

    @property
    def is_closed(self) -> bool:
        """Whether it has been closed."""
        return not self.handle

    def wait(self, event_or_stream: Event | IsStreamType) -> None:
        """Make later work on this stream wait for an event, or for another stream's present work."""
        if not isinstance(event_or_stream, Event) and not hasattr(event_or_stream, "__cuda_stream__"):
            raise InvalidValueError(
                f"a stream waits for an Event or a stream, not {type(event_or_stream).__name__}"
            )
        self._wait(event_or_stream)

    def create_graph_builder(self) -> "GraphBuilder":
        """A builder that captures this stream."""
        from cuore.runtime.graphs.builder import GraphBuilder

        return GraphBuilder._create(self, owns_stream=False)

    def close(self) -> None:
        """Let go of the stream. Its pending work still runs. A default stream stays open."""
        if self.handle > _PER_THREAD:
            self._close()

    def __cuda_stream__(self) -> tuple[int, int]:
        self._context()
        return 0, self.handle

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stream):
            return NotImplemented
        return self is other or (self.handle == other.handle != 0 and self._is_beside(other))

    def __hash__(self) -> int:
        return self._first_handle

    def __repr__(self) -> str:
        return f"<Stream handle={self.handle:#x}>"


def chosen_priority(context: Context, options: StreamOptions) -> int:
    least, greatest = context._state.hardware.priority_range(context._native)
    priority = least if options.priority is None else index(options.priority)
    if not greatest <= priority <= least:
        raise InvalidValueError(f"priority {priority} is out of range; this device has {greatest} to {least}")
    return priority


def _context_of(handle: int, likely: Context) -> Context:
    for context in session().open_contexts():
        if context._native.has_stream(handle):
            return context
    backend = likely._state.backend
    ordinal = backend.stream_ordinal(handle)
    return likely if ordinal is None else session().devices(backend.name)[ordinal].context


def consumer_stream(handle: int, context: Context) -> Stream:
    """The stream that a DLPack consumer names by its handle, with its owner if that can be found.

    Only an owner keeps the handle valid, so that later work can be ordered with the stream.
    """
    owner, ordinal = None, context._state.ordinal
    if handle > _PER_THREAD:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch and torch.cuda.is_initialized():
            current = torch.cuda.current_stream(ordinal)
            owner = current if current.cuda_stream == handle else None
        if cupy and owner is None:
            current = cupy.cuda.get_current_stream(ordinal)
            owner = current if current.ptr == handle else None
    return Stream._borrow(handle, owner, context)


def context_of(stream: IsStreamType | None) -> Context:
    """The context that work on `stream` runs in. None is the current device's default stream."""
    if stream is None:
        return _native.current_context()
    return stream_of(stream)._context()


def stream_of(stream: IsStreamType) -> Stream:
    return stream if isinstance(stream, Stream) else as_stream(stream)


def as_stream(owner: IsStreamType, context: Context | None = None) -> Stream:
    """A new Stream for any object with `__cuda_stream__`, which it keeps alive."""
    protocol = getattr(owner, "__cuda_stream__", None)
    if protocol is None:
        raise TypeError(
            f"expected a Stream or an object with __cuda_stream__, got {type(owner).__name__}; "
            "Device().default_stream is the default stream"
        )
    answer = protocol() if callable(protocol) else protocol
    if not isinstance(answer, tuple | list) or len(answer) != 2 or answer[0] != 0:
        raise InvalidValueError(f"__cuda_stream__ must give (0, handle), not {answer!r}")
    return Stream._borrow(int(answer[1]), owner, context)


LEGACY_DEFAULT_STREAM = Stream._default(_LEGACY)
"""The current device's default stream, which blocking streams synchronise with."""
PER_THREAD_DEFAULT_STREAM = Stream._default(_PER_THREAD)
"""The calling thread's own default stream on the current device."""
