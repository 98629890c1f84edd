"""The format of cuore's pickles.

Each object pickles as a call of `restore`, the only name of ours that pickle itself looks up. The call holds
the format's number, a public name, plain data with its checksum, and the objects referred to, which pickle
shares as usual. A field that an older reader may safely ignore needs no new number.
"""

import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

from cuore.errors import CUDAError, InvalidValueError
from cuore.stored import plain

FORMAT = 2

_PUBLIC_MODULES = ("cuore", "cuore.graph", "cuore.texture", "cuore.utils", "cuore.experimental")
# What public objects share, and has no public name of its own.
_PARTS = {
    "Globals": "cuore.runtime.code.variables",
    "Library": "cuore.runtime.code.library",
    "VariableStore": "cuore.runtime.code.variable_store",
}


def public_name(maker: Callable[..., object]) -> str | None:
    """Such as "cuore.Module", or None for a class or function that cuore does not export."""
    name = maker.__name__
    homes = _PUBLIC_MODULES if maker.__module__.startswith("cuore.") else ()
    return next((f"{home}.{name}" for home in homes if getattr(import_module(home), name, 0) is maker), None)


def reduce(maker: Callable[..., object], record: object = None, /, **parts: object) -> tuple[Any, ...]:
    """What `__reduce__` returns, for an object that `maker(**parts)` makes again.

    Given a `record`, it is made by `maker._restore(data, **parts)`, where `data` is for `plain.loads`.
    """
    data = b"" if record is None else plain.dumps(record)
    name = maker.__name__ if maker.__name__ in _PARTS else public_name(maker)
    return restore, (FORMAT, name, zlib.crc32(data), data, parts)


def restore(version: object, *state: Any) -> Any:
    """Rebuild a pickled object. Stored pickles name this function, so it never moves."""
    require_format(version, FORMAT)
    match state:
        case (str(name), checksum, bytes(data), dict(parts), *_) if checksum == zlib.crc32(data):
            home, _, attribute = name.rpartition(".")
        case _:
            raise _damaged("its checksum does not match")
    home = home if home in _PUBLIC_MODULES else _PARTS.get(name, "")
    maker = getattr(import_module(home), attribute, None) if home else None
    if maker is None:
        raise _damaged(f"there is no {name!r:.80}")
    try:
        return maker._restore(data, **parts) if data else maker(**parts)
    except CUDAError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise _damaged(f"{name}: {error}") from error


def require_format(version: object, expected: int) -> None:
    if version != expected:
        raise InvalidValueError(
            f"this object was pickled in format {version!r:.20}, and this cuore reads formats 1 to {FORMAT}; "
            "use the same version of cuore on both sides"
        )


def _damaged(cause: str) -> InvalidValueError:
    return InvalidValueError(f"this pickle is damaged, or from a later version of cuore: {cause}")
