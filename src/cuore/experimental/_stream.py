"""`Stream`."""

from typing import TYPE_CHECKING, Any, Self

from cuore.compat import helpers
from cuore.errors import InvalidValueError
from cuore.experimental._event import Event
from cuore.experimental._graph import GraphBuilder
from cuore.runtime import stream
from cuore.runtime.stream import StreamOptions
from cuore.typing import IsStreamType as IsStreamT

if TYPE_CHECKING:
    from cuore.experimental._device import Device

__all__ = [
    "LEGACY_DEFAULT_STREAM",
    "PER_THREAD_DEFAULT_STREAM",
    "IsStreamT",
    "Stream",
    "StreamOptions",
    "default_stream",
]


class Stream(stream.Stream):
    __slots__ = ()

    @classmethod
    def _sharing(cls, other: stream.Stream) -> Self:
        """An object of this class for the stream of `other`, which lives until both have let go."""
        return cls._borrow(other.handle, None, other.context)

    @staticmethod
    def from_handle(handle: int) -> "Stream":
        return Stream._borrow(int(handle))

    @property
    def device(self) -> "Device":
        from cuore.experimental._device import Device

        return Device(super().device)

    def record(self, event: Any = None, options: Any = None) -> Any:
        return super().record(Event._create_on(self, options) if event is None else event)

    def create_graph_builder(self) -> GraphBuilder:
        return GraphBuilder._create(self, owns_stream=False)


LEGACY_DEFAULT_STREAM = Stream._default(stream.LEGACY_DEFAULT_STREAM.handle)
PER_THREAD_DEFAULT_STREAM = Stream._default(stream.PER_THREAD_DEFAULT_STREAM.handle)


def default_stream() -> Stream:
    is_legacy = helpers.default_stream() is stream.LEGACY_DEFAULT_STREAM
    return LEGACY_DEFAULT_STREAM if is_legacy else PER_THREAD_DEFAULT_STREAM


def require_stream(given: IsStreamT | None) -> IsStreamT:
    """0.3 refuses None with a ValueError, where 1.x raises a TypeError."""
    if given is None:
        raise InvalidValueError("stream must not be None; Device().default_stream is the default stream")
    return given
