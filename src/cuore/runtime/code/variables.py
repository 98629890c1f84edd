"""A module's `__device__`, `__constant__` and `__managed__` variables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cuore import _native, stored
from cuore.compiler.signature import not_found
from cuore.compiler.variables import VariableSymbol
from cuore.errors import InvalidValueError
from cuore.runtime.code.library import Library
from cuore.runtime.code.variable_store import VariableStore
from cuore.runtime.context import Context
from cuore.runtime.device import Device
from cuore.runtime.memory.buffer import Buffer

if TYPE_CHECKING:
    import numpy as np


class Globals(Mapping[str, Any]):
    """The variables by their C++ names. Each access waits for the device's work.

    An assignment holds on every device; what a kernel writes stays on its own. Reading gives the current
    device's value, as a NumPy scalar or a read-only array; of a struct, its bytes. Assigning takes numbers
    that the type can hold, NumPy records or a ctypes struct with its layout, or, for a pointer, what a
    launch takes, except the host's pageable arrays.
    """

    def __init__(self, program: str, libraries: Sequence[Library]) -> None:
        self._program, self._libraries = program, libraries

    def __getitem__(self, name: str) -> Any:
        import numpy as np

        store, context, symbol = self._load(name)
        content = store.read(context, symbol.name)
        dtype, shape = _layout(symbol, len(content))
        return np.frombuffer(content, dtype).reshape(shape)[()]

    def __setitem__(self, name: str, value: Any) -> None:
        from cuore.runtime.interop.variable_values import pack_variable

        store, context, symbol = self._load(name)
        store.assign(context, symbol.name, *pack_variable(symbol, store.size(context, symbol.name), value))

    def buffer(self, name: str) -> Buffer:
        """The variable's own memory on the current device, for copies on a stream or to pass to a kernel."""
        store, context, symbol = self._load(name)
        return store.buffer(context, symbol.name)

    def __iter__(self) -> Iterator[str]:
        return (name for name, entry in self._all().items() if not _is_repeated(*entry))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matches(name))

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduce(Globals, program=self._program, libraries=self._libraries)

    def __repr__(self) -> str:
        return f"<Globals of {self._program!r}: {', '.join(self) or 'none'}>"

    def _load(self, name: str) -> tuple[VariableStore, Context, VariableSymbol]:
        (library, symbol), context = self._find(name), _native.current_context()
        library.on(context)
        return library.variables, context, symbol

    def _all(self) -> dict[str, tuple[Library, VariableSymbol]]:
        found: dict[str, tuple[Library, VariableSymbol]] = {}
        for library in self._libraries:
            for each in library.compiled_for(Device()).variables:
                found.setdefault(each.name, (library, each))
        return found

    def _matches(self, name: str) -> list[tuple[Library, VariableSymbol]]:
        known = self._all().values()
        exact = [entry for entry in known if name in (entry[1].name, entry[1].symbol)]
        return exact or [entry for entry in known if entry[1].name.endswith(f"::{name}")]

    def _find(self, name: str) -> tuple[Library, VariableSymbol]:
        found, first = self._matches(name), self._libraries[0]
        if len(found) > 1:
            choices = ", ".join(f'"{symbol.name}"' for _, symbol in found)
            raise InvalidValueError(f'"{name}" is ambiguous in {self._program}; ask for one of {choices}')
        if found and _is_repeated(*found[0]):
            raise InvalidValueError(
                f'{self._program} has several static variables named "{name}"; for its files to share one, '
                "declare it extern and define it once"
            )
        if found:
            return found[0]
        # A cubin without PTX does not list its variables, but the driver finds them by symbol.
        if not first.compiled.is_listed and first.on(_native.current_context()).variable(name):
            symbol = VariableSymbol(name, name, is_constant=False)
            first.variables.add_unlisted(first, symbol)
            return first, symbol
        raise not_found(self._program, name, self, "variable")


def _is_repeated(library: Library, symbol: VariableSymbol) -> bool:
    return sum(each.name == symbol.name for each in library.compiled_for(Device()).variables) > 1


def _layout(symbol: VariableSymbol, size: int) -> tuple["np.dtype[Any]", tuple[int, ...]]:
    import numpy as np

    if symbol.dtype == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    if symbol.dtype and np.dtype(symbol.dtype).itemsize * math.prod(symbol.shape) == size:
        return np.dtype(symbol.dtype), symbol.shape
    return np.dtype("uint8"), (size,)
