"""A PTX module on its way through the compiler. Importing this brings in the parser, the passes and LLVM."""

from __future__ import annotations

from math import prod

from cuore import ptx
from cuore.errors import InvalidValueError
from cuore.ptx import ir
from cuore.simt import jit, pipeline
from cuore.simt.descriptions import Dimensions, KernelInfo, ModuleInfo, ParameterInfo
from cuore.simt.flatten import FlatKernel
from cuore.simt.layout import ModuleLayout

# What `ptxas` allows for compute capability 9.0.
_MAX_CONST_BYTES = 64 << 10
_MAX_STATIC_SHARED_BYTES, _MAX_STATIC_SHARED_BYTES_90A = 48 << 10, 227 << 10
_MAX_PARAMETER_BYTES, _MAX_PARAMETER_BYTES_BEFORE_ISA_8_1 = 32764, 4352


class Translation:
    def __init__(self, text: str) -> None:
        self._module = ptx.parse(text)
        self._layout = ModuleLayout(self._module)
        self._prepared: dict[str, FlatKernel] = {}
        _require_within("the module", "constant memory", self._layout.const_bytes, _MAX_CONST_BYTES)

    def describe_module(self) -> ModuleInfo:
        layout = self._layout
        placed = [(offset, layout.variables[name]) for name, offset in layout.offsets.items()]
        return ModuleInfo(
            tuple(f.name for f in self._module.functions.values() if f.is_kernel and f.body is not None),
            layout.data_bytes,
            {variable.name: (offset, variable.size) for offset, variable in placed},
            [(offset, variable.data) for offset, variable in placed if variable.data],
            [layout.fixup(offset, each) for offset, variable in placed for each in variable.relocations],
        )

    def describe_kernel(self, name: str) -> KernelInfo:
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
            ptx_target=int(digits[:4] or 0),
        )

    def generate(self, name: str, block: Dimensions) -> bytes:
        """An object file for one block shape."""
        return pipeline.generate(self._layout, self._prepare(name), block, jit.choose_target())

    def generate_checked(self, name: str, block: Dimensions, label: str) -> bytes:
        kernel = pipeline.prepare(self._layout, self._module.functions[name], checked=True)
        return pipeline.generate(self._layout, kernel, block, jit.choose_target(), label)

    def _prepare(self, name: str) -> FlatKernel:
        if name not in self._prepared:
            module = self._module
            kernel = pipeline.prepare(self._layout, module.functions[name])
            most = _MAX_STATIC_SHARED_BYTES_90A if "sm_90a" in module.target else _MAX_STATIC_SHARED_BYTES
            _require_within(name, "static shared memory", kernel.static_shared_bytes, most)
            most = _MAX_PARAMETER_BYTES if module.version >= (8, 1) else _MAX_PARAMETER_BYTES_BEFORE_ISA_8_1
            _require_within(name, "parameters", kernel.parameters.end, most)
            self._prepared[name] = kernel
        return self._prepared[name]


def _require_within(user: str, what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidValueError(
            f"{user} has {size} bytes of {what}, and the limit is {limit}",
            code=218,
            name="CUDA_ERROR_INVALID_PTX",
        )


def _dimensions(function: ir.Function, directive: str) -> Dimensions | None:
    if directive not in function.directives:
        return None
    x, y, z, *_ = *function.directives[directive], 1, 1, 1
    return x, y, z
