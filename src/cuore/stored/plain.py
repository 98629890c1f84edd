"""Records as plain data: a line of JSON, followed by the contents of their `bytes` fields.

A record is a dataclass or a named tuple. It is stored by the names of its fields and read back by their type
hints, so reading runs no stored code, and a record may gain fields that have defaults.
"""

import json
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

_Record = TypeVar("_Record")


def dumps(record: object) -> bytes:
    tail = bytearray()
    return json.dumps(_write(record, tail), separators=(",", ":")).encode() + b"\n" + tail


def loads(kind: type[_Record], data: bytes) -> _Record:
    """Raises ValueError unless `data` holds such a record. Fields that `kind` lacks are passed over."""
    line, _, tail = data.partition(b"\n")
    try:
        record: _Record = _read(kind, json.loads(line), tail)
    except (TypeError, RecursionError) as error:
        raise ValueError(error) from None
    return record


@cache
def _hints(kind: Any) -> dict[str, Any]:
    """The type of each field, or nothing if `kind` is not a record."""
    if not is_dataclass(kind):
        return get_type_hints(kind) if hasattr(kind, "_fields") else {}
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind) if field.init}


def _write(value: Any, tail: bytearray) -> object:
    if isinstance(value, bytes):
        tail += value
        return [len(tail) - len(value), len(tail)]
    kind: type = type(value)
    if names := _hints(kind):
        return {name: _write(getattr(value, name), tail) for name in names}
    return [_write(item, tail) for item in value] if isinstance(value, tuple | list) else value


def _read(kind: Any, value: Any, tail: bytes) -> Any:
    if type(value) is kind:
        return value
    if isinstance(value, dict) and (hints := _hints(kind)):
        return kind(**{name: _read(hints[name], value[name], tail) for name in hints if name in value})
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal and value in arguments:
        return value
    if origin in (Union, UnionType):
        for choice in reversed(arguments):  # None comes last in a hint, and is the cheapest to try.
            try:
                return _read(choice, value, tail)
            except (TypeError, ValueError):
                continue
    elif origin is tuple and isinstance(value, list):
        kinds = arguments[:1] * len(value) if ... in arguments else arguments
        return tuple(_read(each, item, tail) for each, item in zip(kinds, value, strict=True))
    elif kind is bytes and isinstance(value, list):
        start, end = value
        if 0 <= start <= end <= len(tail):
            return tail[start:end]
    raise ValueError(f"expected {getattr(kind, '__name__', kind)}, found {type(value).__name__}")
