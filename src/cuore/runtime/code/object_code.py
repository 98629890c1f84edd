"""Compiled device code."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from cuore import _native, stored
from cuore.compiler.images import check_image, extract_ptx
from cuore.compiler.pipeline import from_ptx
from cuore.compiler.signature import KernelSymbol, find_kernel, parse_symbol
from cuore.errors import InvalidValueError
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.code.library import Library
from cuore.runtime.device import Device
from cuore.stored import plain
from cuore.typing import ObjectCodeFormatType

_Module = bytes | bytearray | memoryview | str | os.PathLike[str]
_Symbols = Mapping[str, str | bytes] | None


class _Record(NamedTuple):
    """What a pickle holds besides the library. That of a kernel has its symbol and signature."""

    name: str
    kernel: tuple[str, str] | None = None


class ObjectCode:
    """Device code, from `Program.compile`, `Linker.link` or a `from_*` constructor.

    It loads on first use, on each device. Code compiled with no explicit `arch` keeps its source, also
    through pickling, and is compiled again for another kind of device. Each object has its own copy of the
    code's variables, and so equals only itself.
    """

    _kernel_type: ClassVar[type[Kernel]] = Kernel
    _name: str
    _library: Library

    def __init__(self) -> None:
        raise RuntimeError(
            "an ObjectCode comes from Program.compile or from a constructor such as from_cubin"
        )

    @classmethod
    def _create(cls, library: Library, name: str) -> Self:
        self = object.__new__(cls)
        self._library, self._name = library, name
        return self

    @classmethod
    def _wrap(cls, module: _Module, code_type: str, name: str, symbol_mapping: _Symbols) -> Self:
        if isinstance(module, bytes | bytearray | memoryview):
            code = bytes(module)
        elif isinstance(module, str) and "\n" in module:
            raise InvalidValueError("a str is taken for a file's path; pass the code itself as bytes")
        else:
            code = Path(module).read_bytes()
        check_image(code, name or "the code")
        ptx = extract_ptx(code) if code_type != "library" else None
        symbols = tuple((key, os.fsdecode(symbol)) for key, symbol in (symbol_mapping or {}).items())
        compiled = replace(from_ptx(code, (ptx or "").encode(errors="replace")), lowered_names=symbols)
        return cls._create(Library(compiled, code_type), name)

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
        """The code's bytes, as a file of its type would hold them."""
        return self._library.compiled.code

    @property
    def name(self) -> str:
        """What errors and the linker call it."""
        return self._name

    @property
    def code_type(self) -> ObjectCodeFormatType:
        """Its format, such as "ptx" or "cubin"."""
        return ObjectCodeFormatType(self._library.code_type)

    @property
    def symbol_mapping(self) -> dict[str, bytes]:
        """The symbol of each name expression."""
        return {name: symbol.encode() for name, symbol in self._library.compiled.lowered_names}

    @property
    def handle(self) -> int:
        """The driver's `CUlibrary`. Reading it loads the code."""
        return self._library.on(_native.current_context()).handle

    def get_module(self) -> int:
        """The driver's `CUmodule` in the current context. It is valid while this object lives."""
        return self._library.on(_native.current_context()).module_handle

    def get_kernel(self, name: str | bytes) -> Kernel:
        """Return a kernel by its C++ name, name expression or symbol; an overload, by its signature.

        For example "saxpy", "blas::scale<float>" or "fill(float*, int)".
        """
        return self._kernel(self._find(os.fsdecode(name)))

    def _find(self, name: str) -> KernelSymbol:
        compiled = self._library.compiled_for(Device())
        symbol = dict(compiled.lowered_names).get(name, name)
        return find_kernel(self._symbols(), symbol, self._name or "the code")

    def _symbols(self) -> list[KernelSymbol]:
        kernels = {each.symbol: each for each in self._library.compiled_for(Device()).kernels}
        # Without source or PTX, there is no full list of the kernels but the device's.
        if self._library.source is None and not self._library.compiled.is_listed:
            symbols = self._library.on(_native.current_context()).kernel_names
            return [kernels.get(each) or KernelSymbol(each, parse_symbol(each).name) for each in symbols]
        return list(kernels.values())

    def _kernel(self, found: KernelSymbol, *, load: bool = True) -> Kernel:
        kernel = self._kernel_type._create(
            self._library, found.symbol, found.name, lambda: found.parameters, load=load
        )
        kernel._reduce = partial(self._reduce, (found.symbol, found.signature))
        return kernel

    def _kernel_again(self, symbol: str, signature: str) -> Kernel:
        """The symbol of a kernel with internal linkage may change when it is compiled again."""
        if all(each.symbol != symbol for each in self._symbols()):
            known = (each.signature for each in self._library.compiled.kernels if each.symbol == symbol)
            symbol = next(known, signature)
        return self._kernel(self._find(symbol), load=False)

    def _reduce(self, kernel: tuple[str, str] | None = None) -> tuple[Any, ...]:
        kind = next(each for each in type(self).__mro__ if stored.public_name(each))
        return stored.reduce(kind, _Record(self._name, kernel), library=self._library)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce()

    @classmethod
    def _restore(cls, data: bytes, library: Library) -> Self | Kernel:
        name, kernel = plain.loads(_Record, data)
        self = cls._create(library, name)
        return self._kernel_again(*kernel) if kernel else self

    def __repr__(self) -> str:
        return f"<ObjectCode {self._name!r}: {self.code_type}, {len(self.code)} bytes>"
