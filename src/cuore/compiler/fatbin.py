"""Reading fatbins: the containers in which nvcc keeps PTX, cubins and LTO-IR for several architectures."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from cuore.compiler.text import MAX_SOURCE_BYTES
from cuore.errors import CUDAError, InvalidValueError, UnsupportedError
from cuore.status import Status

MAGIC = b"\x50\xed\x55\xba\x01\x00"

_HEADER = struct.Struct("<6xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX = 1
_ZLIB, _LZ4, _ZSTD = 0x1000, 0x2000, 0x8000
_CPU_ARCH = 90


class _Entry(NamedTuple):
    kind: int
    arch: int
    flags: int
    full_size: int
    payload: memoryview


def check(code: bytes) -> None:
    """Raise unless `code` is a whole fatbin: the driver takes no length, and would read past its end."""
    _read(code, 0)


def ptx_texts(code: bytes) -> Iterator[bytes]:
    """Yield the best PTX of each fatbin in `code`, which may also be a host object file or a library.

    That is the newest that compute capability 9.0 runs, or else the oldest.
    """
    start = code.find(MAGIC)
    while start >= 0:
        try:
            entries, end = _read(code, start)
        except InvalidValueError:
            if start == 0:
                raise
            entries, end = [], start + 1  # Host code that happens to hold the same bytes.
        if texts := [entry for entry in entries if entry.kind == _PTX]:
            yield _expand(min(texts, key=lambda each: (each.arch > _CPU_ARCH, abs(each.arch - _CPU_ARCH))))
        start = code.find(MAGIC, end)


def _read(code: bytes, start: int) -> tuple[list[_Entry], int]:
    if len(code) - start < _HEADER.size:
        raise _damaged("it ends within its header")
    header_size, size = _HEADER.unpack_from(code, start)
    position, end = start + header_size, start + header_size + size
    if header_size < _HEADER.size or end > len(code):
        raise _damaged(f"it has {len(code) - start} bytes of {end - start}")
    entries = []
    while position < end:
        if end - position < _ENTRY.size:
            raise _damaged("it ends within an entry")
        kind, header_size, size, packed_size, arch, flags, full_size = _ENTRY.unpack_from(code, position)
        payload, position = position + header_size, position + header_size + size
        if header_size < _ENTRY.size or position > end or packed_size > size:
            raise _damaged("an entry does not fit in it")
        used = packed_size if flags & (_ZLIB | _LZ4 | _ZSTD) else size
        entries.append(_Entry(kind, arch, flags, full_size, memoryview(code)[payload : payload + used]))
    return entries, end


def _expand(entry: _Entry) -> bytes:
    if not entry.flags & (_ZLIB | _LZ4 | _ZSTD):
        return bytes(entry.payload)
    if entry.full_size > MAX_SOURCE_BYTES:
        raise InvalidValueError(f"the fatbin's PTX is over the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    if entry.flags & _ZLIB:
        raise UnsupportedError("the fatbin is compressed as old versions of nvcc did it; compile it again")
    try:
        text = _expand_zstd(entry) if entry.flags & _ZSTD else _expand_lz4(entry)
    except ImportError:
        package = "zstandard" if entry.flags & _ZSTD else "lz4"
        raise UnsupportedError(f"the fatbin's PTX is compressed; run `pip install {package}`") from None
    if len(text) != entry.full_size:
        raise _damaged("its PTX does not expand")
    return text


def _expand_zstd(entry: _Entry) -> bytes:
    import zstandard

    try:
        # A stream, because the one-shot call allocates whatever size the frame claims.
        return bytes(zstandard.ZstdDecompressor().stream_reader(entry.payload).read(entry.full_size))
    except zstandard.ZstdError:
        return b""


def _expand_lz4(entry: _Entry) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(entry.payload, uncompressed_size=entry.full_size))
    except lz4.block.LZ4BlockError:
        return b""


def _damaged(why: str) -> CUDAError:
    return Status.INVALID_IMAGE.error(f"the fatbin is damaged: {why}; compile or copy it again")
