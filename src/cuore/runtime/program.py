"""Source code on its way to the compiler."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol, Self

from cuore.compiler.pipeline import compile_source
from cuore.compiler.source import Source, Target, split_arch
from cuore.errors import InvalidValueError, UnsupportedError
from cuore.runtime.device import Device
from cuore.runtime.object_code import Flavor, ObjectCode
from cuore.runtime.options import read_options
from cuore.runtime.program_options import ProgramOptions, spell_flags

_COMPILERS = {"c++": "NVRTC", "ptx": "nvJitLink"}


class _Writable(Protocol):
    def write(self, text: str, /) -> object: ...


class Program:
    """CUDA C++ (`code_type="c++"`) or PTX (`"ptx"`) to compile. CUDA's headers are found without options.

    `options` is a `ProgramOptions` or a dict of its fields. With an explicit `arch`, no device is needed.
    """

    def __init__(
        self, code: str, code_type: str, options: ProgramOptions | Mapping[str, Any] | None = None
    ) -> None:
        language = code_type.lower()
        if language == "nvvm":
            raise UnsupportedError("cuore does not compile NVVM IR; turn it into PTX with libNVVM first")
        if language not in _COMPILERS:
            raise InvalidValueError(f'code_type must be "c++" or "ptx", not {code_type!r}')
        if not isinstance(code, str):
            raise TypeError(f"code must be a str, not {type(code).__name__}")
        options = read_options(ProgramOptions, options)
        if options.arch is not None:
            split_arch(options.arch)
        self._arch = options.arch
        self._source = Source(
            code,
            options.name or "default_program",
            "ptx" if language == "ptx" else "c++",
            spell_flags(options, _COMPILERS[language].lower()),
            tuple((options.headers or {}).items()),
        )
        self._pch_status: str | None = None
        self._is_closed = False

    def compile(
        self, target_type: Target, name_expressions: Iterable[str] = (), logs: _Writable | None = None
    ) -> ObjectCode:
        """Compile to "ptx", "cubin" or "ltoir". A cubin carries its PTX, so it runs on the CPU too.

        `name_expressions` are the templates to instantiate, such as "scale<float>". Warnings are written to
        `logs`; errors are raised as `NVRTCError`.
        """
        if self._is_closed:
            raise InvalidValueError(f"the program {self._source.name} is closed")
        if target_type not in ("ptx", "cubin", "ltoir"):
            raise InvalidValueError(f'target_type must be "ptx", "cubin" or "ltoir", not {target_type!r}')
        expressions = [name_expressions] if isinstance(name_expressions, str) else name_expressions
        source = replace(self._source, name_expressions=tuple(dict.fromkeys(expressions)))
        made_for, arch = None, self._arch
        if arch is None:
            made_for = Flavor.of(Device())
            arch = made_for.arch
        compiled = compile_source(source, arch, target_type)
        self._pch_status = compiled.pch_status
        if logs is not None and compiled.log:
            logs.write(compiled.log)
        return ObjectCode._create(compiled, target_type, source.name, source, made_for)

    @property
    def backend(self) -> str:
        """The library that compiles it: "NVRTC" or "nvJitLink"."""
        return _COMPILERS[self._source.language]

    @property
    def pch_status(self) -> str | None:
        """Whether the last compilation's precompiled header was "created", "not_attempted" or "failed"."""
        return self._pch_status

    @property
    def is_closed(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        """End the program's use. Code compiled from it stays valid."""
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Program {self._source.name!r}: {self._source.language}>"
