"""`Buffer`, and `MemoryResource`, which buffers come from."""

import sys
from contextlib import suppress
from functools import partial
from typing import Any, Self, SupportsInt

from cuore import _native
from cuore.backends.base import Placement
from cuore.errors import DeinitializedError, InvalidValueError
from cuore.runtime.session import session
from cuore.runtime.stream import IsStreamType, Stream

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13


class MemoryResource:
    """A source of memory. A subclass's `allocate` returns `Buffer.from_handle(ptr, size, self)`."""

    def allocate(self, size: int, *, stream: IsStreamType | None = None) -> "Buffer":
        """A buffer of `size` bytes, ready for work that `stream` is given from now on."""
        raise self._missing("allocate")

    def deallocate(self, ptr: int, size: int, *, stream: IsStreamType | None = None) -> None:
        """Take back memory: after the present work of `stream`, or at once if that is None."""
        raise self._missing("deallocate")

    @property
    def is_device_accessible(self) -> bool:
        raise self._missing("is_device_accessible")

    @property
    def is_host_accessible(self) -> bool:
        raise self._missing("is_host_accessible")

    @property
    def device_id(self) -> int:
        """The ordinal of the device that the memory is on, or -1 for the host."""
        raise self._missing("device_id")

    @property
    def is_managed(self) -> bool:
        return False

    def _missing(self, member: str) -> TypeError:
        return TypeError(f"{type(self).__name__} must implement {member}")


class Buffer(_native.Buffer):
    """Untyped memory. Once closed or dropped, it is given back after the work and views that use it."""

    __slots__ = ("__weakref__",)

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("a Buffer cannot be made directly; use Device.allocate() or Buffer.from_handle()")

    @staticmethod
    def from_handle(
        ptr: SupportsInt,
        size: int,
        mr: MemoryResource | None = None,
        owner: object = None,
        *,
        stream: IsStreamType | None = None,
    ) -> "Buffer":
        """A Buffer for memory that someone else allocated.

        With `mr`, closing it calls `mr.deallocate` with `stream`. With `owner`, it keeps that object alive.
        """
        if mr is not None and owner is not None:
            raise InvalidValueError("memory has either a resource that frees it or an owner, not both")
        deallocate = None if mr is None else partial(_deallocate, mr, int(ptr), size)
        return _native.borrow_memory(int(ptr), size, mr, owner, stream, deallocate)

    @property
    def device_id(self) -> int:
        """The ordinal of the device that the memory is on, or -1 for the host."""
        resource = self.memory_resource
        return self._placement().device_id if resource is None else resource.device_id

    @property
    def is_device_accessible(self) -> bool:
        return self._placement().is_device_accessible

    @property
    def is_host_accessible(self) -> bool:
        return self._placement().is_host_accessible

    @property
    def is_managed(self) -> bool:
        return self._placement().is_managed

    def copy_to(self, dst: "Buffer | None" = None, *, stream: IsStreamType) -> "Buffer":
        """Enqueue a copy into `dst`, or into a new buffer from the same resource, and return that."""
        if dst is None:
            if self.memory_resource is None:
                raise InvalidValueError(
                    "this buffer has no memory resource to allocate from; pass a destination"
                )
            dst = self.memory_resource.allocate(self.size, stream=stream)
        elif not isinstance(dst, Buffer):
            raise TypeError(f"expected a Buffer, got {type(dst).__name__}")
        dst._copy_from(self, stream)
        return dst

    def copy_from(self, src: "Buffer", *, stream: IsStreamType) -> None:
        """Enqueue a copy from `src`, which must be of the same size."""
        self._copy_from(src, stream)

    def fill(self, value: Any, *, stream: IsStreamType) -> None:
        """Enqueue filling with a byte, given as an int, or with a pattern of 1, 2 or 4 bytes."""
        if isinstance(value, int) and not 0 <= value <= 255:
            raise OverflowError(f"an int fills bytes, so it must be from 0 to 255, not {value}")
        pattern = bytes([value] if isinstance(value, int) else memoryview(value))
        if len(pattern) not in (1, 2, 4):
            raise InvalidValueError(f"a fill pattern has 1, 2 or 4 bytes, not {len(pattern)}")
        if self.size % len(pattern) or self.handle % len(pattern):
            raise InvalidValueError(
                f"the buffer's size and address must be multiples of the pattern's {len(pattern)} bytes"
            )
        self._fill(int.from_bytes(pattern, sys.byteorder), len(pattern), stream)

    def set_deallocation_stream(self, stream: IsStreamType) -> None:
        """Choose the stream that the memory is given back on."""
        self._set_home(stream)

    def close(self, stream: IsStreamType | None = None) -> None:
        """Give the memory back on `stream`, or else on the stream that it was allocated on."""
        self._close(stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        place = self._placement()
        context = self._context
        backend = context._state.backend if context else session().find(None).backend
        if backend.shares_host_memory or not place.is_device_accessible:
            return _DLPACK_CPU, 0
        if place.is_host_accessible:
            return _DLPACK_MANAGED if place.is_managed else _DLPACK_PINNED, 0
        return _DLPACK_CUDA, place.device_id

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Export the memory as a vector of int8, ordered after the work that uses it.

        For GPU memory `stream` is the consumer's, where None and 0 mean the legacy default stream. A consumer
        on the host is made to wait. -1 skips all ordering.
        """
        kind, ordinal = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) == (_DLPACK_CPU, 0) and kind != _DLPACK_CUDA:
            kind = _DLPACK_CPU
        if copy or (dl_device is not None and tuple(dl_device) != (kind, ordinal)):
            raise BufferError("a Buffer exports its own memory only; use copy_to for a copy")
        if stream != -1:
            consumer = None
            if kind == _DLPACK_CUDA:
                consumer = Stream._borrow(stream or 0, context=session().find(f"gpu:{ordinal}").context)
            self._await_uses(consumer)
        return self._export(kind, ordinal, max_version is not None and max_version[0] >= 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Buffer ptr={self.handle:#x} size={self.size}>"

    def _placement(self) -> Placement:
        resource = self.memory_resource
        if resource is None:
            return session().find(None).backend.locate(self.handle)
        on_device = resource.is_device_accessible and not resource.is_host_accessible
        device_id = resource.device_id if on_device or resource.is_managed else -1
        return Placement(
            device_id, resource.is_device_accessible, resource.is_host_accessible, resource.is_managed
        )


def _deallocate(resource: MemoryResource, ptr: int, size: int, stream: IsStreamType | None) -> None:
    with suppress(DeinitializedError):
        resource.deallocate(ptr, size, stream=stream)


_native.set_hook("buffer_type", Buffer)
