"""A PTX module as the CPU device sees it: its data, and its kernels, each compiled when first launched."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from cuore import ptx
from cuore.errors import InvalidValueError
from cuore.ptx import ir
from cuore.simt import jit, pipeline
from cuore.simt.emit.entry import IMAGE_SYMBOL
from cuore.simt.flatten import FlatKernel
from cuore.simt.layout import ModuleLayout
from cuore.simt.special_registers import Dimensions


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


class CompiledModule:
    """Raises `PTXError` for text that is not PTX. Safe to use from several threads."""

    def __init__(self, text: str) -> None:
        self._module = ptx.parse(text)
        self._layout = layout = ModuleLayout(self._module)
        self._lock = threading.RLock()
        self._prepared: dict[str, FlatKernel] = {}
        self._native: dict[tuple[str, Dimensions], jit.NativeCode] = {}
        functions = self._module.functions.values()
        self.kernel_names = tuple(f.name for f in functions if f.is_kernel and f.body is not None)
        self.data_bytes = layout.data_bytes
        self.variables = {
            name: (offset, layout.variables[name].size) for name, offset in layout.offsets.items()
        }

    def initial_data(self, address: int) -> bytes:
        """The contents of the module's data segment, when it starts at `address`."""
        return self._layout.initial_data(address)

    def kernel(self, name: str) -> KernelInfo:
        """Raises `UnsupportedError` if the kernel uses anything that the CPU device lacks."""
        kernel = self._prepare(name)
        function, offsets = kernel.function, kernel.parameters.offsets
        most = _dimensions(function, "maxntid")
        digits = "".join(filter(str.isdigit, self._module.target[0]))
        return KernelInfo(
            name=name,
            parameters=tuple(
                ParameterInfo(offsets[p.name], p.size, p.type in ("f16", "f32", "f64") and not p.is_array)
                for p in function.parameters
            ),
            shared_bytes=kernel.static_shared_bytes,
            local_bytes=kernel.static_local_bytes,
            const_bytes=self._layout.const_bytes,
            max_threads=prod(most) if most else None,
            required_block=_dimensions(function, "reqntid"),
            required_cluster=_dimensions(function, "reqnctapercluster"),
            explicit_cluster="explicitcluster" in function.directives,
            ptx_target=int(digits or 0),
        )

    def specialize(self, name: str, block: Dimensions) -> jit.NativeCode:
        """Native code for one block shape. Its `address` is that of a `KernelImage`."""
        with self._lock:
            if (name, block) not in self._native:
                image = pipeline.generate(self._layout, self._prepare(name), block, jit.choose_target())
                self._native[name, block] = jit.load_object(image, IMAGE_SYMBOL)
            return self._native[name, block]

    def _prepare(self, name: str) -> FlatKernel:
        with self._lock:
            if name not in self._prepared:
                if name not in self.kernel_names:
                    raise InvalidValueError(
                        f"there is no kernel {name!r}; the module has {list(self.kernel_names)}"
                    )
                self._prepared[name] = pipeline.prepare(self._layout, self._module.functions[name])
            return self._prepared[name]


def _dimensions(function: ir.Function, directive: str) -> Dimensions | None:
    if directive not in function.directives:
        return None
    x, y, z, *_ = *function.directives[directive], 1, 1, 1
    return x, y, z
