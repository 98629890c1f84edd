"""While a tool watches, Numba compiles with line information and gives shared arrays their Python names."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from numba.cuda import cudaimpl, dispatcher, lowering

from cuore.adapters.patches import Patches
from cuore.backends import tool

_assigned: ContextVar[str] = ContextVar("assigned", default="")
_serials = itertools.count()


def are_wanted() -> bool:
    return bool(tool.active_name()) or tool.is_asked_by_environment()


def adapt(patches: Patches) -> None:
    patches.wrap(dispatcher, "compile_cuda", _compile)
    patches.wrap(lowering.Lower, "lower_assign", _lower_assignment)
    patches.wrap(cudaimpl, "_get_unique_smem_id", _name_shared_array)


def _compile(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Both kernels and device functions come here."""
    if are_wanted() and not options.get("debug"):
        options["lineinfo"] = True
    return original(*args, **options)


def _lower_assignment(original: Callable[..., Any], lowerer: object, kind: object, statement: Any) -> Any:
    token = _assigned.set(statement.target.unversioned_name)
    try:
        return original(lowerer, kind, statement)
    finally:
        _assigned.reset(token)


def _name_shared_array(original: Callable[[str], str], stem: str) -> str:
    """Reports drop a number that follows a dollar sign."""
    name = _assigned.get()
    is_plain = name.isascii() and name.isidentifier()
    return f"{name}${next(_serials)}" if is_plain and are_wanted() else original(stem)
