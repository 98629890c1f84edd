"""Compiled device code."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from cuore.compiler.images import check_cubin, extract_ptx
from cuore.compiler.pipeline import compile_source, untyped_kernels
from cuore.compiler.signature import KernelSymbol, find_kernel, parse_symbol
from cuore.compiler.source import Compiled, Source, Target
from cuore.errors import InvalidValueError
from cuore.runtime.device import Device
from cuore.runtime.kernel import Kernel
from cuore.runtime.library import Library

_PICKLE_FORMAT = 1

_Module = bytes | bytearray | memoryview | str | os.PathLike[str]
_Symbols = Mapping[str, str | bytes] | None


class Flavor(NamedTuple):
    """The code that a device runs best."""

    arch: str
    target: Target

    @classmethod
    def of(cls, device: Device) -> Self:
        # A GPU's driver refuses PTX from a compiler newer than itself, and the CPU has no use for SASS.
        return cls(f"sm_{device.arch}", device.code_type)


@dataclass(frozen=True)
class _Build:
    compiled: Compiled
    library: Library

    @classmethod
    def of(cls, compiled: Compiled) -> Self:
        return cls(compiled, Library(compiled.code))


class ObjectCode:
    """Device code, from `Program.compile` or a `from_*` constructor. It loads on first use, on each device.

    Code compiled with no explicit `arch` keeps its source, also through pickling, and is compiled again when
    a kernel is asked for on another kind of device.
    """

    _name: str
    _code_type: str
    _source: Source | None
    _made_for: Flavor | None
    _original: _Build
    _rebuilds: dict[Flavor, _Build]
    _lock: threading.Lock

    def __init__(self) -> None:
        raise RuntimeError(
            "an ObjectCode comes from Program.compile or from a constructor such as from_cubin"
        )

    @classmethod
    def _create(
        cls,
        compiled: Compiled,
        code_type: str,
        name: str,
        source: Source | None = None,
        made_for: Flavor | None = None,
    ) -> Self:
        """`made_for` is the device whose architecture was taken, if the user named none."""
        self = object.__new__(cls)
        self._name, self._code_type, self._source, self._made_for = name, code_type, source, made_for
        self._original, self._rebuilds, self._lock = _Build.of(compiled), {}, threading.Lock()
        return self

    @classmethod
    def _wrap(cls, module: _Module, code_type: str, name: str, symbol_mapping: _Symbols) -> Self:
        if isinstance(module, bytes | bytearray | memoryview):
            code = bytes(module)
        elif isinstance(module, str) and "\n" in module:
            raise InvalidValueError("a str is taken for a file's path; pass the code itself as bytes")
        else:
            code = Path(module).read_bytes()
        check_cubin(code, name or "the code")
        ptx = extract_ptx(code)
        symbols = tuple((key, os.fsdecode(symbol)) for key, symbol in (symbol_mapping or {}).items())
        compiled = Compiled(code, kernels=untyped_kernels(ptx) if ptx else (), lowered_names=symbols)
        return cls._create(compiled, code_type, name)

    @classmethod
    def from_cubin(cls, module: _Module, *, name: str = "", symbol_mapping: _Symbols = None) -> Self:
        """Wrap a cubin, given as bytes or as a file's path."""
        return cls._wrap(module, "cubin", name, symbol_mapping)

    @classmethod
    def from_ptx(cls, module: _Module, *, name: str = "", symbol_mapping: _Symbols = None) -> Self:
        """Wrap PTX, given as bytes or as a file's path."""
        return cls._wrap(module, "ptx", name, symbol_mapping)

    @classmethod
    def from_ltoir(cls, module: _Module, *, name: str = "", symbol_mapping: _Symbols = None) -> Self:
        """Wrap LTO-IR, given as bytes or as a file's path."""
        return cls._wrap(module, "ltoir", name, symbol_mapping)

    @classmethod
    def from_fatbin(cls, module: _Module, *, name: str = "", symbol_mapping: _Symbols = None) -> Self:
        """Wrap a fatbin, given as bytes or as a file's path."""
        return cls._wrap(module, "fatbin", name, symbol_mapping)

    @classmethod
    def from_object(cls, module: _Module, *, name: str = "", symbol_mapping: _Symbols = None) -> Self:
        """Wrap a host object file that holds device code, given as bytes or as a file's path."""
        return cls._wrap(module, "object", name, symbol_mapping)

    @classmethod
    def from_library(cls, module: _Module, *, name: str = "", symbol_mapping: _Symbols = None) -> Self:
        """Wrap a host library that holds device code, given as bytes or as a file's path."""
        return cls._wrap(module, "library", name, symbol_mapping)

    @property
    def code(self) -> bytes:
        return self._original.compiled.code

    @property
    def name(self) -> str:
        return self._name

    @property
    def code_type(self) -> str:
        return self._code_type

    @property
    def symbol_mapping(self) -> dict[str, bytes]:
        """The symbol of each name expression."""
        return {name: symbol.encode() for name, symbol in self._original.compiled.lowered_names}

    @property
    def handle(self) -> int:
        """The driver's `CUlibrary`. Reading it loads the code."""
        return self._current_build().library.handle

    def get_kernel(self, name: str | bytes) -> Kernel:
        """Return a kernel by its C++ name, name expression or symbol; an overload, by its signature.

        For example "saxpy", "blas::scale<float>" or "fill(float*, int)".
        """
        build, name = self._current_build(), os.fsdecode(name)
        symbol = dict(build.compiled.lowered_names).get(name, name)
        # Code without PTX has no list of its kernels but the driver's.
        kernels = build.compiled.kernels or [
            KernelSymbol(each, parse_symbol(each).name) for each in build.library.kernel_names()
        ]
        found = find_kernel(kernels, symbol, self._name or "the code")
        return Kernel._create(build.library, found.symbol, found.name, lambda: found.parameters)

    @property
    def _kernels(self) -> tuple[KernelSymbol, ...]:
        return self._original.compiled.kernels

    def _current_build(self) -> _Build:
        if self._code_type not in ("cubin", "ptx", "fatbin"):
            raise InvalidValueError(f'code of type "{self._code_type}" must be linked before it can run')
        if self._source is None or self._made_for is None:
            return self._original
        flavor = Flavor.of(Device())
        # Every cubin of ours carries its PTX, so it also serves a device that wants PTX.
        if flavor in (self._made_for, (self._made_for.arch, "ptx"), (self._made_for.arch, self._code_type)):
            return self._original
        with self._lock:
            if flavor not in self._rebuilds:
                self._rebuilds[flavor] = _Build.of(compile_source(self._source, *flavor))
            return self._rebuilds[flavor]

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self._original.compiled, self._code_type, self._name, self._source, self._made_for)
        return _unpickle, (_PICKLE_FORMAT, *state)

    def __repr__(self) -> str:
        return f"<ObjectCode {self._name!r}: {self._code_type}, {len(self.code)} bytes>"


def _unpickle(version: int, *state: Any) -> ObjectCode:
    if version != _PICKLE_FORMAT:
        raise InvalidValueError(
            f"this ObjectCode was pickled in format {version}, and this cuore reads {_PICKLE_FORMAT}; "
            "use the same version of cuore on both sides, or compile it again"
        )
    return ObjectCode._create(*state)
