"""Buffers and memory resources, which keep a pointer as it was allocated and pass streams by position."""

import ctypes
from abc import ABC, abstractmethod
from typing import Any

from cuore.experimental._stream import require_stream
from cuore.runtime.memory import buffer
from cuore.runtime.memory import resources as memory_resources
from cuore.runtime.stream import LEGACY_DEFAULT_STREAM
from cuore.typing import IsStreamType


class MemoryResource(buffer.MemoryResource, ABC):
    """A source of memory. `allocate` and `deallocate` get their stream by position, and it may be None."""

    @abstractmethod
    def allocate(self, size: int, stream: IsStreamType | None = None) -> buffer.Buffer: ...

    @abstractmethod
    def deallocate(self, ptr: Any, size: int, stream: IsStreamType | None = None) -> None: ...

    @property
    @abstractmethod
    def is_device_accessible(self) -> bool: ...

    @property
    @abstractmethod
    def is_host_accessible(self) -> bool: ...

    @property
    @abstractmethod
    def device_id(self) -> int: ...


class _Loan(buffer.MemoryResource):
    """Stands between a buffer and the user's resource, to give the pointer back as it was given."""

    def __init__(self, pointer: object, resource: Any) -> None:
        self.pointer, self.resource = pointer, resource

    def deallocate(self, ptr: Any, size: int, stream: IsStreamType | None = None) -> None:
        is_given = stream is not LEGACY_DEFAULT_STREAM  # 0.3 has its own object for that stream.
        self.resource.deallocate(self.pointer, size, stream if is_given else None)

    @property
    def is_device_accessible(self) -> bool:
        return bool(self.resource.is_device_accessible)

    @property
    def is_host_accessible(self) -> bool:
        return bool(self.resource.is_host_accessible)

    @property
    def device_id(self) -> int:
        return int(self.resource.device_id)


class Buffer(buffer.Buffer):
    __slots__ = ()

    @classmethod
    def from_handle(  # type: ignore[override]
        cls, ptr: Any, size: int, mr: Any = None, *, stream: IsStreamType | None = None
    ) -> buffer.Buffer:
        loan = _Loan(ptr, mr)
        holders = (None, loan) if mr is None else (loan, None)
        is_ctypes = isinstance(ptr, ctypes.Array | ctypes.c_void_p | ctypes._Pointer)
        address = ctypes.cast(ptr, ctypes.c_void_p).value if is_ctypes else ptr
        return super().from_handle(address, size, *holders, stream=stream)

    @property
    def handle(self) -> Any:
        """The pointer as it was allocated, which for device memory is a `CUdeviceptr`. 0 once closed."""
        address, resource = super().handle, super().memory_resource
        loan = self.owner if resource is None else resource
        if self.is_closed:
            return 0
        if isinstance(loan, _Loan):
            return loan.pointer
        if resource is None or resource.is_host_accessible:
            return address
        from cuda.bindings.driver import CUdeviceptr

        return CUdeviceptr(address)

    @property
    def memory_resource(self) -> Any:
        resource = super().memory_resource
        return resource.resource if isinstance(resource, _Loan) else resource

    @property
    def is_device_accessible(self) -> bool:
        return bool(self._resource_for("is_device_accessible").is_device_accessible)

    @property
    def is_host_accessible(self) -> bool:
        return bool(self._resource_for("is_host_accessible").is_host_accessible)

    @property
    def device_id(self) -> int:
        return int(self._resource_for("device_id").device_id)

    def copy_to(self, dst: Any = None, *, stream: IsStreamType) -> Any:  # type: ignore[override]
        require_stream(stream)
        if dst is None and self.memory_resource is not None:
            dst = self.memory_resource.allocate(self.size, stream)
        return super().copy_to(dst, stream=stream)

    def copy_from(self, src: Any, *, stream: IsStreamType) -> None:  # type: ignore[override]
        super().copy_from(src, stream=require_stream(stream))

    def _resource_for(self, question: str) -> Any:
        if self.memory_resource is None:
            raise NotImplementedError(f"{question} is unknown, since this buffer has no memory resource")
        return self.memory_resource


@MemoryResource.register
class DeviceMemoryResource(memory_resources.DeviceMemoryResource):
    _buffer_type = Buffer


@MemoryResource.register
class SynchronousMemoryResource(memory_resources.SynchronousMemoryResource):
    _buffer_type = Buffer


@MemoryResource.register
class LegacyPinnedMemoryResource(memory_resources.LegacyPinnedMemoryResource):
    _buffer_type = Buffer

    @property
    def device_id(self) -> int:
        raise RuntimeError("pinned memory is the host's, and belongs to no device")
