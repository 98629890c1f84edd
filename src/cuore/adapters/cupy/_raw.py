"""`RawKernel` and `RawModule`.

CuPy knows nothing of a kernel's signature: it passes each argument's bytes. Here the kernel gets the same
bytes, and a launch raises where they would be read as a number of another kind.
"""

from collections.abc import Sequence
from functools import cached_property
from operator import index
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

import cuore
from cuore.adapters.cupy._absent import refuse
from cuore.adapters.cupy._array import ndarray
from cuore.adapters.cupy.cuda.compiler import compile_module
from cuore.adapters.cupy.cuda.device import cpu
from cuore.adapters.cupy.cuda.memory import MemoryPointer, UnownedMemory
from cuore.adapters.cupy.cuda.stream import Stream, get_current_stream
from cuore.errors import ArgumentError
from cuore.runtime.code.variables import Globals
from cuore.runtime.interop.parameters import ParameterRules
from cuore.status import Status

_PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_ATTRIBUTES = """
    max_threads_per_block shared_size_bytes const_size_bytes local_size_bytes num_regs ptx_version
    binary_version cache_mode_ca
"""


class RawModule:
    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Sequence[str] | None = None,
        jitify: bool = False,
    ) -> None:
        if (code is None) == (path is None):
            raise TypeError("Exactly one of `code` and `path` keyword arguments must be given.")
        if not isinstance(options, tuple):
            raise TypeError(f"options must be a tuple, not {type(options).__name__}")
        if backend not in ("nvrtc", "nvcc"):
            raise ValueError(f"Invalid backend {backend}")
        if name_expressions and (code is None or backend != "nvrtc"):
            raise ValueError("name_expressions need source code and the nvrtc backend")
        self.code, self.file_path, self.options, self.backend = code, path, options, backend
        self.enable_cooperative_groups = enable_cooperative_groups
        self.name_expressions = tuple(name_expressions or ())
        self._name = "RawModule"
        self._functions: dict[str, RawKernel] = {}

    @cached_property
    def _compiled(self) -> cuore.ObjectCode:
        if self.code is not None:
            return compile_module(self.code, self._name, self.options, self.backend, self.name_expressions)
        return cuore.ObjectCode.from_ptx(Path(self.file_path or ""), name=str(self.file_path))

    def compile(self, log_stream: Any = None) -> None:
        log = self._compiled._library.compiled.log
        if log_stream is not None:
            log_stream.write(log)

    def get_function(self, name: str) -> "RawKernel":
        if name not in self._functions:  # What is set on a kernel lasts as long as its module.
            kernel = RawKernel("", name)
            kernel._module = self
            kernel.compile()
            self._functions[name] = kernel
        return self._functions[name]

    def get_global(self, name: str) -> MemoryPointer:
        buffer = Globals(self._name, [self._compiled._library]).buffer(name)
        return MemoryPointer(UnownedMemory(int(buffer.handle), buffer.size, buffer), 0)

    def _find(self, name: str) -> cuore.Kernel:
        """CuPy finds a kernel by its symbol or its name expression, and not by its name in C++."""
        kernel = self._compiled.get_kernel(name)
        if name != kernel._lowered_name and name not in self.name_expressions:
            raise Status.NOT_FOUND.error(
                f'named symbol not found: {name}; declare it extern "C", or list it in name_expressions'
            )
        return kernel


