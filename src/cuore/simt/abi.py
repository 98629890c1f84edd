"""The layout of what generated code shares with the executor. It mirrors native/cpu/abi.h."""

from __future__ import annotations

import struct
from enum import IntEnum

VERSION = 2
IMAGE_SYMBOL = "cuore_kernel"
RESERVED_SHARED_BYTES = 1024
RANK_SHIFT = 24  # the shared memories of a cluster's blocks are 1 << 24 bytes apart
NAMED_BARRIERS = 16  # those above are the warpgroups' own
BLOCKS_DONE, BLOCK_PAUSED = -1, -2  # what the lockstep shortcut returns, other than a warp's number


class Wait(IntEnum):
    START = 0
    FINISHED = 1
    BARRIER = 2
    BARRIER_ARRIVE = 3
    CLUSTER_ARRIVE = 4
    CLUSTER_WAIT = 5
    COLLECTIVE = 6
    CONVERGE = 7
    POLL = 8
    PAUSE = 9


class SlotKind(IntEnum):
    SCALAR = 0
    VECTOR = 1
    PREDICATE = 2
    EXCHANGE = 3


class Space(IntEnum):
    GENERIC = 0
    GLOBAL = 1
    SHARED = 2
    SHARED_CLUSTER = 3
    LOCAL = 4
    CONST = 5
    PARAM = 6


class AccessKind(IntEnum):
    NONE = 0
    LOAD = 1
    STORE = 2
    ATOMIC = 3


class Builtin(IntEnum):
    TRAP = 0
    STACK_OVERFLOW = 1
    BAD_CALL = 2
    PRINTF = 3
    ASSERT_FAIL = 4
    MALLOC = 5
    FREE = 6
    NANOSECONDS = 7
    SET_CONDITIONAL = 8


def _fields(*declarations: tuple[str, str]) -> dict[str, tuple[int, str]]:
    """Maps each field of a C struct without padding to its offset and LLVM type."""
    fields, offset = {}, 0
    for element, names in declarations:
        for name in names.split():
            fields[name] = offset, element
            offset += 4 if element == "i32" else 8
    return fields


CONTEXT = _fields(
    ("ptr", "access builtin parameters module_data shared cluster_shared local frames guards addresses data"),
    ("i64", "grid_workspace grid_id"),
    ("i32", "block.x block.y block.z grid.x grid.y grid.z cluster.x cluster.y cluster.z"),
    ("i32", "shared_bytes shared_stride dynamic_shared_bytes explicit_cluster multiprocessor"),
    ("i32", "blocks_left paused stint"),
)
STRAND = _fields(("i32", "wait point warp lanes others id count votes partners turns_left"))
STRAND_MEMBERS, STRAND_BYTES = 64, 192
GUARD_BYTES = 16

SITE = struct.Struct("<I4B")
SLOT = struct.Struct("<I2H")
RESUME_POINT = struct.Struct("<5I")
