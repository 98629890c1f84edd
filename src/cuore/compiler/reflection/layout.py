"""How a C++ type lies in memory, and what its name alone tells of that."""

import ctypes
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from cuore import host
from cuore.compiler.reflection.demangle import outside_brackets

POINTER_SIZE = 8
_LONG_SIZE = ctypes.sizeof(ctypes.c_long)  # Kernels have the host's types, and on Windows this is 4.
# NumPy's name and the size of each number type, as the demangler spells it.
_NUMBERS = {
    "bool": ("bool", 1),
    "char": ("int8" if host.CHAR_IS_SIGNED else "uint8", 1),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "char8_t": ("uint8", 1),
    "short": ("int16", 2),
    "unsigned short": ("uint16", 2),
    "char16_t": ("uint16", 2),
    "int": ("int32", 4),
    "unsigned int": ("uint32", 4),
    "wchar_t": ("int32", 4) if ctypes.sizeof(ctypes.c_wchar) == 4 else ("uint16", 2),
    "char32_t": ("uint32", 4),
    "long": (f"int{8 * _LONG_SIZE}", _LONG_SIZE),
    "unsigned long": (f"uint{8 * _LONG_SIZE}", _LONG_SIZE),
    "long long": ("int64", 8),
    "unsigned long long": ("uint64", 8),
    "__int128": (None, 16),
    "unsigned __int128": (None, 16),
    "__nv_fp8_e4m3": ("float8_e4m3fn", 1),
    "__nv_fp8_e5m2": ("float8_e5m2", 1),
    "__nv_fp8_e8m0": ("float8_e8m0fnu", 1),
    "__half": ("float16", 2),
    "__nv_bfloat16": ("bfloat16", 2),
    "float": ("float32", 4),
    "double": ("float64", 8),
}
_COMPLEX = re.compile(r"(?:cuda::std|thrust|std)::(?:\w+::)*complex<(float|double)>")
_VECTOR = re.compile(
    r"(u?)(char|short|int|long|longlong|float|double|__half|__nv_bfloat16)([1-4])(?:_\d\da)?"
)
_FP8_VECTOR = re.compile(r"__nv_fp8x([24])(_e\dm\d)")
_QUALIFIER = re.compile(r"\s*\b(const|volatile|(?:__)?restrict(?:__)?)\b")


@dataclass(frozen=True, slots=True)
class Field:
    """A data member. An anonymous struct or union has no name.

    A bit-field has `bit_count` bits, from bit `first_bit` of the byte at `offset` upwards.
    """

    name: str
    offset: int
    layout: "Layout"
    first_bit: int = 0
    bit_count: int = 0


@dataclass(frozen=True, slots=True)
class Layout:
    """A type's size and parts.

    | `kind` | Has |
    |---|---|
    | number, enum | `dtype`, NumPy's name for it, which a 128-bit integer lacks |
    | pointer | The pointee as `element`, and `const` if that is read-only. A reference counts as one |
    | array | `element` |
    | vector, struct, union | `fields`, among them those of its base classes |
    | opaque | A name and perhaps a size: void, a function, or a type that was not described |
    """

    kind: Literal["number", "enum", "pointer", "array", "vector", "struct", "union", "opaque"]
    name: str
    size: int = 0
    dtype: str | None = None
    element: "Layout | None" = None
    const: bool = False
    fields: tuple[Field, ...] = ()

    @property
    def core(self) -> "Layout":
        """The type that is left when all pointers and array bounds are taken off."""
        return self.element.core if self.element else self

    @property
    def item(self) -> "Layout":
        """The type that is left when the array bounds are taken off."""
        return self.element.item if self.element and self.kind == "array" else self

    @property
    def shape(self) -> tuple[int, ...]:
        """The bounds of an array."""
        if self.kind != "array" or self.element is None or not self.element.size:
            return ()
        return self.size // self.element.size, *self.element.shape

    def pointer_offsets(self) -> list[int]:
        """Where a value of this type holds addresses."""
        item = self.item
        inner = [field.offset + offset for field in item.fields for offset in field.layout.pointer_offsets()]
        if item.kind == "pointer":
            inner = [0]
        return [start + offset for offset in inner for start in range(0, self.size, item.size)]

    @property
    def needs_compiler(self) -> bool:
        """Whether it is built on a type that has a layout, but one that its name does not tell."""
        return self.core.kind == "opaque" and self.core.name not in ("void", "function")

    @property
    def is_empty(self) -> bool:
        """Whether it is a struct that holds no data, or an array of such."""
        return self.item.kind in ("struct", "union") and all(
            each.layout.is_empty for each in self.item.fields
        )

    def named_members(self) -> dict[str, Field]:
        """`members`, by name. One of a base class that a later one hides has its offset too, as "id@0"."""
        members = list(self.members())
        visible = {each.name: each for each in members}
        return {each.name + f"@{each.offset}" * (visible[each.name] is not each): each for each in members}

    def members(self) -> Iterator[Field]:
        """The fields as C++ names them: those of an anonymous struct or union take its place."""
        for field in self.fields:
            if field.name:
                yield field
            else:
                for each in field.layout.members():
                    yield Field(
                        each.name, field.offset + each.offset, each.layout, each.first_bit, each.bit_count
                    )


