"""`Buffer`, and `MemoryResource`, which buffers come from."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from cuore import _native
from cuore.backends.base import Placement
from cuore.errors import DeinitializedError, InvalidValueError
from cuore.runtime.closing import Closeable
from cuore.runtime.interop import dlpack
from cuore.runtime.memory.copy_options import CopyOptions
from cuore.runtime.options import read_options
from cuore.runtime.session import DeviceState, session
from cuore.runtime.stream import LEGACY_DEFAULT_STREAM, stream_of
from cuore.typing import DevicePointerType, IsStreamType

if TYPE_CHECKING:
    from cuore.runtime.memory.ipc import IPCBufferDescriptor

_Destination = TypeVar("_Destination")
_CopyOptions = CopyOptions | Mapping[str, Any] | None
_NOT_SHARED = "the memory resource is not IPC-enabled; make it with ipc_enabled=True"


class MemoryResource:
    """A source of memory. A subclass's `allocate` returns `Buffer.from_handle(ptr, size, self)`."""

    def allocate(self, size: int, *, stream: IsStreamType | None = None) -> "Buffer":
        """A buffer of `size` bytes, ready for work that `stream` is given from now on."""
        raise self._missing("allocate")

    def deallocate(self, ptr: DevicePointerType, size: int, *, stream: IsStreamType | None = None) -> None:
        """Take back memory: after the present work of `stream`, or at once if that is None."""
        raise self._missing("deallocate")

    @property
    def is_device_accessible(self) -> bool:
        """Whether kernels can reach its memory."""
        raise self._missing("is_device_accessible")

    @property
    def is_host_accessible(self) -> bool:
        """Whether the host can read and write its memory in place."""
        raise self._missing("is_host_accessible")

    @property
    def device_id(self) -> int:
        """The ordinal of the device that the memory is on, or -1 for the host."""
        raise self._missing("device_id")

    @property
    def is_managed(self) -> bool:
        """Whether its memory moves between the host and devices on demand."""
        return False

    def _is_open_to(self, ordinal: int) -> bool:
        """False only if kernels of that other device are sure not to reach the memory."""
        return True

    def _export(self, buffer: "Buffer") -> "IPCBufferDescriptor":
        raise RuntimeError(_NOT_SHARED)

    def _import(self, descriptor: "IPCBufferDescriptor", stream: IsStreamType | None) -> "Buffer":
        raise RuntimeError(_NOT_SHARED)

    def _missing(self, member: str) -> TypeError:
        return TypeError(f"{type(self).__name__} must implement {member}")


