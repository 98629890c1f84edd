"""Compiled code, loaded on each device that comes to need it."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from weakref import WeakKeyDictionary, WeakSet

from cuore.backends.base import LoadedCode, Variable
from cuore.compiler.borrowing import ADDRESS_SUFFIX, borrow
from cuore.compiler.pipeline import compile_source
from cuore.compiler.source import Compiled, Source, Target
from cuore.compiler.variables import VariableSymbol
from cuore.errors import InvalidValueError
from cuore.runtime.context import Context

if TYPE_CHECKING:
    from cuore.runtime.device import Device


class Flavor(NamedTuple):
    """The code that a device runs best."""

    arch: str
    target: Target

    @classmethod
    def of(cls, device: "Device") -> Self:
        # A GPU's driver refuses PTX from a compiler newer than itself, and the CPU has no use for SASS.
        return cls(f"sm_{device.arch}", device.code_type)


class Library:
    """Code of any type. Each device gets one copy of it, and so of its variables.

    `made_for` is the device whose architecture was taken, if the user named none; another kind of device
    gets `source` compiled again. `lenders` are earlier builds of the same source: a variable that one of them
    has is not made anew, so that a template instantiated later sees what the other kernels see.
    """

    def __init__(
        self,
        compiled: Compiled,
        code_type: str,
        source: Source | None = None,
        made_for: Flavor | None = None,
        lenders: Sequence["Library"] = (),
    ) -> None:
        self.compiled, self.code_type, self.source, self.made_for = compiled, code_type, source, made_for
        self.lenders = tuple(lenders)
        self._lock = threading.RLock()
        self._rebuilds: dict[Flavor, Compiled] = {}
        self._loaded: WeakKeyDictionary[Context, LoadedCode] = WeakKeyDictionary()
        self._written_constants: WeakKeyDictionary[Context, dict[str, bytes]] = WeakKeyDictionary()
        self._borrowers: WeakSet[Library] = WeakSet()
        if lenders:
            self._lock = lenders[0]._lock  # They reach into each other.
        with self._lock:
            for lender in lenders:
                lender._borrowers.add(self)

    def compiled_for(self, device: "Device") -> Compiled:
        if self.code_type not in ("cubin", "ptx", "fatbin"):
            raise InvalidValueError(f'code of type "{self.code_type}" must be linked before it can run')
        if self.source is None or self.made_for is None:
            return self.compiled
        flavor = Flavor.of(device)
        # Every cubin of ours carries its PTX, so it also serves a device that wants PTX.
        if flavor in (self.made_for, (self.made_for.arch, "ptx"), (self.made_for.arch, self.code_type)):
            return self.compiled
        with self._lock:
            if flavor not in self._rebuilds:
                self._rebuilds[flavor] = compile_source(self.source, *flavor)
            return self._rebuilds[flavor]

    def on(self, context: Context) -> LoadedCode:
        context._native.require_open()
        with self._lock:
            if context not in self._loaded:
                self._loaded[context] = self._load(context)
            return self._loaded[context]

    def find_variable(self, name: str, device: "Device") -> VariableSymbol | None:
        return next((each for each in self.compiled_for(device).variables if each.name == name), None)

    def variable(self, context: Context, symbol: str) -> Variable:
        found = self.on(context).variable(symbol)
        if found is None:
            raise InvalidValueError(
                f"the code has no variable {symbol}", code=500, name="CUDA_ERROR_NOT_FOUND"
            )
        return found

    def write(self, context: Context, variable: VariableSymbol, content: bytes) -> None:
        """Constant memory cannot be lent, so the borrowers' copies are written too."""
        with self._lock:
            self.variable(context, variable.symbol).write(content)
            if variable.is_constant:
                self._written_constants.setdefault(context, {})[variable.name] = content
                for borrower in self._borrowers:
                    loaded = borrower._loaded.get(context)
                    symbol = loaded and borrower.find_variable(variable.name, context.device)
                    if loaded and symbol and (copy := loaded.variable(symbol.symbol)):
                        copy.write(content)

    def _load(self, context: Context) -> LoadedCode:
        device, values = context.device, {}
        compiled = self.compiled_for(device)
        borrowed: dict[str, tuple[Library, str]] = {}
        for each in compiled.variables:
            for lender in self.lenders:
                if original := lender.find_variable(each.name, device):
                    if not each.is_constant:
                        borrowed[each.symbol] = lender, original.symbol
                    elif content := lender._written_constants.get(context, {}).get(each.name):
                        values[each.symbol] = content
                    break
        code = borrow(compiled.code, self.source, list(borrowed), *Flavor.of(device)) if borrowed else None
        loaded = context._state.hardware.load(context._native, code or compiled.code)
        for symbol, (lender, name) in borrowed.items():
            if slot := loaded.variable(symbol + ADDRESS_SUFFIX):
                slot.write(lender.variable(context, name).address.to_bytes(8, "little"))
        for symbol, content in values.items():
            if copy := loaded.variable(symbol):
                copy.write(content)
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self.compiled, self.code_type, self.source, self.made_for, self.lenders)