def pointer_to(pointee: Layout, const: bool = False) -> Layout:
    if not const:
        name = f"{pointee.name}*"
    else:
        name = f"{pointee.name} const*" if pointee.kind == "pointer" else f"const {pointee.name}*"
    return Layout("pointer", name, POINTER_SIZE, element=pointee, const=const)


def array_of(element: Layout, count: int) -> Layout:
    bounds = "".join(f"[{bound}]" for bound in (count, *element.shape))
    return Layout("array", element.item.name + bounds, element.size * count, element=element)


@functools.lru_cache(maxsize=1024)
def layout_named(spelling: str) -> Layout:
    """What a demangled type tells, such as "float4 const (*) [3]". Structs and enums come out opaque."""
    outer = list(outside_brackets(spelling))
    is_declarator = (
        index
        for index, character in outer
        if character in "*&[" or spelling.startswith(("(*", "(&"), index) or spelling.startswith(" (", index)
    )
    start = next(is_declarator, len(spelling))
    qualifiers = [
        found for index, _ in outer if index < start and (found := _QUALIFIER.match(spelling, index))
    ]
    name = "".join(
        character
        for index, character in enumerate(spelling[:start])
        if not any(found.start() <= index < found.end() for found in qualifiers)
    ).strip()
    const = any(found[1] == "const" for found in qualifiers)
    return _declared(built_in(name) or Layout("opaque", name), const, spelling[start:])


def _declared(layout: Layout, const: bool, declarator: str) -> Layout:
    """Apply an abstract declarator, such as "* const (*) [3]", to a type that may be `const`."""
    while declarator := declarator.strip():
        if qualifier := _QUALIFIER.match(declarator):
            const, declarator = const or qualifier[1] == "const", declarator[qualifier.end() :]
        elif declarator[0] in "*&":
            layout, const = pointer_to(layout, const), False
            declarator = declarator[2 if declarator.startswith("&&") else 1 :]
        else:
            # Bounds and parameters bind tighter than the parenthesised part before them.
            end = 0
            if declarator.startswith(("(*", "(&")):
                end = next((index for index, _ in outside_brackets(declarator) if index), len(declarator))
            suffix, declarator = declarator[end:].strip(), declarator[1 : max(end - 1, 1)]
            if not suffix.startswith("["):
                layout, const = Layout("opaque", "function"), False
            elif layout.size:
                for bound in reversed(re.findall(r"\[(\d{1,18})\]", suffix)):
                    layout = array_of(layout, int(bound))
    return layout


def built_in(name: str) -> Layout | None:
    """The layout of a number type, or of one of CUDA's vectors."""
    if name in _NUMBERS:
        dtype, size = _NUMBERS[name]
        return Layout("number", name, size, dtype)
    if match := _COMPLEX.fullmatch(name):
        size = 8 if match[1] == "float" else 16
        return Layout("number", name, size, f"complex{size * 8}")
    if match := _VECTOR.fullmatch("uint3" if name == "dim3" else name):
        component = "unsigned " * bool(match[1]) + match[2].replace("longlong", "long long")
        return _vector(name, "signed char" if component == "char" else component, int(match[3]))
    if match := _FP8_VECTOR.fullmatch(name):
        return _vector(name, f"__nv_fp8{match[2]}", int(match[1]))
    return None


def _vector(name: str, component_name: str, count: int) -> Layout | None:
    if (component := built_in(component_name)) is None:
        return None
    fields = tuple(
        Field(axis, index * component.size, component) for index, axis in enumerate("xyzw"[:count])
    )
    return Layout("vector", name, count * component.size, fields=fields)
