"""Finding the PTX in an image that a program gives by its address."""

import ctypes
import hashlib
import struct
from collections.abc import Sequence

from cuore import cache
from cuore.capi import cdata
from cuore.compiler import fatbin, images
from cuore.compiler.text import encode
from cuore.status import Status

_WRAPPER_MAGIC = 0x466243B1  # fatbinary_section.h describes the wrapper.
_ELF_MAGIC = b"\x7fELF"
_known_cubins: dict[bytes, str] = {}


def remember(cubin: bytes, ptx: str) -> None:
    """Have `ptx` run when a program loads `cubin`."""
    _known_cubins[hashlib.sha256(cubin[: _elf_size(cubin)]).digest()] = ptx


def _elf_size(start: bytes) -> int:
    segments_at, sections_at, *sizes = struct.unpack_from("<32xQQ6xHHHH", start)
    return int(max(segments_at + sizes[0] * sizes[1], sections_at + sizes[2] * sizes[3]))


def read(address: int) -> bytes:
    """An image comes with no length, so that is read from its header."""
    if cdata.int32(address) == _WRAPPER_MAGIC:
        address = cdata.word(address + 8)
    start = ctypes.string_at(address, 4)
    if fatbin.MAGIC.startswith(start):
        header_size, size = struct.unpack("<6xHQ", ctypes.string_at(address, 16))
        return ctypes.string_at(address, header_size + size)
    if start == _ELF_MAGIC:
        return ctypes.string_at(address, _elf_size(ctypes.string_at(address, 64)))
    return ctypes.string_at(address)


def texts_of(image: bytes) -> list[str]:
    """The PTX that `image` holds, or that it is known to have been made from."""
    if (texts := images.ptx_texts(image)) or not image.startswith(_ELF_MAGIC):
        return texts
    image = image[: _elf_size(image)]
    if known := _known_cubins.get(hashlib.sha256(image).digest()):
        return [known]
    if find := getattr(ctypes.CDLL(None), "cuore_ptx_of_cubin", None):
        find.restype = ctypes.c_char_p
        return images.ptx_texts(find(image, ctypes.c_size_t(len(image))) or b"")
    return []


def require_texts(image: bytes) -> list[str]:
    if texts := texts_of(image):
        return texts
    if not image.startswith((fatbin.MAGIC, _ELF_MAGIC)):
        raise Status.INVALID_IMAGE.error("the image is not PTX, a cubin or a fatbin")
    raise Status.NO_BINARY_FOR_GPU.error(
        "this code holds no PTX, which is what the CPU device runs; build it with `cuore nvcc`, or give nvcc "
        "`-gencode arch=compute_90,code=compute_90` (in place of `-cubin`, use `-fatbin` or `-ptx`)"
    )


def ptx_at(address: int) -> str:
    """The PTX of an image. With `-rdc`, only the images from before the link have any."""
    if cdata.int32(address) != _WRAPPER_MAGIC or cdata.int32(address + 4) != 2:
        return require_texts(read(address))[0]
    texts, entry = [], cdata.word(address + 16)
    while part := cdata.word(entry):
        texts += texts_of(read(part))
        entry += 8
    return link(texts) if texts else require_texts(read(address))[0]


def is_device_runtime(text: str) -> bool:
    """Whether this is the PTX of libcudadevrt.a, whose work the CPU device does itself."""
    return "__cudaCDP2GetLastError" in text and "cnp" in text and "cudaCDP2Memcpy3DAsync" in text


def link(texts: Sequence[str]) -> str:
    texts = [each for each in texts if not is_device_runtime(each)] or texts
    if len(texts) == 1:
        return texts[0]
    key = cache.make_key("link", *map(encode, texts), packages=("ptx",))
    if (linked := cache.read(key)) is None:
        from cuore import ptx

        cache.write(key, linked := encode(ptx.link(texts, is_complete=False)))
    return linked.decode(errors="surrogateescape")
