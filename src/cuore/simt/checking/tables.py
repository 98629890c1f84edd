"""What a checked kernel tells the checker. It mirrors native/check/tables.h."""

from __future__ import annotations

import json
import struct
from collections.abc import Sequence
from enum import IntEnum, IntFlag
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.abi import Space
from cuore.simt.builder import Unit

ORIGINS_OFFSET = 2048
VARIABLE_TAG = 0x7FC5 << 48


class Event(IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC = 2
    ATOMIC_DONE = 3
    FENCE = 4
    WARP_SYNC = 5
    WAIT = 6
    CLUSTER_WAIT = 7


class Order(IntEnum):
    WEAK = 0
    VOLATILE = 1
    RELAXED = 2
    ACQUIRE = 3
    RELEASE = 4
    ACQ_REL = 5


class Scope(IntEnum):
    BLOCK = 0
    CLUSTER = 1
    DEVICE = 2


class Flag(IntFlag):
    NONE = 0
    ORIGIN_VARIES = 1
    RETURNS = 2
    OVERWRITES = 4
    ALIGNED = 8
    SCALAR = 16
    IN_PLACE = 32
    OWN_LOAD = 64
    READS_SLACK = 128


class Site(NamedTuple):
    event: Event
    space: Space = Space.GENERIC
    size: int = 1
    element_bytes: int = 1
    order: Order = Order.WEAK
    scope: Scope = Scope.DEVICE
    flags: Flag = Flag.NONE
    computed: int = 0


class Variable(NamedTuple):
    """A local one's `offset` is 0, since its place is known only when running."""

    name: str
    space: str
    offset: int
    size: int


class Tables:
    """Instructions that are alike and come from one line of source share a site."""

    def __init__(self, kernel: str, variables: Sequence[Variable]) -> None:
        self._kernel, self._variables = kernel, variables
        self._indices: dict[object, int] = {}
        self._sites: list[tuple[Site, ir.Instruction]] = []

    def add(self, instruction: ir.Instruction, site: Site) -> int:
        shares = instruction.source and site.event is not Event.WAIT
        key = site, instruction.mnemonic, instruction.source, None if shares else instruction.line
        if key not in self._indices:
            self._indices[key] = len(self._sites)
            self._sites.append((site, instruction))
        return self._indices[key]

    def write(self, unit: Unit, waits: Sequence[int]) -> str:
        """Defines a `check::Tables` and returns its name. `waits` has the site of each resume point."""
        files: dict[str, int] = {}
        notes = {
            "kernel": self._kernel,
            "variables": [variable.name for variable in self._variables],
            "sites": [_describe(site, instruction, files) for site, instruction in self._sites],
            "files": list(files),
        }
        data = (
            b"".join(bytes(site) for site, _ in self._sites),
            b"".join(
                struct.pack("<2IB3x", v.offset, v.size, Space[v.space.upper()]) for v in self._variables
            ),
            struct.pack(f"<{len(waits)}I", *waits),
            json.dumps(notes, separators=(",", ":")).encode() + b"\0",
        )
        fields = (
            *(f"ptr {unit.data(each)}" for each in data),
            f"i32 {len(self._sites)}",
            f"i32 {len(self._variables)}",
        )
        unit.definitions.append(
            f"@checks = private constant {{ptr, ptr, ptr, ptr, i32, i32}} {{{', '.join(fields)}}}"
        )
        return "@checks"


def _describe(site: Site, instruction: ir.Instruction, files: dict[str, int]) -> list[object]:
    """Ends with the instruction's line and those of the calls that it was inlined into."""
    lines, source = [], instruction.source
    while source:
        lines.append((files.setdefault(source.file, len(files)), source.line))
        source = source.inlined_at
    return [
        site.event.name.lower(),
        instruction.mnemonic,
        site.size,
        site.element_bytes,
        instruction.line,
        lines,
    ]
