"""The layout of what generated code shares with the executor. It mirrors native/cpu/abi.h.

A test compares the two. Cached code needs no version of its own: its key covers this file.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from enum import IntEnum

IMAGE_SYMBOL = "cuore_kernel"
RESERVED_SHARED_BYTES = 1024
SHARED_MARGIN_BYTES = 8192
RANK_SHIFT = 24  # the shared memories of a cluster's blocks are 1 << 24 bytes apart
NAMED_BARRIERS = 16  # those above are the warpgroups' own
RUNTIME_ARGUMENTS, RUNTIME_RESULTS = 9, 6  # of a `RuntimeCall`, in words
BLOCKS_DONE, BLOCK_YIELDED = -1, -2  # what the barrier loop returns, other than a warp's number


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
    YIELD = 9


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


class TensorStep(IntEnum):
    BEGIN = 0
    MOVE_ALL = 1
    NEXT = 2
    MOVE_PIECE = 3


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
    BAD_TEXTURE = 9
    OUTSIDE_SURFACE = 10
    DEVICE_RUNTIME = 11


class RuntimeCall(IntEnum):
    GET_PARAMETER_BUFFER = 0
    GET_PARAMETER_BUFFER_V2 = 1
    LAUNCH_DEVICE = 2
    LAUNCH_DEVICE_V2 = 3
    GET_LAST_ERROR = 4
    PEEK_AT_LAST_ERROR = 5
    STREAM_CREATE_WITH_FLAGS = 6
    STREAM_DESTROY = 7
    STREAM_WAIT_EVENT = 8
    EVENT_CREATE_WITH_FLAGS = 9
    EVENT_RECORD = 10
    EVENT_DESTROY = 11
    MALLOC = 12
    FREE = 13
    MEMCPY_ASYNC = 14
    MEMCPY2D_ASYNC = 15
    MEMCPY3D_ASYNC = 16
    MEMSET_ASYNC = 17
    MEMSET2D_ASYNC = 18
    MEMSET3D_ASYNC = 19
    GET_ERROR_STRING = 20
    GET_ERROR_NAME = 21
    DEVICE_GET_LIMIT = 22
    DEVICE_GET_ATTRIBUTE = 23
    DEVICE_GET_CACHE_CONFIG = 24
    DEVICE_GET_SHARED_MEM_CONFIG = 25
    GET_DEVICE = 26
    GET_DEVICE_COUNT = 27
    RUNTIME_GET_VERSION = 28
    FUNC_GET_ATTRIBUTES = 29
    OCCUPANCY_MAX_ACTIVE_BLOCKS_PER_MULTIPROCESSOR = 30


_CODES = {"i8": "B", "i16": "H", "i32": "I", "i64": "Q", "ptr": "Q"}


class Layout(dict[str, tuple[int, str]]):
    """A C struct: each field's offset and LLVM type, by name. A declaration is a type and some names."""

    def __init__(self, *declarations: tuple[str, str]) -> None:
        codes = ""
        for element, names in declarations:
            for name in names.split():
                self[name] = struct.calcsize(f"{codes}0{_CODES[element]}"), element
                codes += _CODES[element]
        packer = struct.Struct(f"{codes}0{max(codes, key=struct.calcsize)}")
        self.size, self.pack = packer.size, packer.pack

    def constant(self, values: Mapping[str, object]) -> str:
        """The type and value of an LLVM constant, given every field by name."""
        assert values.keys() == self.keys(), values.keys() ^ self.keys()
        types = ", ".join(element for _, element in self.values())
        fields = ", ".join(f"{element} {values[name]}" for name, (_, element) in self.items())
        return f"{{{types}}} {{{fields}}}"


CONTEXT = Layout(
    ("ptr", "access observe builtin copy_tensor"),
    ("ptr", "parameters module_data shared cluster_shared local frames guards addresses data"),
    ("i64", "grid_workspace grid_id"),
    ("i32", "block.x block.y block.z grid.x grid.y grid.z cluster.x cluster.y cluster.z"),
    ("i32", "shared_bytes shared_stride dynamic_shared_bytes explicit_cluster multiprocessor"),
    ("i32", "blocks_left yielded time_slice"),
)
STRAND = Layout(("i32", "wait point warp lanes others id count votes partners iterations_left"))
STRAND_MEMBERS, STRAND_BYTES = 64, 192
GUARD = Layout(("i64", "begin size"))
GUARD_BYTES = GUARD.size
SITE = Layout(("i32", "description"), ("i8", "space kind element_bytes elements"))
SLOT = Layout(("i32", "offset"), ("i16", "kind bytes"))
RESUME_POINT = Layout(("i32", "site pending_count first_slot slot_count collective"))
KERNEL_IMAGE = Layout(
    ("ptr", "run sites points slots text tool instrumentation"),
    ("i32", "site_count block.x block.y block.z frame_bytes local_bytes shared_bytes"),
    ("i32", "parameter_bytes module_data_bytes alignment stack_bytes"),
)
