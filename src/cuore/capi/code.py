"""The objects behind the handles of modules, libraries, functions and kernels."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

from cuore.backends import tool
from cuore.backends.base import Function as BackendFunction
from cuore.backends.base import LoadedCode, Variable
from cuore.capi import cdata, state
from cuore.compiler.signature import parse_symbol
from cuore.compiler.source import Compiled
from cuore.compiler.text import encode
from cuore.runtime.code.kernel import _BY_HANDLE, Kernel
from cuore.runtime.code.library import DeviceTarget, Library
from cuore.status import Status

INVALID_DEVICE_FUNCTION = 98
_INVALID_SYMBOL = 13
_SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10
_MOST_ARGUMENT_BYTES = 32764


class Module:
    """A CUmodule or a CUlibrary. Its PTX is read when it is first used."""

    def __init__(self, read_ptx: Callable[[], str]) -> None:
        self._read_ptx = read_ptx
        self.handle = 0
        self.functions: dict[str, Function] = {}
        self.handles: list[int] = []
        """Those of its kernels and variables, which end with it."""
        self.managed: list[tuple[int, str]] = []
        """For each `__managed__` variable, where the host keeps its address."""

    @cached_property
    def library(self) -> Library:
        # Naming a target says that the code has been assembled, so it is not checked again, which is slow.
        return Library(Compiled(encode(self._read_ptx())), "ptx", made_for=DeviceTarget("sm_90", "ptx"))

    @property
    def loaded(self) -> LoadedCode:
        return self.library.on(state.current().device.context)

    def variable(self, name: str) -> Variable:
        if (found := self.loaded.variable(name)) is None:
            raise Status.NOT_FOUND.error(f"the module has no variable {name}")
        return found

    def function(self, name: str, handle: int = 0) -> "Function":
        if name not in self.functions:
            self.functions[name] = Function(self, name, handle)
            self.handles.append(self.functions[name].handle)
        return self.functions[name]

    def keep(self, owner: state.Context | None) -> int:
        self.handle = state.keep(self, owner=owner)
        return self.handle

    def is_managed(self, name: str) -> bool:
        pattern = rb"\.attribute\(\s*\.managed\s*\)[^;=]*\s%s\b" % re.escape(encode(name))
        return re.search(pattern, self.library.compiled.code) is not None

    def place_managed_variables(self) -> None:
        for pointer, name in self.managed:
            variable = self.variable(name)
            state.MANAGED_VARIABLES.pop(cdata.word(pointer), None)
            state.MANAGED_VARIABLES[variable.address] = variable.size
            cdata.put_word(pointer, variable.address)
            self.handles.append(state.keep(Symbol(self, name), variable.address))

    def reload(self, context: state.Context) -> None:
        """Have its variables start afresh, as they do after a reset."""
        if "library" not in vars(self):
            return
        self.library.variables.loaded(context.device.context).pop(self.library, None)
        self.place_managed_variables()
        for function in self.functions.values():
            if "kernel" in vars(function):
                function.kernel._forget_code(context.device.context)
            vars(function).pop("most_dynamic_bytes", None)

    def close(self) -> None:
        for handle in self.handles:
            if getattr(state.OBJECTS.get(handle), "module", None) is self:
                del state.OBJECTS[handle]


OPT_INS: "WeakKeyDictionary[Kernel, int]" = WeakKeyDictionary()
"""The dynamic shared memory that the program has allowed each kernel, which outlasts a `Function`."""


def default_dynamic_bytes(static_bytes: int) -> int:
    return max(_SHARED_BYTES_WITHOUT_OPT_IN - static_bytes, 0)


class Function:
    """A CUfunction, a CUkernel, or the stub of a `__global__` function."""

    block, shared_bytes, arguments = (1, 1, 1), 0, b""  # For `cuLaunchGrid`.

    def __init__(self, module: Module, name: str, handle: int) -> None:
        self.module, self.name = module, name
        self.handle = state.keep(self, handle)
        self.settings: dict[str, int] = {}
        """The attributes that the program has set."""

    @cached_property
    def kernel(self) -> Kernel:
        state.current()
        kernel = Kernel._create(self.module.library, self.name, parse_symbol(self.name).name)
        if tool.is_asked_by_environment():
            kernel._parameter_names = _parameter_names(kernel, self.module)
        return kernel

    @property
    def backend(self) -> BackendFunction:
        return self.kernel._function(state.current().device.context)

    @cached_property
    def most_dynamic_bytes(self) -> int:
        """The dynamic shared memory that a launch may ask for. A program raises it to opt in to more."""
        return default_dynamic_bytes(self.backend.limits.static_shared_bytes)

    def set_arguments(self, offset: int, value: bytes) -> None:
        if not 0 <= offset <= _MOST_ARGUMENT_BYTES - len(value):
            raise Status.INVALID_VALUE.error(
                f"a kernel's arguments take at most {_MOST_ARGUMENT_BYTES} bytes"
            )
        self.arguments = (
            self.arguments[:offset].ljust(offset, b"\0") + value + self.arguments[offset + len(value) :]
        )


def _parameter_names(kernel: Kernel, module: Module) -> tuple[str, ...]:
    """For a tool's reports. They are read from the user's files that the PTX's line table names."""
    from cuore.tools.subjects import Subject

    subject, texts = Subject(kernel.name, None, kernel._function().slots), []
    for name in re.findall(rb'\.file\s+\d+\s+"([^"\n]+)"', module.library.compiled.code):
        with suppress(OSError):
            if subject.is_users(os.fsdecode(name)) and (path := Path(os.fsdecode(name))).is_file():
                texts.append(path.read_text(errors="replace"))
    return subject.names_in("\n".join(texts))


class Symbol:
    """The host's shadow of a `__device__` or `__constant__` variable."""

    def __init__(self, module: Module, name: str) -> None:
        self.module, self.name = module, name


def _adopt(library: Library) -> Module:
    module = Module(str)
    module.library = library
    return module


def function_of(handle: int) -> Function:
    """In a Python process, the handle may be from cuore's own `Kernel.handle`."""
    if isinstance(found := state.OBJECTS.get(handle), Function):
        return found
    if (kernel := _BY_HANDLE.get(handle)) is None or not isinstance(kernel._library, Library):
        raise state.failure(Status.INVALID_HANDLE if handle else INVALID_DEVICE_FUNCTION, "that is no kernel")
    function = _adopt(kernel._library).function(kernel._lowered_name)
    del state.OBJECTS[function.handle]  # It must not keep the kernel alive.
    function.kernel = kernel
    most = state.current().device.properties.max_shared_memory_per_block_optin  # cuore opts in by itself.
    function.most_dynamic_bytes = OPT_INS.get(kernel, most - function.backend.limits.static_shared_bytes)
    return function


def module_of(handle: int) -> Module:
    """The same for the `ObjectCode.handle` of a kernel whose handle has been read."""
    if handle not in state.OBJECTS:
        for kernel in list(_BY_HANDLE.values()):
            if isinstance(kernel._library, Library) and not kernel._is_stale:
                module = _adopt(kernel._library)
                if handle in (module.loaded.handle, module.loaded.module_handle):
                    return module
    return state.find(handle, Module)


def variable_of(symbol: int) -> Variable:
    if not isinstance(found := state.OBJECTS.get(symbol), Symbol):
        raise state.failure(
            _INVALID_SYMBOL, "a symbol is a __device__ or __constant__ variable itself, without & or quotes"
        )
    return found.module.variable(found.name)
