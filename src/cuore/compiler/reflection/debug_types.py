"""The layouts of kernels' parameters and of variables, from the compiler's debug information."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cuore.compiler.reflection.demangle import split_template
from cuore.compiler.reflection.dwarf import Attribute, Entry, Tag, read_entries
from cuore.compiler.reflection.layout import Field, Layout, array_of, built_in, pointer_to

_ALIASES = (Tag.TYPEDEF, Tag.CONST, Tag.VOLATILE, Tag.RESTRICT)
_POINTERS = (Tag.POINTER, Tag.REFERENCE, Tag.RVALUE_REFERENCE)
_RECORDS = (Tag.STRUCTURE, Tag.CLASS, Tag.UNION)
# The debug information leaves out namespaces, so a `complex` is known by its size and parts as well.
_COMPLEX = re.compile(r"complex<(float|double)>")


class DebugTypes:
    """The types in PTX that was compiled with `--device-debug`, by the symbols that have them."""

    def __init__(self, ptx: str) -> None:
        self._entries = read_entries(ptx)
        self._layouts: dict[tuple[Entry, bool], Layout] = {}
        linked = [entry for entry in self._entries.values() if entry.symbol]
        self.functions = {entry.symbol: entry for entry in linked if entry.tag == Tag.SUBPROGRAM}
        self.variables = {entry.symbol: entry for entry in linked if entry.tag == Tag.VARIABLE}

    def parameters(self, function: Entry) -> list[Layout]:
        return [self.type_of(each) for each in function.children if each.tag == Tag.FORMAL_PARAMETER]

    def type_of(self, entry: Entry, follows_members: bool = True) -> Layout:
        """The layout of a variable, a member, a pointee or an element.

        Types can point to each other in cycles. So a struct's pointers are followed one step: the structs
        that they lead to have pointers only to opaque ones.
        """
        target = self._unaliased(entry)[0]
        if target is None:
            return Layout("opaque", "void")
        if (target, follows_members) not in self._layouts:
            self._layouts[target, follows_members] = self._read(target, follows_members)
        return self._layouts[target, follows_members]

    def _unaliased(self, entry: Entry) -> tuple[Entry | None, bool]:
        """The type of `entry` behind any typedefs and qualifiers, and whether it is const."""
        const = False
        while (target := self._entries.get(entry.numbers.get(Attribute.TYPE, -1))) and target.tag in _ALIASES:
            entry, const = target, const or target.tag == Tag.CONST
        if target and target.tag == Tag.ARRAY:
            const = const or self._unaliased(target)[1]
        return target, const

    def _read(self, entry: Entry, follows_members: bool) -> Layout:
        size = entry.numbers.get(Attribute.BYTE_SIZE, 0)
        if entry.tag in _POINTERS:
            return pointer_to(self.type_of(entry, follows_members), self._unaliased(entry)[1])
        if entry.tag == Tag.ARRAY:
            return _with_bounds(self.type_of(entry, follows_members), entry)
        if entry.tag == Tag.ENUMERATION:
            return _enum(entry, size)
        if (known := built_in(entry.name)) and known.size == size:
            return known
        if entry.tag not in _RECORDS or not size:
            return Layout("opaque", entry.name or "function", size)
        fields = tuple(self._fields(entry, follows_members))
        name = self._without_aliases(entry.name) if "mdspan<" in entry.name else entry.name
        layout = Layout("union" if entry.tag == Tag.UNION else "struct", name, size, fields=fields)
        if (part := _COMPLEX.fullmatch(entry.name)) and (number := built_in(f"cuda::std::{entry.name}")):
            return number if number.size == size and set(_number_names(layout)) == {part[1]} else layout
        return layout

    def _without_aliases(self, name: str) -> str:
        """A template's arguments are spelled as they were written, and an mdspan's say what it takes."""
        head, arguments = split_template(name)
        for index, argument in enumerate(arguments):
            aliases = (e for e in self._entries.values() if e.name == argument and e.tag == Tag.TYPEDEF)
            meanings = {target.name for each in aliases if (target := self._unaliased(each)[0])}
            arguments[index] = meanings.pop() if len(meanings) == 1 and index else argument
        return f"{head}<{', '.join(arguments)}>" if arguments else name

    def _fields(self, record: Entry, follows_members: bool) -> Iterator[Field]:
        for member in record.children:
            offset = member.numbers.get(Attribute.MEMBER_LOCATION, 0)
            # Older compilers, such as 13.0, describe a base class as a member with a made-up name.
            if member.tag == Tag.INHERITANCE or member.name.startswith(("__b_", "__v_")):
                base = self.type_of(member, follows_members)
                yield from (replace(field, offset=offset + field.offset) for field in base.fields)
            elif member.tag == Tag.MEMBER and Attribute.DECLARATION not in member.numbers:
                layout = self._member_type(member, follows_members)
                if bit_count := member.numbers.get(Attribute.BIT_SIZE, 0):
                    # DWARF 2 counts from the highest bit of the storage unit, and may go below zero.
                    above = member.numbers.get(Attribute.BIT_OFFSET, 0)
                    end = 8 * (offset + member.numbers.get(Attribute.BYTE_SIZE, layout.size))
                    offset, first_bit = divmod((end - above - bit_count) % (1 << 64), 8)
                    yield Field(member.name, offset, layout, first_bit, bit_count)
                else:
                    yield Field(member.name, offset, layout)

    def _member_type(self, entry: Entry, follows: bool, is_pointee: bool = False) -> Layout:
        target, _ = self._unaliased(entry)
        if target and target.tag in _POINTERS:
            return pointer_to(self._member_type(target, follows, True), self._unaliased(target)[1])
        if target and target.tag == Tag.ARRAY:
            return _with_bounds(self._member_type(target, follows, is_pointee), target)
        if is_pointee and not follows and target and target.tag in _RECORDS and not built_in(target.name):
            return Layout("opaque", target.name, target.numbers.get(Attribute.BYTE_SIZE, 0))
        return self.type_of(entry, follows and not is_pointee)


def _with_bounds(element: Layout, array: Entry) -> Layout:
    for bound in reversed(array.children):
        element = array_of(element, bound.numbers.get(Attribute.COUNT, 0))
    return element


def _enum(entry: Entry, size: int) -> Layout:
    """The underlying type is not recorded, so its sign is inferred from the enumerators."""
    values = [each.numbers.get(Attribute.CONST_VALUE, 0) for each in entry.children]
    is_signed = min(values, default=0) < 0 or (size >= 4 and max(values, default=0) < 1 << (8 * size - 1))
    return Layout("enum", entry.name, size, f"{'int' if is_signed else 'uint'}{8 * size}")


def _number_names(layout: Layout) -> Iterator[str]:
    if not layout.item.fields:
        yield layout.item.name
    for field in layout.item.fields:
        yield from _number_names(field.layout)
