"""The short way from CUDA C++ to kernels that can be called."""

from collections.abc import Iterable
from typing import Any

from cuore.errors import InvalidValueError
from cuore.runtime.device import Device
from cuore.runtime.kernel import Kernel
from cuore.runtime.object_code import Flavor, ObjectCode
from cuore.runtime.program import Program

_PICKLE_FORMAT = 1


class Module:
    """The kernels of one program, launched as `module.name[grid, block](*arguments)`.

    Where an attribute will not do, subscript it: `module["blas::scale<float>"]`, or for one of several
    overloads, `module["fill(float*, int)"]`.
    """

    def __init__(self, code: ObjectCode) -> None:
        self._code = code
        self._loaded: dict[tuple[str, Device], Kernel] = {}

    def __getitem__(self, name: str) -> Kernel:
        key = name, Device()
        kernel = self._loaded.get(key)
        if kernel is None or kernel._is_stale:
            kernel = self._loaded[key] = self._code.get_kernel(name)
        return kernel

    def __getattr__(self, name: str) -> Kernel:
        # Notebooks and `copy` look for hooks by such names, which must not start a device.
        if name.startswith("_") and (name == "_code" or name not in self._names()):
            raise AttributeError(name)
        try:
            return self[name]
        except InvalidValueError as error:
            if error.name != "CUDA_ERROR_NOT_FOUND":
                raise
            raise AttributeError(str(error)) from None

    def _names(self) -> set[str]:
        return {kernel.name.partition("<")[0].rpartition("::")[2] for kernel in self._code._kernels}

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._names()})

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (_PICKLE_FORMAT, self._code)

    def __repr__(self) -> str:
        kernels = ", ".join(kernel.signature for kernel in self._code._kernels)
        return f"<Module {self._code.name!r}: {kernels or 'no kernels'}>"


def compile(source: str, *, name_expressions: Iterable[str] = (), **options: Any) -> Module:  # noqa: A001
    """Compile CUDA C++ for the current device.

    `options` are the fields of `ProgramOptions`, and `name_expressions` the templates to instantiate.
    """
    program = Program(source, "c++", options)
    is_virtual = (options.get("arch") or "").startswith("compute_")
    return Module(program.compile("ptx" if is_virtual else Flavor.of(Device()).target, name_expressions))


def _unpickle(version: int, *state: Any) -> Module:
    if version != _PICKLE_FORMAT:
        raise InvalidValueError(
            f"this Module was pickled in format {version}, and this cuore reads {_PICKLE_FORMAT}; "
            "use the same version of cuore on both sides, or compile it again"
        )
    return Module(*state)