class Buffer(_native.Buffer, Closeable):
    """Untyped memory. Once closed or dropped, it is given back after the work and views that use it."""

    __slots__ = ("__weakref__",)

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("a Buffer cannot be made directly; use Device.allocate() or Buffer.from_handle()")

    @classmethod
    def from_handle(
        cls,
        ptr: DevicePointerType,
        size: int,
        mr: MemoryResource | None = None,
        owner: object = None,
        *,
        stream: IsStreamType | None = None,
    ) -> "Buffer":
        """A Buffer for memory that someone else allocated.

        With `mr`, closing it calls `mr.deallocate` with `stream`, or else the default stream. With `owner`,
        it keeps that object alive.
        """
        if mr is not None and owner is not None:
            raise InvalidValueError("memory has either a resource that frees it or an owner, not both")
        if mr is not None and not hasattr(mr, "deallocate"):
            raise TypeError(f"mr must be a MemoryResource, not {type(mr).__name__}; pass that as owner=")
        address = 0 if ptr is None else int(ptr)
        deallocate = None if mr is None else partial(_deallocate, mr, address, size)
        return _native.borrow_memory(address, size, mr, owner, stream, deallocate, cls)

    @classmethod
    def from_ipc_descriptor(
        cls, mr: MemoryResource, ipc_descriptor: "IPCBufferDescriptor", *, stream: IsStreamType | None = None
    ) -> "Buffer":
        """The memory that another process exported, through this process's `mr` for the same pool or device.

        Closing it waits for `stream`, and for the work that uses it.
        """
        if not isinstance(mr, MemoryResource):
            raise TypeError(f"mr must be a MemoryResource, not {type(mr).__name__}")
        return mr._import(ipc_descriptor, stream)

    @property
    def ipc_descriptor(self) -> "IPCBufferDescriptor":
        """What another process needs for `from_ipc_descriptor`. The resource must be IPC-enabled."""
        self._home()
        if not isinstance(self.memory_resource, MemoryResource):
            raise RuntimeError(_NOT_SHARED)
        return self.memory_resource._export(self)

    @property
    def is_mapped(self) -> bool:
        """Whether the memory was imported from another process."""
        return False

    @property
    def device_id(self) -> int:
        """The ordinal of the device that the memory is on, or -1 for the host."""
        resource = self.memory_resource
        return self._placement().device_id if resource is None else resource.device_id

    @property
    def is_device_accessible(self) -> bool:
        """Whether kernels can reach the memory."""
        resource = self.memory_resource
        return self._placement().is_device_accessible if resource is None else resource.is_device_accessible

    @property
    def is_host_accessible(self) -> bool:
        """Whether the host can read and write the memory in place."""
        resource = self.memory_resource
        return self._placement().is_host_accessible if resource is None else resource.is_host_accessible

    @property
    def is_managed(self) -> bool:
        """Whether the memory moves between the host and devices on demand."""
        if getattr(self.memory_resource, "is_managed", False):
            return True
        return self._context is None and self._home().locate(self._address).is_managed

    @overload
    def copy_to(
        self, dst: None = None, *, stream: IsStreamType, options: _CopyOptions = None
    ) -> "Buffer": ...
    @overload
    def copy_to(
        self, dst: _Destination, *, stream: IsStreamType, options: _CopyOptions = None
    ) -> _Destination: ...
    def copy_to(self, dst: object = None, *, stream: IsStreamType, options: _CopyOptions = None) -> object:
        """Copy into `dst`, or into a new buffer from the same resource, and return that.

        `dst` is a Buffer or a contiguous array of as many bytes. A copy is enqueued; given a host array, it
        is also awaited.
        """
        if dst is None:
            if self.memory_resource is None:
                raise InvalidValueError(
                    "this buffer has no memory resource to allocate from; pass a destination"
                )
            dst = self.memory_resource.allocate(self.size, stream=stream)
        _copy(dst, self, stream, options)
        return dst

    def copy_from(self, src: object, *, stream: IsStreamType, options: _CopyOptions = None) -> None:
        """Copy from a Buffer, a contiguous array or bytes, as `copy_to` does."""
        _copy(self, memoryview(src) if isinstance(src, bytes) else src, stream, options)

    def fill(self, value: Any, *, stream: IsStreamType) -> None:
        """Enqueue filling with a byte, given as an int, or with a pattern of 1, 2 or 4 bytes."""
        pattern, width = fill_pattern(value)
        if self.size % width or self._address % width:
            raise InvalidValueError(
                f"the buffer's size and address must be multiples of the pattern's {width} bytes"
            )
        _native.fill(self, pattern, width, stream)
        self._after_write(stream)

    def set_deallocation_stream(self, stream: IsStreamType) -> None:
        """Choose the stream that the memory is given back on."""
        self._set_home(stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._placement(), self._home().backend)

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
        device = dlpack.prepare_export(self, self.__dlpack_device__(), stream, dl_device, copy)
        return self._export(*device, dlpack.is_versioned(max_version))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Buffer):
            return NotImplemented
        if self.is_closed or other.is_closed:
            return self is other
        return (self._address, self.size) == (other._address, other.size)

    def __hash__(self) -> int:
        return hash((self._address, self.size))

    def __reduce__(self) -> tuple[Any, ...]:
        if not getattr(self.memory_resource, "is_ipc_enabled", False):
            raise TypeError(
                "a Buffer cannot be pickled unless its resource is IPC-enabled; copy it to a host array, "
                "or use a cuore.Array"
            )
        return Buffer.from_ipc_descriptor, (self.memory_resource, self.ipc_descriptor)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} ptr={int(self.handle):#x} size={self.size}>"

    def _after_write(self, stream: IsStreamType) -> None:
        """Called once a copy or a fill into the memory has been enqueued."""

    def _home(self) -> DeviceState:
        """The device that allocated the memory, or else the current one. Raises if the buffer is closed."""
        if context := self._context:
            return context._state
        found = _native.find_allocation(self._address)
        return session().find(f"{found[0]}:{found[1]}" if found else None)

    def _placement(self) -> Placement:
        resource = self.memory_resource
        if resource is None:
            return self._home().locate(self._address)
        on_host, on_device = resource.is_host_accessible, resource.is_device_accessible
        is_managed = on_host and on_device and self.is_managed
        return Placement(
            resource.device_id if is_managed or not on_host else -1, on_device, on_host, is_managed
        )

    def _view_place(self) -> tuple[int, int, int, bool]:
        """DLPack's device type and ID, then a view's `device_id` and `is_device_accessible`."""
        place = self._placement()
        return *dlpack.device_of(place, self._home().backend), place.device_id, place.is_device_accessible

    def _is_open_to(self, ordinal: int) -> bool:
        return self.memory_resource is None or self.memory_resource._is_open_to(ordinal)


def copy_batch(
    stream: IsStreamType,
    srcs: Sequence[Buffer],
    dsts: Sequence[Buffer],
    *,
    options: CopyOptions | Sequence[CopyOptions] | None = None,
) -> None:
    """Enqueue a copy from each of `srcs` to its match in `dsts`, once all have been checked."""
    for side in (srcs, dsts):
        if not isinstance(side, Sequence) or not all(isinstance(buffer, Buffer) for buffer in side):
            raise TypeError("expected sequences of Buffers; for a single one, use copy_to or copy_from")
    each = options if isinstance(options, Sequence) else [options] * len(srcs)
    if not len(srcs) == len(dsts) == len(each) > 0:
        raise InvalidValueError(
            f"a batch needs as many of each, and one at least; there are {len(srcs)} sources, "
            f"{len(dsts)} destinations and {len(each)} options"
        )
    copies = list(zip(dsts, srcs, [read_options(CopyOptions, chosen) for chosen in each], strict=True))
    for i, (dst, src, _) in enumerate(copies):
        if dst.size != src.size or dst.is_closed or src.is_closed:
            raise InvalidValueError(f"copy {i} needs open buffers of equal size, not {src!r} and {dst!r}")
    for dst, src, chosen in copies:
        _copy(dst, src, stream, chosen)


def _copy(to: object, source: object, stream: IsStreamType, options: _CopyOptions) -> None:
    waits = options is not None and read_options(CopyOptions, options).src_access_order == "during_api_call"
    _native.copy(to, source, stream)
    if isinstance(to, Buffer):
        to._after_write(stream)
    if waits:
        stream_of(stream).sync()


def _deallocate(resource: MemoryResource, ptr: int, size: int, stream: IsStreamType | None) -> None:
    with suppress(DeinitializedError):
        resource.deallocate(ptr, size, stream=LEGACY_DEFAULT_STREAM if stream is None else stream)


def fill_pattern(value: Any) -> tuple[int, int]:
    """What a fill repeats, and its size: a byte, given as an int, or a pattern of 1, 2 or 4 bytes."""
    if isinstance(value, int) and not 0 <= value <= 255:
        raise OverflowError(f"an int fills bytes, so it must be from 0 to 255, not {value}")
    if isinstance(value, float):
        raise TypeError("a Buffer has no dtype, so a float's size is unknown; pass numpy.float32(value)")
    pattern = bytes([value] if isinstance(value, int) else memoryview(value))
    if len(pattern) not in (1, 2, 4):
        raise InvalidValueError(f"a fill pattern has 1, 2 or 4 bytes, not {len(pattern)}")
    return int.from_bytes(pattern, sys.byteorder), len(pattern)
