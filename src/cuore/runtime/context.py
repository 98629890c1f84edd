"""`Context`."""

from typing import TYPE_CHECKING, NoReturn

from cuore import _native
from cuore.runtime.closing import Closeable

if TYPE_CHECKING:
    from cuore.runtime.device import Device
    from cuore.runtime.session import DeviceState
    from cuore.runtime.stream import Stream, StreamOptions


class Context(Closeable):
    """A device's primary context, which cuore shares with the other libraries in the process."""

    __slots__ = ("__weakref__", "_native", "_state")
    _native: _native.Context
    _state: "DeviceState"

    def __new__(cls, *args: object, **kwargs: object) -> "Context":
        raise RuntimeError("a Context cannot be made directly; use Device().context")

    @classmethod
    def _open(cls, state: "DeviceState") -> "Context":
        self = object.__new__(cls)
        self._state = state
        self._native = state.hardware.open()
        self._native.set_owner(self)
        return self

    @property
    def handle(self) -> int:
        """The CUcontext."""
        self._native.require_open()
        return self._native.handle

    @property
    def device(self) -> "Device":
        """The device that it belongs to."""
        return self._state.device

    @property
    def is_closed(self) -> bool:
        """Whether the last `cuore.deinit()` has released the context."""
        return not self._native.is_open

    @property
    def is_green(self) -> bool:
        """Always False: cuore has no green contexts."""
        return False

    def create_stream(self, options: "StreamOptions | None" = None) -> "Stream":
        """A new stream on its device."""
        return self.device.create_stream(options=options)

    def close(self) -> None:
        """Does nothing: others use a primary context too. `cuore.deinit()` releases cuore's share."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Context cannot be pickled; pickle its device")

    def __repr__(self) -> str:
        return f"<Context handle={self._native.handle:#x} device={self._state.ordinal}>"
