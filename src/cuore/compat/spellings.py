"""The names of 0.3 that conflict with nothing in 1.x. Importing this adds them to cuore's classes."""

from collections.abc import Callable, Mapping
from functools import wraps
from importlib import import_module
from operator import attrgetter
from typing import Any

from cuore.runtime.device import Device
from cuore.runtime.event import Event, EventOptions
from cuore.runtime.graph import Graph
from cuore.runtime.graph_builder import GraphBuilder
from cuore.runtime.launch import LaunchConfig
from cuore.runtime.linker import Linker
from cuore.runtime.object_code import ObjectCode

EVENT_OPTIONS = {
    "enable_timing": "timing_enabled",
    "busy_waited_sync": "blocking_sync",
    "support_ipc": "ipc_enabled",
}
_LAUNCH_CONFIG = {"cooperative_launch": "is_cooperative"}
_SYSTEM_FUNCTIONS = {"num_devices": "get_num_devices", "driver_version": "get_user_mode_driver_version"}


def system_attribute(name: str) -> object:
    """`system.devices`, `system.num_devices` or `system.driver_version`, found afresh."""
    if name == "devices":
        return Device.get_all_devices()
    if name not in _SYSTEM_FUNCTIONS:
        raise AttributeError(f"module 'cuore.system' has no attribute {name!r}")
    return getattr(import_module("cuore.system"), _SYSTEM_FUNCTIONS[name])()


def _respell(keywords: dict[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    for old, new in renames.items():
        if old in keywords and new in keywords:
            raise TypeError(f"{old} is the old name of {new}; give only one of them")
    return {renames.get(name, name): value for name, value in keywords.items()}


def _taking(method: Callable[..., Any], /, **renames: str) -> Callable[..., Any]:
    """`method`, with old names for some of its keywords."""

    @wraps(method)
    def respelled(*arguments: Any, **keywords: Any) -> Any:
        return method(*arguments, **_respell(keywords, renames))

    return respelled


def _fields(renames: Mapping[str, str]) -> dict[str, property]:
    def field(new: str) -> property:
        return property(attrgetter(new), lambda self, value: setattr(self, new, value), doc=f"`{new}`.")

    return {old: field(new) for old, new in renames.items()}


def _extend(kind: type, /, **members: object) -> None:
    for name, member in members.items():
        setattr(kind, name, member)


_extend(EventOptions, __init__=_taking(EventOptions.__init__, **EVENT_OPTIONS), **_fields(EVENT_OPTIONS))
_extend(
    Event,
    is_timing_disabled=property(lambda event: not event.is_timing_enabled),
    is_sync_busy_waited=Event.is_blocking_sync,
    is_ipc_supported=Event.is_ipc_enabled,
)
# The native constructor calls `_respell` only for keywords that it does not know, so others pay nothing.
_extend(
    LaunchConfig,
    _respell=staticmethod(lambda keywords: _respell(keywords, _LAUNCH_CONFIG)),
    **_fields(_LAUNCH_CONFIG),
)
_extend(Linker, backend=property(lambda linker: linker.which_backend()))
# 0.3 has no public way to this, so its programs use the private one.
_extend(ObjectCode, _sym_map=ObjectCode.symbol_mapping)
_extend(Graph, update=_taking(Graph.update, builder="source"))
_extend(
    GraphBuilder,
    create_conditional_handle=GraphBuilder.create_condition,
    add_child=_taking(GraphBuilder.embed, child_graph="child"),
    if_cond=_taking(GraphBuilder.if_then, handle="condition"),
    if_else=_taking(GraphBuilder.if_else, handle="condition"),
    switch=_taking(GraphBuilder.switch, handle="condition"),
    while_loop=_taking(GraphBuilder.while_loop, handle="condition"),
)
