"""The high-level API: from CUDA C++ to kernels that can be called."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import getitem
from typing import TYPE_CHECKING, Any

from cuore import _moved, stored
from cuore.compiler.reflection.demangle import split_template
from cuore.compiler.signature import NameNotFoundError, not_found
from cuore.compiler.source import Source, Target
from cuore.compiler.warning import warn_of
from cuore.errors import InvalidValueError, NVRTCError
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.code.object_code import ObjectCode
from cuore.runtime.code.program import build, with_expressions
from cuore.runtime.code.sources import Code, read_program
from cuore.runtime.code.variables import Globals
from cuore.runtime.device import Device

if TYPE_CHECKING:
    import numpy as np

    from cuore.compiler.reflection.templates import Template

# A template that is written for any type need not include the header of each.
_NUMBER_HEADERS = {
    "__half": "cuda_fp16.h",
    "__nv_bfloat16": "cuda_bf16.h",
    "__nv_fp8": "cuda_fp8.h",
    "cuda::std::complex": "cuda/std/complex",
}


class Module:
    """The kernels of one program, launched as `module.name[grid, block](*arguments)`.

    Where an attribute will not do, subscript it: `module["blas::scale<float>"]`, which instantiates the
    template if need be, or for one of several overloads, `module["fill(float*, int)"]`. A template
    whose arguments are left out deduces them at each launch: from the arrays, and then from the numbers.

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
        from cuore.compiler.reflection.type_lookup import find_layout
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
            except InvalidValueError:  # It has several instances or overloads.
                if not has_arguments and (template := self._template(name)):
                    return template
                raise
            return code._kernel(symbol)
        if template := self._template(name):
            return template
        source, stem = self._code._library.source, name.partition("<")[0]
        declared = {each.name for each in self._declarations(stem.strip())}
        if has_arguments and source is not None and source.language == "c++":
            try:
                whole = min(declared) + name.removeprefix(stem) if len(declared) == 1 else name
                return self._instantiate(source, whole)
            except NVRTCError as error:
                if declared or not re.search(r"is undefined|has no member", str(error)):
                    raise
        if self._is_variable(name):
            raise NameNotFoundError(f'{name} is a variable and not a kernel; write module.globals["{name}"]')
        if name in ("get_kernel", "get_function"):  # As cuda.core, CuPy and PyCUDA have it.
            raise NameNotFoundError(f'a Module has no {name}; write module.name or module["name"]')
        arguments = name[name.index("<") :] if has_arguments else "<...>"
        names = [each.name for each in self._code._symbols()] + [
            each + arguments for each in self._template_names()
        ]
        raise not_found(self._code.name, name, names)

    def _instantiate(self, source: Source, name: str) -> Kernel:
        headers = [header for word, header in _NUMBER_HEADERS.items() if word in name]
        texts = source.files.values()
        lacking = [header for header in headers if not any(header in text for text in texts)]
        source = replace(source, flags=(*source.flags, *(f"--pre-include={header}" for header in lacking)))
        code = build(
            with_expressions(source, name), self._arch, _target(self._arch), base=self._code._library
        )
        warn_of(code._library.compiled.log, except_in=self._code._library.compiled.log)
        kernel = code.get_kernel(name)
        self._builds.append(code)
        self._libraries.append(code._library)
        return kernel

    def _template(self, name: str) -> Kernel | None:
        """None unless `name` is a template's, and leaves some of its arguments to be deduced."""
        stem, given = split_template(name)
        named = self._declarations(stem)
        left = (each.template_parameters[len(given) :] for each in named)
        is_whole = (all(p.default is not None or p.is_pack for p in parameters) for parameters in left)
        if not named or ("<" in name and "auto" not in given and any(is_whole)):
            return None
        from cuore.runtime.code.template import KernelTemplate
        from cuore.runtime.interop.deduction import Vocabulary, spellings_for

        structs = [each for each in self._templates if each.parameters is None]
        vocabulary = Vocabulary(structs, spellings_for(self._texts), self._record_name)
        template = KernelTemplate._declared(named, given, vocabulary, self.__getitem__)
        template._reduce = lambda: (getitem, (self, name))
        return template

    @property
    def _texts(self) -> list[str]:
        source = self._code._library.source
        return list(source.files.values()) if source and source.language == "c++" else []

    @cached_property
    def _templates(self) -> "list[Template]":
        from cuore.compiler.reflection.templates import read_templates

        return read_templates(self._texts)

    def _declarations(self, name: str) -> "list[Template]":
        """Those of the kernel template `name`, whose leading namespaces may be left out."""
        named = [each for each in self._templates if each.parameters is not None and each.is_named(name)]
        return [each for each in named if each.name == name] or named

    def _template_names(self) -> set[str]:
        return {each.name.rpartition("::")[2] for each in self._templates if each.parameters is not None}

    def _record_name(self, dtype: object) -> str | None:
        """The one struct that has this dtype, among those that `dtype` has been asked for."""
        names = [name for name, known in self._dtypes.items() if known is dtype]
        names = names or [name for name, known in self._dtypes.items() if known.names and known == dtype]
        return names[0] if len(names) == 1 else None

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
        return sorted({*super().__dir__(), *self._names(), *self._template_names()})

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduce(Module, code=self._code, arch=self._arch, instances=self._builds[1:])

    def __repr__(self) -> str:
        kernels = (kernel.signature for library in self._libraries for kernel in library.compiled.kernels)
        return f"<Module {self._code.name!r}: {', '.join(dict.fromkeys(kernels)) or 'no kernels'}>"


def compile(  # noqa: A001
    source_or_path: Code | Iterable[Code], *, name_expressions: Iterable[str] = (), **options: Any
) -> Module:
    """Compile CUDA C++ or load PTX, given as text or as a file; a ".cubin" or ".fatbin" file loads too.

    A list of sources is compiled one by one and linked. `options` are the fields of `ProgramOptions`, and
    `name_expressions` are templates to instantiate at once. A file finds the headers beside it. Source that
    also holds host code is compiled by nvcc.
    """
    source = read_program(source_or_path, name_expressions, options)
    if isinstance(source, ObjectCode):
        return Module(source)
    arch = options.get("arch")
    code = build(source, arch, _target(arch))
    warn_of(code._library.compiled.log)
    return Module(code, arch)


def _target(arch: str | None) -> Target:
    return "ptx" if (arch or "").startswith("compute_") else Device().code_type


if not TYPE_CHECKING:  # A type checker would take it to allow any name.
    __getattr__ = partial(_moved.find, __name__)