class RawKernel:
    def __init__(
        self, code: str, name: str, options: tuple[str, ...] = (), backend: str = "nvrtc", **more: Any
    ) -> None:
        self.name = name
        self._module = RawModule(code=code, options=options, backend=backend, **more)
        self._module._name = f"{name}.cu"
        self.preferred_shared_memory_carveout = -1

    @cached_property
    def _kernel(self) -> cuore.Kernel:
        return self._module._find(self.name)

    @cached_property
    def max_dynamic_shared_size_bytes(self) -> int:
        """A program assigns to it to opt in to more."""
        return cpu().properties.max_shared_memory_per_block - self._kernel.attributes.shared_size_bytes

    @property
    def attributes(self) -> dict[str, int]:
        names = *_ATTRIBUTES.split(), "max_dynamic_shared_size_bytes", "preferred_shared_memory_carveout"
        return {name: getattr(self, name) for name in names}

    def compile(self, log_stream: Any = None) -> None:
        self._module.compile(log_stream)
        self._kernel  # noqa: B018  Finding the kernel may fail too.

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[Any],
        *,
        shared_mem: int = 0,
        stream: Stream | None = None,
    ) -> None:
        if not isinstance(grid, tuple) or not isinstance(block, tuple):
            raise TypeError("the grid and the block must be tuples")
        if shared_mem > self.max_dynamic_shared_size_bytes:
            raise Status.INVALID_VALUE.error(
                f"{self.name}: {shared_mem} bytes of dynamic shared memory are over the kernel's "
                f"{self.max_dynamic_shared_size_bytes}; raise its max_dynamic_shared_size_bytes"
            )
        config = cuore.LaunchConfig(
            grid=tuple(max(1, int(length)) for length in grid),
            block=tuple(max(1, int(length)) for length in block),
            shmem_size=index(shared_mem),
            is_cooperative=self._module.enable_cooperative_groups,
        )
        launch(self._kernel, config, args, stream)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernel"}

    def __getattr__(self, name: str) -> Any:
        if name in _ATTRIBUTES.split():
            return int(getattr(self._kernel.attributes, name))
        if name in ("code", "options", "backend", "enable_cooperative_groups"):
            return getattr(self._module, name)
        return refuse("cupy.RawKernel", name)


def launch(
    kernel: cuore.Kernel, config: cuore.LaunchConfig, args: Sequence[Any], stream: Stream | None
) -> None:
    """As on a GPU, arguments beyond the kernel's own are ignored."""
    queue, parameters = (stream or get_current_stream())._stream, kernel._rules(cpu().context).parameters
    cuore.launch(queue, config, kernel, *map(_argument, parameters, args))


def _argument(rules: ParameterRules, value: Any) -> Any:
    if isinstance(value, ndarray):
        begin, end = byte_bounds(value._host)
        if begin != value.data.ptr or not value.size:
            return value.data.ptr
        return cuore.Buffer.from_handle(begin, end - begin, owner=value)
    if value is None or isinstance(value, MemoryPointer):
        return value and value.ptr
    if not isinstance(value, np.generic | np.ndarray):
        kind = next((kind for python, kind in _PYTHON_SCALARS.items() if isinstance(value, python)), None)
        if kind is None:
            raise _refusal(rules, f"a {type(value).__name__}; pass a CuPy array or a number")
        value = kind(value)
    if value.size != 1 or (value.ndim and rules.kind == "pointer" and value.dtype.kind not in "iu"):
        raise _refusal(rules, "a NumPy array, which is the host's; move it to the device with cupy.asarray")
    content: bytes = value.tobytes()[: rules.size]
    if rules.kind in ("aggregate", "vector") and len(content) == rules.size:
        return content
    wanted = np.dtype(rules.dtype if rules.kind == "number" else f"u{min(rules.size, 8)}")
    if len(content) == wanted.itemsize == rules.size:
        seen = np.frombuffer(content, wanted)[0]
        are_integers = {wanted.kind, value.dtype.kind} <= set("biu")
        if are_integers or wanted == value.dtype or rules.kind == "untyped" or seen.item() == value.item():
            return seen
    advice = f"; pass cupy.{wanted}(...)" if rules.kind == "number" else ""
    raise _refusal(rules, f"{value!r}, whose bytes CuPy passes unconverted{advice}")


def _refusal(rules: ParameterRules, complaint: str) -> Exception:
    return Status.INVALID_VALUE.error(f"{rules.subject} got {complaint}", ArgumentError)
