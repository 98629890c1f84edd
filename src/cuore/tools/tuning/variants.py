"""The variants of a kernel, and the code of each."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

from cuore.compiler.cxx.includes import flag_values
from cuore.compiler.signature import NameNotFoundError
from cuore.compiler.source import Source
from cuore.errors import InvalidValueError
from cuore.module import Module, compile  # noqa: A004
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.code.program_options import ProgramOptions, spell_flags
from cuore.runtime.code.sources import Code, read_program

Dim3 = tuple[int, int, int]
Choices = Mapping[str, Iterable[Any]]
_MOST_VARIANTS = 1000


@dataclass(frozen=True)
class Variant:
    """`values` has each macro and template argument by name."""

    values: dict[str, Any]
    block: Dim3
    grid: Dim3
    shmem: int

    def __str__(self) -> str:
        rank = max((axis + 1 for axis, size in enumerate(self.block) if size > 1), default=1)
        named = {"block": "x".join(map(str, self.block[:rank])), **self.values}
        return " ".join(f"{name}={value}" for name, value in named.items())


def list_variants(
    choices: Choices, blocks: Any, over: Any, grid: Any, shmem: Any, where: Callable[[Any], object] | None
) -> list[Variant]:
    """Each of `blocks`, `over`, `grid` and `shmem` may be a function of what is chosen before it."""
    if (over is None) == (grid is None):
        raise TypeError("tune takes either over=, an extent to cover with threads, or grid=")
    lists = {name: _listed(name, values) for name, values in choices.items()}
    if prod(map(len, lists.values())) > 100 * _MOST_VARIANTS:
        raise _too_many()
    blocks, variants = blocks if callable(blocks) else _listed("blocks", blocks), []
    for chosen in product(*lists.values()):
        values = dict(zip(lists, chosen, strict=True))
        for block in _listed("blocks", _value(blocks, SimpleNamespace(**values))):
            known = SimpleNamespace(**values, block=_dimensions("a block", block))
            if where is None or where(known):
                variants.append(Variant(values, known.block, _grid(known, over, grid), _value(shmem, known)))
        if len(variants) > _MOST_VARIANTS:
            raise _too_many()
    if not variants:
        raise InvalidValueError("where= leaves no variant to try")
    return variants


class Variants:
    """Makes the kernel of each variant. Those that differ only in their block share one."""

    def __init__(
        self,
        program: Module | Code | Iterable[Code],
        name: str,
        macros: Sequence[str],
        variables: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        self._name, self._macros, self._variables, self._options = name, macros, variables, options
        self._modules: dict[tuple[str, ...], Module] = {}
        self.source: Source | bytes
        if isinstance(program, Module):
            if macros or options:
                given = ", ".join(["macros"] * bool(macros) + list(options))
                raise InvalidValueError(
                    f"a Module is compiled already, and cannot take {given}; pass its source"
                )
            self._modules[()] = self._with_variables(program)
            self.source = program._code._library.source or program._code.code
        else:
            self._program = list(program) if isinstance(program, Iterator) else program
            read = read_program(self._program, (), options)
            self.source = read if isinstance(read, Source) else read.code
        texts = self.source.files.values() if isinstance(self.source, Source) else ()
        for macro in macros if self.is_known else ():
            if not any(re.search(rf"\b{re.escape(macro)}\b", text) for text in texts):
                raise InvalidValueError(f"the source never uses the macro {macro}")

    @property
    def is_known(self) -> bool:
        """Whether `source` holds all that decides the code."""
        return not isinstance(self.source, Source) or all(
            each.is_self_contained for each in (self.source, *self.source.units)
        )

    def kernel(self, variant: Variant, args: Sequence[object]) -> tuple[Module, Kernel]:
        defined = tuple(f"{name}={_spelled(variant.values[name])}" for name in self._macros)
        if defined not in self._modules:
            flags = spell_flags(ProgramOptions(define_macro=self._options.get("define_macro")), "nvrtc")
            given = flag_values(flags, "--define-macro=")
            options = {**self._options, "define_macro": [*given, *defined]} if defined else self._options
            self._modules[defined] = self._with_variables(compile(self._program, **options))
        module = self._modules[defined]
        arguments = {
            name: _spelled(value) for name, value in variant.values.items() if name not in self._macros
        }
        return module, module[self._instance(module, arguments)].deduce(*args)

    def _with_variables(self, module: Module) -> Module:
        for name, value in self._variables.items():
            module.globals[name] = value
        return module

    def _instance(self, module: Module, arguments: Mapping[str, str]) -> str:
        if not arguments:
            return self._name
        choices = [
            [each.name for each in one.template_parameters] for one in module._declarations(self._name)
        ]
        if not choices and any(each.name == self._name for each in module.kernels):
            raise NameNotFoundError(f"{self._name} is no template, so it has no {min(arguments)}")
        choices = choices or [list(arguments)]  # A macro may have declared it.
        names = next((each for each in choices if arguments.keys() <= set(each)), None)
        if names is None:
            unknown = next(name for name in arguments if name not in choices[0])
            raise NameNotFoundError(
                f"{self._name} has no template parameter {unknown}; it has {', '.join(choices[0])}"
            )
        last = max(map(names.index, arguments))
        return f"{self._name}<{', '.join(arguments.get(name, 'auto') for name in names[: last + 1])}>"


def _value(given: Any, known: SimpleNamespace) -> Any:
    return given(known) if callable(given) else given


def _grid(known: SimpleNamespace, over: Any, grid: Any) -> Dim3:
    if over is None:
        return _dimensions("grid", _value(grid, known))
    x, y, z = (-(-n // m) for n, m in zip(_dimensions("over", _value(over, known)), known.block, strict=True))
    return x, y, z


def _listed(name: str, values: Any) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str)
    if not (listed := list(islice(values, _MOST_VARIANTS + 1)) if is_list else []):
        raise InvalidValueError(f"{name} must be a list of the values to try, not {values!r}")
    if len(listed) > _MOST_VARIANTS:
        raise _too_many()
    return listed


def _dimensions(name: str, given: Any) -> Dim3:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sizes) <= 3 or not all(isinstance(each, Integral) and int(each) > 0 for each in sizes):
        raise InvalidValueError(f"{name} must be a positive integer or up to three of them, not {given!r}")
    x, y, z, *_ = *map(int, sizes), 1, 1
    return x, y, z


def _spelled(value: object) -> str:
    if not isinstance(value, str | Real) and type(value).__name__ != "bool":
        raise TypeError(f"a macro or a template argument is a number or C++ in a str, not {value!r}")
    return str(value).lower() if type(value).__name__ == "bool" else str(value)


def _too_many() -> InvalidValueError:
    return InvalidValueError(
        f"tune tries every variant, and at most {_MOST_VARIANTS:,}; Kernel Tuner searches larger spaces"
    )
