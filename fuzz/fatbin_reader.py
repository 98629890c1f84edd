"""Fatbins, cubins, objects and libraries."""

import struct

import lz4.block
import zstandard
from harness import fuzz

from cuore import ObjectCode
from cuore.compiler import fatbin, images

PTX = b"//\n.version 8.0\n.target sm_75\n.global .u32 v[2];\n.entry k(.param .u64 k_param_0) { ret; }\0"


def pack(flags, payload):
    entry = struct.pack("<H2xIQI8xI8xQ8xQ", 1, 64, len(payload), len(payload), 75, flags, len(PTX)) + payload
    return fatbin.MAGIC + struct.pack("<HQ", 16, len(entry)) + entry


def read(data):
    ObjectCode.from_fatbin(data)
    images.for_assembler(data)
    images.may_exceed_limits(data)
    images.ptx_texts(data)


FATBINS = [
    pack(0, PTX),
    pack(0x8000, zstandard.compress(PTX)),
    pack(0x2000, lz4.block.compress(PTX, store_size=False)),
]
ELF = b"\x7fELF" + bytes(60)
fuzz(read, [*FATBINS, PTX, images.embed_ptx(ELF, PTX), ELF + FATBINS[0], b"!<arch>\n" + b"".join(FATBINS)])
