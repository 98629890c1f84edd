"""PTX loaded on a CPU device."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from cuore import _native
from cuore.backends.cpu.function import CpuFunction
from cuore.compiler.images import ptx_texts
from cuore.errors import UnsupportedError
from cuore.simt import CompiledModule


class CpuVariable(NamedTuple):
    address: int
    size: int

    def read(self) -> bytes:
        return ctypes.string_at(self.address, self.size)

    def write(self, content: bytes) -> None:
        ctypes.memmove(self.address, content, min(len(content), self.size))


class CpuCode:
    def __init__(self, context: _native.Context, code: bytes) -> None:
        texts = ptx_texts(code)
        if not texts:
            raise UnsupportedError(
                "this code holds no PTX, which is what the CPU device runs; "
                "compile its source with cuore, or to PTX",
                code=209,
                name="CUDA_ERROR_NO_BINARY_FOR_GPU",
            )
        self.ptx = texts[0]
        self.module = CompiledModule(self.ptx)
        self.checked: CompiledModule | None = None  # the same with line information, once it is needed
        self.data = context.allocate(self.module.data_bytes)
        if self.data.size:
            ctypes.memmove(self.data.handle, self.module.initial_data(self.data.handle), self.data.size)

    @property
    def handle(self) -> int:
        return id(self)

    @property
    def module_handle(self) -> int:
        return id(self.module)

    def variable(self, name: str) -> CpuVariable | None:
        if name not in self.module.variables:
            return None
        offset, size = self.module.variables[name]
        return CpuVariable(self.data.handle + offset, size)

    @property
    def kernel_names(self) -> Sequence[str]:
        return self.module.kernel_names

    def function(self, name: str) -> CpuFunction | None:
        return CpuFunction(self, name) if name in self.module.kernel_names else None
