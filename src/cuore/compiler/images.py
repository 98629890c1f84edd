"""Reading and writing the byte formats that device code comes in.

A cubin has no PTX in it, so the CPU could not run one that was saved to a file. cuore's cubins therefore
end in a trailer: the PTX, its length and a mark. The driver and NVIDIA's tools find their way through an
ELF file by its headers, which are left as they are, and so never see it.
"""

import re
import struct

from cuore.errors import InvalidValueError

_ELF_MAGIC = b"\x7fELF"
_ELF_HEADER = struct.Struct("<32xQQ6xHHHH2x")
_TRAILER_MARK = b"cuoreptx"
_TRAILER_END = struct.Struct("<Q8s")

_PTX_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|//[^\n]*+|/\*.*?\*/)*+\.version\s", re.DOTALL)
_PTX_COMMENT_OR_STRING = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_PTX_ENTRY = re.compile(r"(\.extern\s+)?\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?")


def embed_ptx(cubin: bytes, ptx: bytes) -> bytes:
    """Return a cubin that carries `ptx`."""
    return cubin + ptx + _TRAILER_END.pack(len(ptx), _TRAILER_MARK)


def extract_ptx(code: bytes) -> str | None:
    """Return the PTX that `code` is or carries, or None if it has none."""
    if code.startswith(_ELF_MAGIC) and code.endswith(_TRAILER_MARK) and len(code) > _TRAILER_END.size:
        end = len(code) - _TRAILER_END.size
        size, _ = _TRAILER_END.unpack_from(code, end)
        code = code[end - size : end] if size <= end else b""
    if _PTX_START.match(code):
        return code.rstrip(b"\0").decode("utf-8-sig", errors="replace")
    return None


def check_cubin(code: bytes, name: str) -> None:
    """Raise if `code` is an ELF file cut short: the driver takes no length, and would read past its end."""
    if not code.startswith(_ELF_MAGIC):
        return
    needed = _ELF_HEADER.size
    if len(code) >= needed:
        segments_at, sections_at, segment_size, segments, section_size, sections = _ELF_HEADER.unpack_from(
            code
        )
        needed = max(segments_at + segment_size * segments, sections_at + section_size * sections)
    if len(code) < needed:
        raise InvalidValueError(
            f"{name} is a truncated cubin, {len(code)} bytes of at least {needed}; compile or copy it again",
            code=200,
            name="CUDA_ERROR_INVALID_IMAGE",
        )


def list_entries(ptx: str) -> dict[str, int]:
    """Map the symbol of each kernel that `ptx` defines to its number of parameters.

    This only scans the text, so it also serves for PTX that the CPU device would refuse.
    """
    entries = _PTX_ENTRY.findall(_PTX_COMMENT_OR_STRING.sub(" ", ptx))
    return {symbol: parameters.count(".param") for external, symbol, parameters in entries if not external}
