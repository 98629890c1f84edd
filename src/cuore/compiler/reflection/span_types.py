"""Recognises the standard library's `span` and `mdspan`, and where their parts lie.

Their members' names change between releases, so the parts are known by their order: the data handle, then
the dynamic extents if there are any, then the strides if the layout has its own.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cuore.compiler.reflection.demangle import split_template
from cuore.compiler.reflection.layout import Field, Layout, built_in

_DYNAMIC = (1 << 64) - 1
_NAME = re.compile(r"(?:(?:cuda|std)::(?:\w+::)*)?(?:(?:device_|managed_|restrict_)?(md))?span<")
_RESERVED = re.compile(r"_[_A-Z]")
_ORDERS = ("layout_right", "layout_left", "layout_stride")


@dataclass(frozen=True, slots=True)
class SpanType:
    """`extents` has None for each that is dynamic. If there is a `problem`, no array can fill this type."""

    size: int
    pointer: Field
    is_mdspan: bool
    extents: tuple[int | None, ...] = ()
    order: str = "layout_right"
    lengths: Field | None = None
    strides: Field | None = None
    largest_index: int = _DYNAMIC
    problem: str = ""

    def pack(self, lengths: Sequence[int], strides: Sequence[int]) -> bytes:
        """Its bytes, with these dynamic extents and a null pointer."""
        content = bytearray(self.size)
        for field, numbers in ((self.lengths, lengths), (self.strides, strides)):
            if field:
                packed = b"".join(each.to_bytes(field.layout.item.size, "little") for each in numbers)
                content[field.offset : field.offset + len(packed)] = packed
        return bytes(content)


def span_type(layout: Layout) -> SpanType | None:
    """None for any other type, such as a program's own `span`."""
    if layout.kind != "struct" or not (name := _NAME.match(layout.name)):
        return None
    leaves = list(_leaves(layout, 0))
    if not leaves or leaves[0].layout.kind != "pointer" or not _RESERVED.match(leaves[0].name):
        return None
    span, arguments = SpanType(layout.size, leaves[0], bool(name[1])), split_template(layout.name)[1]
    if span.is_mdspan:
        return _mdspan(span, layout, arguments, leaves[1:])
    if len(leaves) > 1:
        return replace(span, extents=(None,), lengths=leaves[1])
    return replace(span, extents=_extents(arguments[1:]))


def _mdspan(span: SpanType, layout: Layout, arguments: Sequence[str], parts: list[Field]) -> SpanType:
    # The name of a member's type keeps the aliases that the program wrote, but the mapping's own is plain.
    names = (*arguments[1:2], *_type_names(layout))
    extents = next((each for each in names if re.match(r"(\w+::)*extents<", each)), None)
    order = "".join(arguments[2:3]).rpartition("::")[2]
    if order not in _ORDERS:
        return replace(span, problem=f"its layout is spelled {order}, and not {' or '.join(_ORDERS)}")
    if extents is None:
        return replace(span, problem="the compiler does not describe its extents")
    index_name, *sizes = split_template(extents)[1]
    span = replace(span, extents=_extents(sizes), order=order)
    counts = [span.extents.count(None), len(sizes) * (order == "layout_stride")]
    if [part.layout.shape for part in parts] != [(count,) for count in counts if count]:
        return replace(span, problem="it holds more than a pointer, extents and strides")
    index = parts[0].layout.item if parts else built_in(index_name)
    if index and index.dtype:
        span = replace(span, largest_index=(1 << 8 * index.size - index.dtype.startswith("int")) - 1)
    return replace(span, lengths=parts[0] if counts[0] else None, strides=parts[-1] if counts[1] else None)


def _extents(spelled: Sequence[str]) -> tuple[int | None, ...]:
    sizes = (int(each.rstrip("uUlL")) % (_DYNAMIC + 1) for each in spelled)
    return tuple(None if size == _DYNAMIC else size for size in sizes)


def _leaves(layout: Layout, start: int) -> Iterator[Field]:
    for field in sorted(layout.fields, key=lambda each: each.offset):
        if field.layout.kind == "struct":
            yield from _leaves(field.layout, start + field.offset)
        else:
            yield replace(field, offset=start + field.offset)


def _type_names(layout: Layout) -> Iterator[str]:
    for field in layout.fields:
        yield field.layout.name
        yield from _type_names(field.layout)
