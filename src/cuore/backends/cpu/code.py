"""PTX loaded on a CPU device."""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cuore import _native
from cuore.backends.cpu.function import CpuFunction
from cuore.backends.cpu.limits import CpuLimits
from cuore.compiler.images import ptx_texts
from cuore.compiler.source import Source
from cuore.errors import CUDAError
from cuore.simt import CompiledModule
from cuore.status import Status

_LINE_FLAGS = ("--generate-line-info", "--device-debug")


class CpuVariable(NamedTuple):
    address: int
    size: int

    def read(self) -> bytes:
        return ctypes.string_at(self.address, self.size)

    def write(self, content: bytes) -> None:
        ctypes.memmove(self.address, content, min(len(content), self.size))


class CpuCode:
    def __init__(self, context: _native.Context, code: bytes, device_limits: CpuLimits) -> None:
        self.device_limits = device_limits
        texts = ptx_texts(code)
        if not texts:
            raise Status.NO_BINARY_FOR_GPU.error(
                "this code holds no PTX, which is what the CPU device runs; "
                "compile its source with cuore, or to PTX"
            )
        self.ptx = texts[0]
        self.module = CompiledModule(self.ptx)
        self._with_lines: CompiledModule | None = None
        self._device_runtimes: dict[str | None, _native.ModuleQueries] = {}
        size, alignment = self.module.data_bytes, self.module.data_alignment
        self.data = context.allocate(size + alignment - 1 if size else 0)
        self.data_address = -(-self.data.handle // alignment) * alignment
        if size:
            ctypes.memmove(self.data_address, self.module.initial_data(self.data_address), size)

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
        return CpuVariable(self.data_address + offset, size)

    @property
    def kernel_names(self) -> Sequence[str]:
        return self.module.kernel_names

    def function(self, name: str) -> CpuFunction | None:
        return CpuFunction(self, name) if name in self.module.kernel_names else None

    def device_runtime(
        self, module: CompiledModule, tool: str | None, source: Source | None
    ) -> _native.ModuleQueries:
        """What answers the kernels' calls of the CUDA runtime. `module` is this code as `tool` needs it."""
        from cuore.backends.cpu.device_runtime import DeviceRuntime

        made = _native.ModuleQueries(DeviceRuntime(module, self.device_limits, tool, source))
        return self._device_runtimes.setdefault(tool, made)

    def with_line_information(self, source: Source | None) -> CompiledModule:
        """The same code, compiled again if that gives it lines and leaves its variables where they are."""
        self._with_lines = self._with_lines or self._compile_with_lines(source) or self.module
        return self._with_lines

    def _compile_with_lines(self, source: Source | None) -> CompiledModule | None:
        if not (text := self.ptx_with_lines(source)):
            return None
        lined = CompiledModule(text)
        is_same = (lined.kernel_names, lined.variables) == (self.module.kernel_names, self.module.variables)
        return lined if is_same else None

    def ptx_with_lines(self, source: Source | None) -> str | None:
        """None if this code has lines already, or cannot be given any."""
        from cuore.compiler.pipeline import compile_source

        target = re.search(r"^\s*\.target\s+(sm_\w+)", self.ptx, re.MULTILINE)
        if not source or not target or source.language != "c++" or set(source.flags) & set(_LINE_FLAGS):
            return None
        try:
            compiled = compile_source(
                replace(source, flags=(*source.flags, _LINE_FLAGS[0])), target[1], "ptx"
            )
        except CUDAError:
            return None
        return compiled.code.decode(errors="surrogateescape")
