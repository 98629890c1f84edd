"""What the CPU device must know of a module and of its kernels, as values that the cache can hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from cuore.cache import pack

Dimensions = tuple[int, int, int]


class ParameterInfo(NamedTuple):
    offset: int
    size: int
    is_float: bool


@dataclass(frozen=True, slots=True)
class KernelInfo:
    """`shared_bytes` and `local_bytes` are what the kernel declares, without dynamic memory or a stack."""

    name: str
    parameters: tuple[ParameterInfo, ...]
    shared_bytes: int
    local_bytes: int
    const_bytes: int
    max_threads: int | None
    required_block: Dimensions | None
    required_cluster: Dimensions | None
    explicit_cluster: bool
    ptx_target: int

    def encode(self) -> bytes:
        return pack(asdict(self))

    @classmethod
    def decode(cls, fields: Any, _: bytes) -> Self:
        values: Any = {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
        return cls(**values | {"parameters": tuple(ParameterInfo(*each) for each in fields["parameters"])})


class Fixup(NamedTuple):
    """`size` bytes at `offset` of a data segment, which hold `value` shifted right by `shift` bits.

    Where `is_relative`, the segment's address is added to `value` first.
    """

    offset: int
    size: int
    shift: int
    value: int
    is_relative: bool


@dataclass(frozen=True, slots=True)
class ModuleInfo:
    """`variables` has the offset and size of each. `contents` has the initialisers, by offset."""

    kernel_names: tuple[str, ...]
    data_bytes: int
    variables: dict[str, tuple[int, int]]
    contents: Sequence[tuple[int, bytes]]
    fixups: Sequence[Fixup]

    def initial_data(self, address: int) -> bytes:
        """The contents of the data segment, when it starts at `address`."""
        data = bytearray(self.data_bytes)
        for offset, content in self.contents:
            data[offset : offset + len(content)] = content
        for offset, size, shift, value, is_relative in self.fixups:
            bits = (value + address * is_relative) >> shift
            data[offset : offset + size] = (bits % (1 << 8 * size)).to_bytes(size, "little")
        return bytes(data)

    def encode(self) -> bytes:
        spans = [(offset, len(content)) for offset, content in self.contents]
        fields = self.kernel_names, self.data_bytes, self.variables, spans, self.fixups
        return pack(fields, b"".join(content for _, content in self.contents))

    @classmethod
    def decode(cls, fields: Any, joined: bytes) -> Self:
        names, data_bytes, variables, spans, fixups = fields
        contents, start = [], 0
        for offset, size in spans:
            contents.append((offset, joined[start : start + size]))
            start += size
        places = {name: (offset, size) for name, (offset, size) in variables.items()}
        return cls(tuple(names), data_bytes, places, contents, [Fixup(*each) for each in fixups])
