"""What both views show of a launch: its title, its summary, and the rows of its source."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from cuore.tools.profile.figures import LaunchProfile, LineProfile
from cuore.tools.profile.remarks import count_of, figure
from cuore.tools.subjects import printable

NOTHING = "no kernel was launched on the CPU device, so nothing was counted"
COLUMNS = ("sectors", "wavefronts", "threads")
LEGEND = "Sectors and wavefronts are for each request, and active threads for each instruction."
_LONGEST_GAP = 4  # in lines
_LONGEST_NAME = 100  # A library's template arguments can fill a screen.


class Row(NamedTuple):
    """A line of source. `profile` is None unless it ran."""

    number: int
    text: str
    profile: LineProfile | None

    @property
    def cells(self) -> list[str]:
        """One for each of `COLUMNS`. Of several accesses, the costliest is shown."""
        if not (line := self.profile):
            return [""] * len(COLUMNS)
        costs = (
            max((each.cost / each.requests for each in line.accesses if each.unit == unit), default=0)
            for unit in ("sector", "wavefront")
        )
        return [
            figure(each) if each else "" for each in (*costs, line.counters["active_threads_per_instruction"])
        ]


def title(launch: LaunchProfile) -> str:
    def shape(sides: tuple[int, ...]) -> str:
        used = max((axis for axis, side in enumerate(sides) if side != 1), default=0)
        return str(sides[: used + 1] if used else sides[0])

    grid = shape(launch.grid) if launch.grid else "..."
    name = launch.kernel if len(launch.kernel) <= _LONGEST_NAME else re.sub("<.*>", "<...>", launch.kernel)
    return f"{name}<<<{grid}, {shape(launch.block)}>>>" + f", {launch.count:,} launches" * (launch.count > 1)


def summary(launch: LaunchProfile) -> Iterator[tuple[str, str]]:
    """Labels and their figures. What the kernel does not use is left out."""
    counters, occupancy = launch.counters, launch.occupancy
    for memory in ("global", "local"):
        for kind in ("load", "store", "atomic"):
            if requests := counters.get(f"{memory}_{kind}_requests"):
                sectors, ideal = (counters.get(f"{memory}_{kind}_sectors{end}", 0) for end in ("", "_ideal"))
                text = f"{count_of(requests, 'request')}, {count_of(sectors, 'sector')}"
                yield f"{memory} {kind}s", text + f" (ideal {ideal:,})" * (0 < ideal < sectors)
    if wavefronts := counters["shared_wavefronts"]:
        ideal = counters["shared_wavefronts_ideal"]
        excess = f"ideal {ideal:,}" if ideal < wavefronts else "no bank conflicts"
        yield "shared memory", f"{count_of(wavefronts, 'wavefront')} ({excess})"
    if copied := counters["bulk_copy_bytes"]:
        yield "bulk copies", count_of(copied, "byte")
    if threads := counters["active_threads_per_instruction"]:
        yield "active threads", f"{figure(threads)} of 32 for each instruction"
    if flops := counters["flops"]:
        intensity = f", {counters['flops_per_byte']:g} for each byte of global memory"
        yield (
            "arithmetic",
            count_of(flops, "floating-point operation") + intensity * bool(counters["flops_per_byte"]),
        )
    if registers := counters["registers_per_thread"]:
        spills = count_of(counters["spill_bytes"], "byte") if counters["spill_bytes"] else "nothing"
        yield "registers", f"{registers} for each thread; {spills} spilt"
    held = f"{occupancy.fraction:.0%}, with {count_of(occupancy.blocks, 'block')} on a multiprocessor"
    limiter = {"blocks": "the number of blocks", "warps": "the number of warps"}.get(occupancy.limiter)
    yield "occupancy", held + f"; limited by {limiter or occupancy.limiter}" * (occupancy.fraction < 1)


def excerpts(launch: LaunchProfile) -> Iterator[tuple[str, list[Row | None]]]:
    """For each file, the lines that ran and those close between them. None stands for lines left out."""
    for file, source in launch.sources.items():
        ran = {each.line: each for each in launch.lines if each.file == file}
        rows: list[Row | None] = []
        for before, number in pairwise([min(ran) - 1, *sorted(ran)]):
            is_far = number - before > _LONGEST_GAP + 1
            rows += [None] * is_far
            for each in range(number if is_far else before + 1, number + 1):
                rows.append(Row(each, "".join(source[each - 1 : each]), ran.get(each)))
        yield printable(file) + " (its text was not found)" * (not source), rows
