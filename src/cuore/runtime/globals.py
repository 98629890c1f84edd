"""A module's `__device__`, `__constant__` and `__managed__` variables."""

import ctypes
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cuore import _native
from cuore.compiler.signature import not_found
from cuore.compiler.variables import VariableSymbol
from cuore.errors import ArgumentError, InvalidValueError
from cuore.runtime.buffer import Buffer
from cuore.runtime.device import Device
from cuore.runtime.library import Library

if TYPE_CHECKING:
    import numpy as np


class Globals(Mapping[str, Any]):
    """The variables by their C++ names, on the current device. Each access waits for the device's work.

    Reading gives a NumPy scalar or a read-only copy as an array; of a struct, its bytes. Assigning takes
    numbers that the type can hold, a NumPy record or ctypes struct of the right size, or, for a pointer, a
    `Buffer` or an array on the device.
    """

    def __init__(self, program: str, libraries: Sequence[Library], pointees: dict[Any, object]) -> None:
        self._program, self._libraries, self._pointees = program, libraries, pointees

    def __getitem__(self, name: str) -> Any:
        import numpy as np

        library, symbol = self._find(name)
        context = _native.current_context()
        variable = library.variable(context, symbol.symbol)
        context._native.synchronize()
        dtype, shape = _layout(symbol, variable.size)
        return np.frombuffer(variable.read(), dtype).reshape(shape)[()]

    def __setitem__(self, name: str, value: Any) -> None:
        library, symbol = self._find(name)
        context = _native.current_context()
        size = library.variable(context, symbol.symbol).size
        address = _address(value) if (symbol.dtype, symbol.shape) == ("uint64", ()) else None
        content = _content(symbol, size, value if address is None else address)
        context._native.synchronize()
        library.write(context, symbol, content)
        self._pointees[symbol.name, context.device] = None if address is None else value

    def buffer(self, name: str) -> Buffer:
        """The variable's own memory, for copies on a stream or to pass to a kernel."""
        library, symbol = self._find(name)
        context = _native.current_context()
        variable = library.variable(context, symbol.symbol)
        return Buffer.from_handle(variable.address, variable.size, owner=library.on(context))

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matches(name))

    def __repr__(self) -> str:
        return f"<Globals of {self._program!r}: {', '.join(self) or 'none'}>"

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
        if found:
            return found[0]
        # A cubin without PTX does not list its variables, but the driver finds them by symbol.
        if not first.compiled.is_listed and first.on(_native.current_context()).variable(name):
            return first, VariableSymbol(name, name, is_constant=False)
        raise not_found(self._program, name, self, "variable")


def _layout(symbol: VariableSymbol, size: int) -> tuple["np.dtype[Any]", tuple[int, ...]]:
    import numpy as np

    if symbol.dtype == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    if symbol.dtype and np.dtype(symbol.dtype).itemsize * math.prod(symbol.shape) == size:
        return np.dtype(symbol.dtype), symbol.shape
    return np.dtype("uint8"), (size,)


def _address(value: Any) -> int | None:
    if value is None or isinstance(value, Buffer):
        return 0 if value is None else int(value.handle)
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is not None:
        return int(interface["data"][0])
    return value.ptr if isinstance(getattr(value, "ptr", None), int) else None


def _content(symbol: VariableSymbol, size: int, value: Any) -> bytes:
    import numpy as np

    dtype, shape = _layout(symbol, size)
    is_raw = isinstance(value, bytes | bytearray | ctypes.Structure | ctypes.Union)
    array = np.frombuffer(bytes(value), "uint8") if is_raw else np.asarray(value)
    described = f"{symbol.name} ({symbol.dtype or 'bytes'}{''.join(f'[{each}]' for each in shape)})"
    if is_raw or array.dtype.names or dtype.name != symbol.dtype:
        if not is_raw and not isinstance(value, np.ndarray | np.generic | ctypes.Array):
            raise ArgumentError(f"{described} has no number type; assign a NumPy or ctypes value, or bytes")
        if array.nbytes != size or array.dtype.hasobject:
            raise ArgumentError(f"{described} has {size} bytes, and the value has {array.nbytes}")
        return array.tobytes()
    if array.ndim and array.size != math.prod(shape):
        raise ArgumentError(f"{described} has {math.prod(shape)} elements, and the value has {array.size}")
    if array.dtype.kind not in "biufcV" or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise ArgumentError(f"{described} cannot hold {value!r:.60}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        is_kept = converted == array if dtype.kind in "biu" else np.isfinite(converted) == np.isfinite(array)
    if not np.all(is_kept):
        raise ArgumentError(f"{described} cannot hold {array[~is_kept].flat[0]}")
    return (converted if array.ndim else np.broadcast_to(converted, shape)).tobytes()
