"""From a user's arguments to a node's parameters and what it uses. Both adding and updating need it."""

from collections.abc import Callable, Sequence
from math import prod
from operator import index
from typing import Any, NamedTuple, SupportsInt

from cuore import _native
from cuore.backends import graphs
from cuore.backends.graphs import NodeType
from cuore.errors import CUDAError
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.code.launch import LaunchConfig
from cuore.runtime.context import Context
from cuore.runtime.event import Event
from cuore.runtime.graphs.host_functions import host_launch
from cuore.runtime.graphs.tree import KernelNote, Parts, Uses, dry_capture, whole
from cuore.runtime.memory.buffer import fill_pattern
from cuore.runtime.stream import Stream
from cuore.status import Status

MEMORY_NODES = frozenset({NodeType.ALLOCATION, NodeType.FREE})
UNCLONABLE = MEMORY_NODES | {NodeType.CONDITIONAL}
NOT_IN_BODIES = MEMORY_NODES | {NodeType.HOST, NodeType.WAIT, NodeType.RECORD}
BODY_RULE = "a conditional's body cannot hold host callbacks, events or allocations"


class Work(NamedTuple):
    parameters: graphs.Parameters
    parts: Parts


class CustomLaunch(NamedTuple):
    """As a kernel node's only argument: `launch(stream, config, kernel)` passes the arguments its own way."""

    launch: Callable[[Stream, LaunchConfig, Kernel], object]


def kernel_work(context: Context, config: LaunchConfig, kernel: Kernel, args: Sequence[object]) -> Work:
    with dry_capture(context) as (uses, stream):
        if len(args) == 1 and isinstance(args[0], CustomLaunch):
            args[0].launch(stream, config, kernel)
        else:
            _native.launch(stream, config, kernel, *args)
            kernel = kernel.deduce(*args)
    (function, module_data), blocks, cluster, packed, *memory = uses.described
    arguments = graphs.Arguments(packed, [slot.offset for slot in kernel._function(context).slots], *memory)
    shape = blocks, config.block, config.shmem_size, cluster, config.is_cooperative, config.priority
    return Work(
        graphs.KernelCall(function, module_data, *shape, arguments), {"code": uses, "arguments": uses}
    )


def reshaped_kernel_work(context: Context, config: LaunchConfig, kernel: Kernel) -> Work:
    """The work of a node that keeps its arguments."""
    if not isinstance(config, LaunchConfig):
        raise TypeError(f"expected a LaunchConfig, got {type(config).__name__}")
    generation = _native.plan_generation()
    plan = kernel._plan(context, config.block, config.shmem_size, config.cluster, config.is_cooperative)
    x, y, z = (count * size for count, size in zip(config.grid, config.cluster or (1, 1, 1), strict=True))
    for axis, count, size in zip("xyz", (x, y, z), plan.cluster or (1, 1, 1), strict=True):
        if count > (limit := context._state.hardware.attribute(f"max_grid_dim_{axis}")) or count % size:
            raise Status.INVALID_VALUE.error(
                f"{kernel.name}: the grid has {count} blocks in {axis}, and must have a multiple of {size}, "
                f"up to {limit}"
            )
    if plan.most_blocks is not None and prod((x, y, z)) > plan.most_blocks:
        raise Status.COOPERATIVE_LAUNCH_TOO_LARGE.error(
            f"{kernel.name}: the device holds {plan.most_blocks} blocks of this size at once, not {x * y * z}"
        )
    uses, code = Uses(), (plan.function, plan.module_data)
    shape = config.block, config.shmem_size, plan.cluster
    uses.notes[code] = KernelNote(kernel, plan.code, *shape, generation)
    call = graphs.KernelCall(
        plan.function, plan.module_data, (x, y, z), *shape, config.is_cooperative, config.priority, None
    )
    return Work(call, {"code": uses})


def require_same_attributes(old: graphs.KernelCall, config: LaunchConfig, work: Work) -> None:
    assert isinstance(work.parameters, graphs.KernelCall)
    # A GPU's node need not report the cluster that its kernel's code asks for.
    cluster = work.parameters.cluster if old.cluster else config.cluster
    if old.is_cooperative != config.is_cooperative or (old.cluster or (1, 1, 1)) != (cluster or (1, 1, 1)):
        raise Status.NOT_SUPPORTED.error(
            "an update cannot change a kernel node's cluster, or whether it is cooperative; add a new node"
        )


