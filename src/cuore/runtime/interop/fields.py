"""A dict as a struct, and a list as an array within one.

Both are only taken apart here. Native code packs each part as it would an argument, so an array in a field is
checked, ordered and kept alive as any other is.
"""

import sys
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from numbers import Integral
from typing import Any, NamedTuple

from cuore.compiler.reflection.layout import Field, Layout
from cuore.runtime.interop import libraries
from cuore.runtime.interop.parameters import ParameterRules, Part, counted

_MOST_PLANS = 64


class _Member(NamedTuple):
    field: Field
    rules: ParameterRules


class StructPacker:
    """Packs dicts that name each field of the struct once, and one member of each union."""

    def __init__(self, rules: ParameterRules) -> None:
        self._rules = rules
        self._members = {
            name: _Member(field, rules.of_part(field.layout, f".{name}"))
            for name, field in rules.layout.named_members().items()
            if not field.layout.is_empty
        }
        self._plans: dict[tuple[object, ...], list[_Member]] = {}

    def parts(self, values: dict[Any, Any]) -> list[Part]:
        names = tuple(values)
        if (members := self._plans.get(names)) is None:
            self._check_names(names)
            members = [self._members[name] for name in names]
            if len(self._plans) < _MOST_PLANS:
                self._plans[names] = members
        parts, bits = [], 0
        for (field, rules), value in zip(members, values.values(), strict=True):
            if field.bit_count:
                bits |= _bits(field, rules, value) << 8 * field.offset + field.first_bit
            else:
                parts.append((rules, field.offset, value, -1, None))
        # These bytes are zeros wherever another field lies, so they come first.
        first = [(self._rules, 0, bits.to_bytes(self._rules.size, "little"), -1, None)] if bits else []
        return [*first, *parts]

    def _check_names(self, names: Collection[object]) -> None:
        for name in names:
            if name not in self._members:
                nearest = get_close_matches(str(name)[:200], self._members.keys() - set(names), n=1)
                advice = f"did you mean {nearest[0]!r}?" if nearest else f"it has {_listed(self._members)}"
                self._rules.complain(f"a dict with the unknown field {name!r:.100}; {advice}")
        offsets = {
            (self._members[str(name)].field.name, self._members[str(name)].field.offset) for name in names
        }
        if missing := list(self._missing(self._rules.layout, 0, offsets)):
            self._rules.complain(
                f"a dict that lacks the field{'s' * (len(missing) > 1)} {', '.join(missing)}"
            )

    def _missing(self, layout: Layout, start: int, given: set[tuple[str, int]]) -> Iterator[str]:
        """`layout` is the struct's or, at `start`, that of an anonymous struct or union in it."""
        fields = [each for each in layout.fields if not each.layout.is_empty and not _is_padding(each)]
        if layout.kind == "union" and fields:
            chosen = [each for each in fields if given & set(_places(each, start))]
            if len(chosen) > 1:
                names = [name for each in chosen for name, at in _places(each, start) if (name, at) in given]
                self._rules.complain(f"a dict with {_listed(names)}, which share a union; give one of them")
            if not chosen:
                yield " or ".join(repr(name) for each in fields for name, _ in _places(each, start))
            fields = chosen
        for field in fields:
            place = field.name, start + field.offset
            if not field.name:
                yield from self._missing(field.layout, place[1], given)
            elif place not in given:
                hidden = f"{field.name}@{place[1]}"
                yield repr(hidden if hidden in self._members else field.name)


class ArrayPacker:
    """Packs a field such as `float weights[3]` or `float* planes[3]`, from an item for each element."""

    def __init__(self, rules: ParameterRules) -> None:
        element = rules.layout.element
        assert element is not None
        self._rules, self._length = rules, rules.size // max(element.size, 1)
        self._element = rules.of_part(element, "[]" if element.fields or element.kind == "array" else "")

    def parts(self, values: Any) -> list[Part]:
        if libraries.is_of(type(values), "numpy", "ndarray"):
            try:
                libraries.require_plain_memory(values)
            except BufferError as error:
                self._rules.complain(str(error))
            if self._element.kind == "pointer" and values.dtype != "uint64":
                self._rules.refuse("kind", values)
            values = list(values) if values.dtype.names else values.tolist()
        if len(values) != self._length:
            self._rules.complain(f"{counted(len(values), 'item')}, not {self._length}")
        element, is_plain = self._element, self._element.subject == self._rules.subject
        return [
            (element, index * element.size, value, index if is_plain else -1, None)
            for index, value in enumerate(values)
        ]


def _is_padding(field: Field) -> bool:
    return not field.name and not field.layout.fields


def _places(field: Field, start: int) -> list[tuple[str, int]]:
    """The name and offset of a field, or of each member of an anonymous one."""
    if field.name:
        return [(field.name, start + field.offset)]
    return [(each.name, start + field.offset + each.offset) for each in field.layout.members()]


def _bits(field: Field, rules: ParameterRules, value: Any) -> int:
    numpy = sys.modules.get("numpy")
    if not isinstance(value, Integral) and not (numpy and isinstance(value, numpy.bool_)):
        rules.complain(f"{value!r:.100}; pass an integer for a bit-field")
    least = -(1 << field.bit_count - 1) if (field.layout.dtype or "").startswith("int") else 0
    if not 0 <= int(value) - least < 1 << field.bit_count:
        rules.complain(f"a number that is out of range for {counted(field.bit_count, 'bit')}")
    return int(value) % (1 << field.bit_count)


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, names))
