"""`Context`."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from cuore import _native
from cuore.runtime.closing import Closeable
from cuore.runtime.options import read_options

if TYPE_CHECKING:
    from cuore.runtime.device import Device
    from cuore.runtime.green import DeviceResources
    from cuore.runtime.session import DeviceState
    from cuore.runtime.stream import Stream, StreamOptions


class _Current(threading.local):
    green: "Context | None" = None
    """The green context that `Device.set_current` was last given on this thread."""


current = _Current()


class Context(Closeable):
    """A device's primary context, which all libraries share, or a green one from `Device.create_context`."""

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
        """Whether it has been closed, or released by the last `cuore.deinit()`."""
        return not self._native.is_open

    @property
    def is_green(self) -> bool:
        """Whether it has only a part of the device."""
        return False

    @property
    def resources(self) -> "DeviceResources":
        """The multiprocessors and work queues that it has."""
        from cuore.runtime.green import DeviceResources

        return DeviceResources._make(self._state, _source=self._state.hardware.partitions(self._native))

    def create_stream(self, options: "StreamOptions | Mapping[str, Any] | None" = None) -> "Stream":
        """A new stream, whose kernels run on its resources."""
        from cuore.runtime.stream import Stream, StreamOptions

        return Stream._create(self, read_options(StreamOptions, options))

    def close(self) -> None:
        """End a green context, once its streams have ended. A primary one lasts until `cuore.deinit()`."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Context cannot be pickled; pickle its device")

    def __repr__(self) -> str:
        return f"<Context handle={self._native.handle:#x} device={self._state.ordinal}>"
