"""Protocols, aliases and enums for annotations. Each enum member equals its string, which works as well."""

from enum import StrEnum
from typing import Protocol, SupportsInt, TypeAlias

__all__ = [
    "CompilerBackendType",
    "DevicePointerType",
    "GraphConditionalType",
    "GraphMemoryType",
    "IsStreamT",
    "IsStreamType",
    "ManagedMemoryLocationType",
    "ObjectCodeFormatType",
    "PCHStatusType",
    "SourceCodeType",
]

DevicePointerType: TypeAlias = SupportsInt | None
"""An address: an int, the bindings' CUdeviceptr, or None for the null pointer."""


class IsStreamType(Protocol):
    """A stream of any library."""

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol's version, 0, and the CUstream."""


IsStreamT: TypeAlias = IsStreamType


class SourceCodeType(StrEnum):
    """The language of a `Program`."""

    CXX = "c++"
    PTX = "ptx"
    NVVM = "nvvm"


class ObjectCodeFormatType(StrEnum):
    """The format of an `ObjectCode`."""

    PTX = "ptx"
    CUBIN = "cubin"
    LTOIR = "ltoir"
    FATBIN = "fatbin"
    OBJECT = "object"
    LIBRARY = "library"


class CompilerBackendType(StrEnum):
    """What compiles or links a program."""

    NVRTC = "NVRTC"
    NVVM = "NVVM"
    NVJITLINK = "nvJitLink"
    DRIVER = "driver"


class PCHStatusType(StrEnum):
    """What became of a precompiled header."""

    CREATED = "created"
    NOT_ATTEMPTED = "not_attempted"
    FAILED = "failed"


class GraphConditionalType(StrEnum):
    """The kind of a conditional node."""

    IF = "if"
    WHILE = "while"
    SWITCH = "switch"


class GraphMemoryType(StrEnum):
    """The kind of memory that a graph allocates."""

    DEVICE = "device"
    HOST = "host"
    MANAGED = "managed"


class ManagedMemoryLocationType(StrEnum):
    """The kind of place where managed memory can be."""

    DEVICE = "device"
    HOST = "host"
    HOST_NUMA = "host_numa"