def _operand(context: Context, name: str, value: Any, owner: object, size: int) -> tuple[int, Parts]:
    """The address of "dst" or "src": a Buffer, a contiguous array, or an address that `owner` keeps valid."""
    is_address = isinstance(value, SupportsInt) and not isinstance(value, float)
    is_address &= not hasattr(value, "__dlpack__") and not hasattr(value, "__cuda_array_interface__")
    if owner is not None and not is_address:
        raise Status.INVALID_VALUE.error(
            f"{name}_owner cannot be used with a Buffer {name}, or an array; it goes with a raw address"
        )
    with dry_capture(context) as (uses, stream):
        if is_address:
            if not 0 < (address := int(value)) < 2**64:
                raise Status.INVALID_VALUE.error(f"{name} is not an address: {address}")
            uses.use_address(stream, address, owner)
        else:
            address, room = uses.use_memory(stream, value, name == "dst")
            if size > room:
                raise Status.INVALID_VALUE.error(f"{name} has {room} bytes, and the node needs {size}")
    return address, {name: uses}


def _changed(
    context: Context, name: str, value: Any, owner: object, size: int, old: int | None
) -> tuple[int, Parts]:
    if value is not None:
        return _operand(context, name, value, owner, size)
    if old is None:
        raise TypeError(f"{name} must be a Buffer, an array or an address, not None")
    if owner is not None:
        raise Status.INVALID_VALUE.error(f"{name}_owner requires {name}")
    return old, {}


def require_count(name: str, value: int, least: int = 1) -> int:
    if not least <= index(value) < 2**48:
        raise Status.INVALID_VALUE.error(f"{name} must be from {least} to 2**48 - 1, not {value}")
    return index(value)


def copy_work(
    context: Context,
    dst: Any,
    src: Any,
    size: int,
    owners: tuple[object, object] = (None, None),
    old: graphs.Copy | None = None,
) -> Work:
    """A side that is None stays as it is in `old`."""
    size = require_count("size", size)
    to, written = _changed(context, "dst", dst, owners[0], size, old.dst if old else None)
    source, read = _changed(context, "src", src, owners[1], size, old.src if old else None)
    return Work(graphs.Copy(to, source, size), written | read)


def fill_work(
    context: Context,
    dst: Any,
    value: Any,
    layout: tuple[int, int, int],
    owner: object = None,
    old: graphs.Fill | None = None,
) -> Work:
    """`layout` is the width, height and pitch. A `dst` or a `value` of None stays as it is in `old`."""
    pattern, element_size = (old.value, old.element_size) if old and value is None else fill_pattern(value)
    width, height = require_count("width", layout[0]), require_count("height", layout[1])
    pitch = require_count("pitch", layout[2], width * element_size if height > 1 else 0)
    size = require_count("the size of a fill", (height - 1) * pitch + width * element_size)
    address, parts = _changed(context, "dst", dst, owner, size, old.dst if old else None)
    if address % element_size or (height > 1 and pitch % element_size):
        raise Status.INVALID_VALUE.error(
            f"the address and the pitch must be multiples of the value's {element_size} bytes"
        )
    return Work(graphs.Fill(address, pattern, element_size, width, height, pitch), parts)


def host_work(context: Context, fn: Callable[..., object], user_data: Any) -> Work:
    with dry_capture(context) as (uses, stream):
        host_launch(stream, fn, user_data=user_data)
    return Work(graphs.HostCall(*uses.described), {"function": uses})


def event_work(context: Context, event: Event, kind: type[graphs.Record | graphs.Wait]) -> Work:
    with dry_capture(context) as (uses, _):
        uses.use_event(event, kind is graphs.Record)
    uses.notes[event.handle] = event
    return Work(kind(event.handle), {"event": uses})


def child_work(context: Context, child: object, in_body: bool, family: type[CUDAError] | None = None) -> Work:
    """`family` is the class of a refusal, if not the status's own."""
    definition = whole(child)
    if definition._tree.context is not context:
        raise Status.INVALID_VALUE.error("a child graph must be of its parent's device")
    types = definition._node_types()
    if types & UNCLONABLE:
        raise Status.NOT_SUPPORTED.error("a child graph cannot hold conditional nodes or allocations", family)
    if in_body and types & NOT_IN_BODIES:
        raise Status.INVALID_VALUE.error(BODY_RULE, family)
    return Work(graphs.Child(definition._handle), {"child": definition._tree.snapshot()})
