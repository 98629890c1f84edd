"""The program's memory, as handlers read and write it. The layouts are those of the headers."""

import ctypes
import marshal
import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from cuore.status import Status

CType: TypeAlias = "str | tuple[CType, int]"
"""A scalar or a struct by its name, or an array. Pointers are "unsigned long", and enums "int"."""
Layout: TypeAlias = "tuple[bool, tuple[tuple[str, CType, int], ...]]"
"""Whether it is a union, and each field's name, type and width in bits (or 0)."""

SCALARS: dict[object, Any] = {
    "char": ctypes.c_byte,
    "short": ctypes.c_short,
    "long": ctypes.c_long,
    "int": ctypes.c_int,
    "unsigned char": ctypes.c_ubyte,
    "unsigned short": ctypes.c_ushort,
    "unsigned long": ctypes.c_ulong,
    "unsigned int": ctypes.c_uint,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
_structs: dict[str, Layout] = {}
_enums: dict[str, dict[str, int]] = {}


def load(table: Path) -> int:
    """Read what the build found in the headers. Returns their version of CUDA."""
    structs, enums, version = marshal.loads(table.read_bytes())
    _structs.update(structs)
    _enums.update(enums)
    return int(version)


def make_type(kind: CType, structs: Mapping[str, Layout]) -> Any:
    if isinstance(kind, tuple):
        return make_type(kind[0], structs) * kind[1]
    if kind in SCALARS:
        return SCALARS[kind]
    is_union, members = structs[kind]
    fields = [
        (name or f"_{index}", make_type(member, structs), *[bits] * bool(bits))
        for index, (name, member, bits) in enumerate(members)
    ]
    unnamed = [f"_{index}" for index, (name, _, _) in enumerate(members) if not name]
    base = ctypes.Union if is_union else ctypes.Structure
    return type(kind, (base,), {"_anonymous_": unnamed, "_fields_": fields})


@cache
def struct_type(name: str) -> Any:
    return make_type(name, _structs)


def _require(address: int) -> int:
    if not address:
        raise Status.INVALID_VALUE.error("a pointer is null")
    return address


def struct(name: str, address: int) -> Any:
    """The struct at `address`, in place."""
    return struct_type(name).from_address(_require(address))


def cleared(name: str, address: int) -> Any:
    """The same, set to zeros."""
    ctypes.memset(_require(address), 0, ctypes.sizeof(struct_type(name)))
    return struct(name, address)


def array(name: str, address: int, count: int) -> Any:
    """`count` structs or scalars, in place."""
    return (struct_type(name) * count).from_address(_require(address)) if count else ()


def words(address: int, count: int) -> list[int]:
    return list(array("unsigned long", address, count))


@cache
def names(enum: str, prefix: str) -> dict[int, str]:
    """An enum's members by their values, in lower case and without `prefix`."""
    return {value: name.removeprefix(prefix).lower() for name, value in _enums[enum].items()}


@cache
def members(enum: str, prefix: str) -> dict[str, int]:
    """Its values by such names. Several names may have one value."""
    return {name.removeprefix(prefix).lower(): value for name, value in _enums[enum].items()}


def name_of(enum: str, prefix: str, value: int) -> str:
    if value not in (known := names(enum, prefix)):
        raise Status.INVALID_VALUE.error(f"{value} is not a member of {enum}")
    return known[value]


def word(address: int) -> int:
    return ctypes.c_ulong.from_address(_require(address)).value


def int32(address: int) -> int:
    return ctypes.c_int.from_address(_require(address)).value


def text(address: int) -> str:
    return os.fsdecode(ctypes.string_at(_require(address)))


def put_word(address: int, value: int) -> None:
    ctypes.c_ulong.from_address(_require(address)).value = value


def put_int(address: int, value: int) -> None:
    ctypes.c_int.from_address(_require(address)).value = value


def put_float(address: int, value: float) -> None:
    ctypes.c_float.from_address(_require(address)).value = value


def put_bytes(address: int, content: bytes) -> None:
    ctypes.memmove(_require(address), content, len(content))


def put_text(address: int, room: int, value: str) -> None:
    if room <= 0:
        raise Status.INVALID_VALUE.error("the buffer has no room")
    put_bytes(address, os.fsencode(value)[: room - 1] + b"\0")


def put_list(address: int, count_address: int, values: Sequence[int]) -> None:
    """CUDA's way with lists: a null `address` asks for the count, and spare entries become null."""
    if address:
        room = word(count_address)
        values = values[:room]
        array("unsigned long", address, room)[:] = [*values, *[0] * (room - len(values))] if room else ()
    put_word(count_address, len(values))


@cache
def _lasting(value: str) -> Any:
    return ctypes.create_string_buffer(os.fsencode(value))


def lasting_text(value: str) -> int:
    """The address of a C string that is never freed."""
    return ctypes.addressof(_lasting(value))
