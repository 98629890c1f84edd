"""C source for each function of the headers, which passes its arguments to `cuore_forward`."""

import os
import re
from collections.abc import Mapping, Sequence

from cuore.capi.cdata import SCALARS, CType
from cuore.capi.generator.declarations import Declarations

_RUNTIME, _PER_THREAD = 1, 2  # As in forward.h.
_SUFFIXES = re.compile(r"(\w+?)(?:_v(\d+))?(_pt[sd][zs])?")
_FIRST_WITH_64_BITS = 3020  # Older versions of a driver function took addresses and sizes of 32 bits.
_SIGNED = ("char", "short", "int", "long")


def quote(text: str) -> str:
    """A C string."""
    plain = (chr(c) if chr(c).isalnum() and c < 128 else f"\\{c:03o}" for c in os.fsencode(text))
    return f'"{"".join(plain)}"'


def runtime_source(by_hand: str, declared: Declarations, texts: Mapping[int, str]) -> str:
    source = _Source(by_hand, declared)
    for symbol, parameters in declared.functions.items():
        source.export(symbol, parameters, _RUNTIME)
    source.add_statuses(declared.enums["cudaError"], texts)
    return source.text()


def driver_source(by_hand: str, declared: Declarations, texts: Mapping[int, str]) -> str:
    source = _Source(by_hand, declared)
    versions = sorted(
        (match[1], int(match[2]), _PER_THREAD if match[3] else 0, parameters)
        for typedef, parameters in declared.pointer_types.items()
        if (match := _SUFFIXES.fullmatch(typedef.removeprefix("PFN_"))) and int(match[2] or 0) >= 2000
    )
    widened = {name for name, since, _, _ in versions if since == _FIRST_WITH_64_BITS}
    narrow = {name for name, since, _, _ in versions if since < _FIRST_WITH_64_BITS and name in widened}
    for symbol, parameters in declared.functions.items():
        source.export(symbol, parameters, 0, is_obsolete=symbol in narrow)
    rows = []
    for name, since, flags, parameters in versions:
        if name in source.by_hand:
            function = name + "_v2" * (name == "cuGetProcAddress" and len(parameters) == 5)
        else:
            is_obsolete = name in narrow and since < _FIRST_WITH_64_BITS
            function = source.function(f"{name}_v1" if is_obsolete else name, parameters, flags)
        rows.append(f'{{"{name}", {since}, {flags}, {function}}},')
    source.lines += ["static const struct version versions[] = {", *rows, "{0}};"]
    source.add_statuses(declared.enums["cudaError_enum"], texts)
    return source.text()


class _Source:
    def __init__(self, by_hand: str, declared: Declarations) -> None:
        self.lines = [by_hand]
        self.by_hand = set(re.findall(r"(?m)^\w[^(\n]*?(\w+)\(", by_hand))
        self._declared = declared
        self._exported = set(self.by_hand)
        self._functions: dict[object, str] = {}

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def export(self, symbol: str, parameters: Sequence[CType], flags: int, is_obsolete: bool = False) -> None:
        """Symbols get their names from the assembler, so they cannot clash with the headers' declarations."""
        match = _SUFFIXES.fullmatch(symbol)
        assert match
        variants = {symbol.removesuffix(match[3] or ""): flags} | (
            {symbol: flags | _PER_THREAD} if match[3] else {}
        )
        for each, its_flags in variants.items():
            if each in self._exported or (match[3] and each != symbol and each in self._declared.functions):
                continue
            self._exported.add(each)
            function = self.function(match[1] + "_v1" * is_obsolete, parameters, its_flags)
            self.lines.append(
                f'extern __typeof__({function}) as_{each} __asm__("{each}") '
                f'__attribute__((alias("{function}")));'
            )

    def function(self, name: str, parameters: Sequence[CType], flags: int) -> str:
        """The C name of a function that forwards. Versions that take the same parameters share one."""
        key = name, tuple(parameters), flags
        if key not in self._functions:
            self._functions[key] = function = f"forward{len(self._functions)}"
            words = [word for index, kind in enumerate(parameters) for word in _words(f"a{index}", kind)]
            signed = sum(is_signed << bit for bit, (_, is_signed) in enumerate(words))
            listed = ", ".join(f"{self._spell(kind)} a{index}" for index, kind in enumerate(parameters))
            self.lines.append(
                f"static int {function}({listed or 'void'}) {{ "
                f'static struct entry e = {{"{name}", {signed}, {len(words)}, {flags}}}; '
                f"return cuore_forward(&e, (word[]){{{', '.join(word for word, _ in words) or 0}}}); }}"
            )
        return self._functions[key]

    def add_statuses(self, codes: Mapping[str, int], texts: Mapping[int, str]) -> None:
        rows = (f'{{{code}, "{name}", {quote(texts.get(code, name))}}},' for name, code in codes.items())
        self.lines += [
            "static const struct status statuses[] = {",
            *rows,
            '{0, 0, "unrecognized error code"}};',
        ]

    def _spell(self, kind: CType) -> str:
        return (
            str(kind)
            if kind in SCALARS
            else f"{'union' if self._declared.structs[str(kind)][0] else 'struct'} {kind}"
        )


def _words(name: str, kind: CType) -> list[tuple[str, bool]]:
    """The words that a parameter travels as, and whether each is signed."""
    if kind == "dim3":
        return [(f"{name}.{axis}", False) for axis in "xyz"]
    if kind not in SCALARS or kind in ("float", "double"):
        return [(f"(word)&{name}", False)]
    return [(name, kind in _SIGNED)]
