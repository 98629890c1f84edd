"""The high-level API: from CUDA C++ to kernels that can be called."""

import os
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuore import _moved, stored
from cuore.compiler.images import is_ptx
from cuore.compiler.reflection.type_lookup import find_layout
from cuore.compiler.signature import NameNotFoundError, not_found
from cuore.compiler.source import Target
from cuore.compiler.text import decode, encode, read_text, tidy
from cuore.compiler.warning import warn_of
from cuore.errors import InvalidValueError, NVRTCError
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.code.object_code import ObjectCode
from cuore.runtime.code.program import build, make_source, with_expressions
from cuore.runtime.code.program_options import ProgramOptions
from cuore.runtime.code.variables import Globals
from cuore.runtime.device import Device
from cuore.runtime.options import read_options

if TYPE_CHECKING:
    import numpy as np

# No program is one word, or one line without a semicolon or a brace that ends as a file's name does.
_FILE_NAME = re.compile(r"(?!//)([\w./~-]+|(?!#)[^\n;{}]*\.[A-Za-z]\w{0,5})")
_FUNCTION_NAME = re.compile(r"\b(?!__)(\w++)\s*+\(")
_BINARIES = {".cubin": ObjectCode.from_cubin, ".fatbin": ObjectCode.from_fatbin}


class Module:
    """The kernels of one program, launched as `module.name[grid, block](*arguments)`.

    Where an attribute will not do, subscript it: `module["blas::scale<float>"]`, which instantiates the
    template if need be, or for one of several overloads, `module["fill(float*, int)"]`.

    A module and its kernels pickle, and then run on whatever device the receiver has. The values of its
    variables travel with them.
    """

    def __init__(
        self, code: ObjectCode, arch: str | None = None, instances: Sequence[ObjectCode] = ()
    ) -> None:
        self._code, self._arch = code, arch
        self._builds = [code, *instances]
        self._libraries = [each._library for each in self._builds]
        self._loaded: dict[tuple[str, Device], Kernel] = {}
        self._dtypes: dict[str, np.dtype[Any]] = {}
        self._lock = threading.Lock()

    @property
    def kernels(self) -> list[Kernel]:
        """Every kernel, with the templates that have been instantiated so far."""
        found: dict[str, Kernel] = {}
        for code in self._builds:
            for each in code._symbols():
                found.setdefault(each.signature, code._kernel(each, load=False))
        return list(found.values())

    @property
    def globals(self) -> Globals:
        """The variables, read as `module.globals["name"]` and written by assigning to that."""
        return Globals(self._code.name, self._libraries)

    def dtype(self, name: str) -> "np.dtype[Any]":
        """The NumPy dtype that is laid out as the C++ type `name`, such as "Particle" or "Box<int>".

        A struct or a vector is a record with the same names. An enum is an integer, and a pointer uint64.
        """
        from cuore.runtime.interop.records import dtype_of

        if not isinstance(name, str):
            raise TypeError(f"a type's name is a str, not {name!r}")
        if name not in self._dtypes:
            library = self._code._library
            arch = self._arch or f"sm_{Device().arch}"
            self._dtypes[name] = dtype_of(
                find_layout(name, library.compiled_for(Device()), library.source, arch)
            )
        return self._dtypes[name]

    def __getitem__(self, name: str) -> Kernel:
        key = name, Device()
        kernel = self._loaded.get(key)
        if kernel is None or kernel._is_stale:
            if not isinstance(name, str):
                raise TypeError(
                    f"a module takes a kernel's name, not {name!r}; write module.name[grid, block]"
                )
            with self._lock:
                kernel = self._loaded[key] = self._find(name)
        return kernel

    def _find(self, name: str) -> Kernel:
        has_arguments = "<" in name
        # A template's bare name must not come to mean whichever instance was asked for first.
        for code in self._builds if has_arguments else [self._code]:
            try:
                symbol = code._find(name)
            except NameNotFoundError:
                continue
            return code._kernel(symbol)
        source, templates = self._code._library.source, self._templates()
        stem = name.partition("<")[0].rpartition("::")[2].strip()
        if has_arguments and source is not None and source.language == "c++":
            try:
                code = build(
                    with_expressions(source, name), self._arch, _target(self._arch), base=self._code._library
                )
            except NVRTCError as error:
                if stem in templates or not re.search(r"is undefined|has no member", str(error)):
                    raise
            else:
                warn_of(code._library.compiled.log, except_in=self._code._library.compiled.log)
                kernel = code.get_kernel(name)
                self._builds.append(code)
                self._libraries.append(code._library)
                return kernel
        if stem in templates:
            raise NameNotFoundError(
                f'{stem} is a template; give its arguments, as in module["{stem}<float>"]'
            )
        if self._is_variable(name):
            raise NameNotFoundError(f'{name} is a variable and not a kernel; write module.globals["{name}"]')
        if name in ("get_kernel", "get_function"):  # As cuda.core, CuPy and PyCUDA have it.
            raise NameNotFoundError(f'a Module has no {name}; write module.name or module["name"]')
        arguments = name[name.index("<") :] if has_arguments else "<...>"
        names = [each.name for each in self._code._symbols()] + [each + arguments for each in templates]
        raise not_found(self._code.name, name, names)

    def _templates(self) -> set[str]:
        """A guess from the text, for error messages."""
        source = self._code._library.source
        texts = (source.text, *(text for _, text in source.headers)) if source else ()
        heads = (head for text in texts if "__global__" in text for head in re.split("[;{}]", text))
        parts = (head.partition("__global__") for head in heads)
        names = (_FUNCTION_NAME.search(after) for before, _, after in parts if "template" in before)
        return {name[1] for name in names if name}

    def __getattr__(self, name: str) -> Kernel:
        # Notebooks and `copy` look for hooks by such names, which must not start a device.
        if name.startswith("_") and (name == "_code" or name not in self._names()):
            raise AttributeError(name)
        try:
            return self[name]
        except NameNotFoundError as error:
            raise AttributeError(str(error)) from None

    def __setattr__(self, name: str, value: object) -> None:
        # As a plain attribute it would leave the kernels with the old value, and say nothing.
        if not name.startswith("_") and self._is_variable(name):
            raise AttributeError(f'{name} is a variable of the device; write module.globals["{name}"] = ...')
        super().__setattr__(name, value)

    def _is_variable(self, name: str) -> bool:
        return any(each.name == name for each in self._code._library.compiled.variables)

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except NameNotFoundError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        """A name for each of `kernels`; an overloaded one has its parameters."""
        found = {each.signature: each.name for code in self._builds for each in code._symbols()}
        uses = Counter(found.values())
        return (name if uses[name] == 1 else signature for signature, name in found.items())

    def _names(self) -> set[str]:
        kernels = self._code._library.compiled.kernels
        return {kernel.name.partition("<")[0].rpartition("::")[2] for kernel in kernels}

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._names()})

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduce(Module, code=self._code, arch=self._arch, instances=self._builds[1:])

    def __repr__(self) -> str:
        kernels = (kernel.signature for library in self._libraries for kernel in library.compiled.kernels)
        return f"<Module {self._code.name!r}: {', '.join(dict.fromkeys(kernels)) or 'no kernels'}>"


