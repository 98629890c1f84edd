"""PTX loaded on a CPU device."""

import ctypes
from collections.abc import Sequence

from cuore import _native
from cuore.backends.cpu.function import CpuFunction
from cuore.compiler.images import extract_ptx
from cuore.errors import UnsupportedError
from cuore.simt import CompiledModule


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

    def function(self, name: str) -> CpuFunction | None:
        return CpuFunction(self, name) if name in self.module.kernel_names else None
