"""Cache entries: as files, where any change must be a miss, and as values, past the checksum."""

import tempfile
from contextlib import suppress
from pathlib import Path

from harness import fuzz

import cuore
from cuore import cache
from cuore.compiler import entries, libraries
from cuore.simt.info import KernelInfo, ModuleInfo
from cuore.simt.translation import Translation
from cuore.stored import plain

SOURCE = '__device__ int v[2] = {1, 2}, *p = v; extern "C" __global__ void k(float* x) {}'
COMPILED = cuore.Program(SOURCE, "c++", {"arch": "compute_90"}).compile("ptx")._library.compiled
TRANSLATION = Translation(COMPILED.code.decode())
VALUES = [
    entries.encode(COMPILED, [libraries.Stamp.of(__file__)]),
    plain.dumps(TRANSLATION.describe_module()),
    plain.dumps(TRANSLATION.describe_kernel("k")),
]
STORE = cache.Store(Path(tempfile.mkdtemp(prefix="cuore-store-")), 1 << 20)
STORE.put(b"key", VALUES[0])
[(ENTRY, _)] = STORE.files()
CHECKSUM = ENTRY.read_bytes().removesuffix(VALUES[0])


def read(data):
    ENTRY.write_bytes(CHECKSUM + data)
    assert STORE.get(b"key") == (data if data == VALUES[0] else None)
    entries.decode(data)
    for kind in (ModuleInfo, KernelInfo):
        with suppress(ValueError):
            plain.loads(kind, data)


fuzz(read, VALUES)
