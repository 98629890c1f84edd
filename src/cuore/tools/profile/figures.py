"""The figures of a launch and of its lines. docs/profiling.md defines each counter."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

SECTOR_BYTES, BANKS, BANK_BYTES, WARP = 32, 32, 4, 32

Memory = Literal["global", "shared", "local"]
Kind = Literal["load", "store", "atomic"]

_SUMS = (
    "global_load_requests", "global_load_sectors", "global_load_sectors_ideal",
    "global_store_requests", "global_store_sectors", "global_store_sectors_ideal",
    "global_atomic_requests", "global_atomic_sectors",
    "local_load_requests", "local_load_sectors", "local_store_requests", "local_store_sectors",
    "shared_load_instructions", "shared_store_instructions", "shared_atomic_instructions",
    "shared_wavefronts", "shared_wavefronts_ideal",
    "bulk_copy_bytes", "instructions", "spill_instructions", "flops",
)  # fmt: skip


class Occupancy(NamedTuple):
    """The `blocks` and `warps` that one multiprocessor can hold, and those as a `fraction` of its most warps.

    `limiter` is "registers", "shared memory", "blocks" or "warps". `limits` has the blocks that each allows.
    """

    fraction: float
    blocks: int
    warps: int
    limiter: str
    limits: Mapping[str, int]


@dataclass(frozen=True)
class AccessPattern:
    """A line's requests of one kind and cost, in which each thread moves `size` bytes.

    `cost` and `ideal` are their sums, in sectors or, for shared memory, wavefronts. `addresses` are those of
    the costliest request, by lane, and count from the 128-byte line that has the lowest.
    """

    memory: Memory
    kind: Kind
    size: int
    requests: float
    cost: float
    ideal: float
    addresses: Mapping[int, int]

    @property
    def unit(self) -> str:
        """What `cost` counts: "sector" or "wavefront"."""
        return "wavefront" if self.memory == "shared" else "sector"


@dataclass(frozen=True)
class LineProfile:
    """One line of source, with the library code inlined into it. Only a costly line has a `remark`."""

    file: str
    line: int
    text: str
    counters: Mapping[str, float]
    accesses: tuple[AccessPattern, ...]
    remark: str | None = None


@dataclass(frozen=True)
class LaunchProfile:
    """The figures of one launch, or the sums of `count` launches of one kernel with one block.

    `grid` is None if theirs differ. `lines` are those that ran. `caveats` says where a figure falls short.
    """

    kernel: str
    grid: tuple[int, ...] | None
    block: tuple[int, ...]
    count: int
    counters: Mapping[str, float]
    occupancy: Occupancy
    lines: tuple[LineProfile, ...] = field(repr=False)
    caveats: tuple[str, ...]
    sources: Mapping[str, tuple[str, ...]] = field(repr=False, compare=False)


def finish_counters(sums: Mapping[str, float], constants: Mapping[str, float]) -> dict[str, float]:
    """Rounds what `machine_code` has added up, and works out the ratios."""
    counts = Counter({name: round(sums.get(name, 0)) for name in _SUMS})
    sectors = sum(counts[f"global_{kind}_sectors"] for kind in ("load", "store", "atomic"))
    moved = SECTOR_BYTES * sectors + counts["bulk_copy_bytes"]
    issued = sums.get("instructions", 0)
    return {
        **counts,
        "active_threads_per_instruction": round(sums["threads"] / issued, 2) if issued else 0.0,
        "flops_per_byte": float(f"{counts['flops'] / moved:.4g}") if moved else 0.0,
        **constants,
    }