def compile(  # noqa: A001
    source_or_path: str | bytes | os.PathLike[str], *, name_expressions: Iterable[str] = (), **options: Any
) -> Module:
    """Compile CUDA C++ or load PTX, given as text or as a file; a ".cubin" or ".fatbin" file loads too.

    `options` are the fields of `ProgramOptions`, and `name_expressions` are templates to instantiate at once.
    A file finds the headers beside it. Source that also holds host code is compiled by nvcc.
    """
    settings = read_options(ProgramOptions, options)
    is_file_name = isinstance(source_or_path, str) and _FILE_NAME.fullmatch(source_or_path)
    if isinstance(source_or_path, bytes):
        text = decode(source_or_path)
    elif isinstance(source_or_path, str) and not is_file_name:
        text = tidy(source_or_path)
    else:
        path = Path(source_or_path).absolute()
        if load := _BINARIES.get(path.suffix.lower()):
            if unused := sorted(options.keys() - {"name"}) + ["name_expressions"] * bool(name_expressions):
                raise InvalidValueError(
                    f"{path.name} is already compiled, and cannot take {', '.join(unused)}"
                )
            return Module(load(path, name=options.get("name") or str(path)))
        text = read_text(path)
        if path.suffix.lower() == ".ptx" and not is_ptx(text):
            raise InvalidValueError(f"{path} is not PTX, which starts with a .version directive")
        settings = _for_file(path, settings, has_name="name" in options, is_cxx=not is_ptx(text))

    if is_ptx(text) and options.keys() <= {"name"} and not name_expressions:
        return Module(ObjectCode.from_ptx(encode(text), name=settings.name or ""))
    source = make_source(text, "ptx" if is_ptx(text) else "c++", settings)
    source = replace(with_expressions(source, name_expressions), allows_host_code=True)
    code = build(source, settings.arch, _target(settings.arch))
    warn_of(code._library.compiled.log)
    return Module(code, settings.arch)


def _for_file(path: Path, settings: ProgramOptions, *, has_name: bool, is_cxx: bool) -> ProgramOptions:
    """The compiler looks for headers beside the program's name."""
    if not has_name:
        return replace(settings, name=str(path))
    given = settings.include_path or ()
    folders = [given] if isinstance(given, str | os.PathLike) else given
    return replace(settings, include_path=[path.parent, *folders]) if is_cxx else settings


def _target(arch: str | None) -> Target:
    return "ptx" if (arch or "").startswith("compute_") else Device().code_type


if not TYPE_CHECKING:  # A type checker would take it to allow any name.
    __getattr__ = partial(_moved.find, __name__)
