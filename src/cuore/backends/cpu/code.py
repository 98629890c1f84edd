"""PTX loaded on a CPU device."""

import ctypes
from collections.abc import Sequence

from cuore import _native
from cuore.backends.base import Dim3, Entry, FunctionLimits, Slot
from cuore.backends.cpu.attributes import ATTRIBUTES
from cuore.compiler.images import extract_ptx
from cuore.errors import UnsupportedError
from cuore.simt import CompiledModule

_SHARED_MEMORY_GRANULE = 128


class CpuCode:
    def __init__(self, context: _native.Context, code: bytes) -> None:
        ptx = extract_ptx(code)
        if ptx is None:
            raise UnsupportedError(
                "this code holds no PTX, which is what the CPU device runs; "
                "compile its source with cuore, or to PTX",
                code=209,
                name="CUDA_ERROR_NO_BINARY_FOR_GPU",
            )
        self.module = CompiledModule(ptx)
        self.data = context.allocate(self.module.data_bytes, None, None)
        if self.data.size:
            ctypes.memmove(self.data.handle, self.module.initial_data(self.data.handle), self.data.size)

    @property
    def handle(self) -> int:
        return id(self)

    @property
    def kernel_names(self) -> Sequence[str]:
        return self.module.kernel_names

    def function(self, name: str) -> "CpuFunction | None":
        return CpuFunction(self, name) if name in self.module.kernel_names else None


class CpuFunction:
    def __init__(self, code: CpuCode, name: str) -> None:
        info = code.module.kernel(name)
        self._code = code
        self._name = name
        self._images: dict[Dim3, object] = {}
        self.slots = [Slot(*parameter) for parameter in info.parameters]
        self.limits = FunctionLimits(
            static_shared_bytes=info.shared_bytes,
            max_threads=info.max_threads or ATTRIBUTES["max_threads_per_block"],
            required_block=info.required_block,
            required_cluster=info.required_cluster,
            needs_cluster=info.explicit_cluster,
        )

    @property
    def handle(self) -> int:
        return id(self)

    def prepare(self, block: Dim3, dynamic_shared_bytes: int, cluster_blocks: int) -> Entry:
        image = self._images[block] = self._code.module.specialize(self._name, block)
        return Entry(image.address, self._code.data.handle)

    def blocks_per_multiprocessor(self, threads: int, dynamic_shared_bytes: int) -> int:
        warps = -(-threads // 32)
        shared = self.limits.static_shared_bytes + dynamic_shared_bytes
        granules = -(-(shared + ATTRIBUTES["reserved_shared_memory_per_block"]) // _SHARED_MEMORY_GRANULE)
        return min(
            ATTRIBUTES["max_blocks_per_multiprocessor"],
            ATTRIBUTES["max_threads_per_multiprocessor"] // (32 * warps),
            ATTRIBUTES["max_shared_memory_per_multiprocessor"] // (granules * _SHARED_MEMORY_GRANULE),
        )
