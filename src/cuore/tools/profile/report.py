"""The report, which is read from the log that the observer in native/tools/counter.cpp writes."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from math import prod
from typing import IO, Any, NamedTuple

from cuore.backends import occupancy
from cuore.compiler.assembly import resources
from cuore.compiler.assembly.listing import make_listing
from cuore.errors import InvalidValueError
from cuore.tools.profile import page
from cuore.tools.profile.figures import WARP, LaunchProfile, LineProfile, Occupancy, finish_counters
from cuore.tools.profile.machine_code import PTX_FILE, Counts, MachineCode
from cuore.tools.profile.remarks import choose_remarks
from cuore.tools.subjects import Subject, printable

JSON_START = '{"tool": "cuore profile"'
_FEWEST_REGISTERS = 16  # A launch takes so many even if the code uses fewer.
_NOT_ASSEMBLED = (
    "NVIDIA's assembler has not optimised this code, as happens with -G, so the counts are those of its PTX."
)
_FAILED = "A launch failed, so the counts are only of what ran until then."


class CountedKernel(NamedTuple):
    subject: Subject
    ptx: str


class CounterReport:
    """What `counters` has counted. It is ready once the `with` block has ended. `str` gives the text view."""

    def __init__(self) -> None:
        self._is_ready = False
        self._models: dict[int, _Model] = {}
        self._distinct: dict[str, int] = {}  # A loop's launches are often all alike, and are then kept once.
        self._order: list[int] = []

    def _read(self, entries: Iterable[Any], kernels: Mapping[str, CountedKernel]) -> None:
        for entry in entries:
            if entry["event"] == "notes" and entry["notes"]["kernel"] in kernels:
                self._models.setdefault(
                    entry["id"], _Model(entry["notes"], kernels[entry["notes"]["kernel"]])
                )
            elif entry["event"] == "launch" and entry["id"] in self._models:
                self._order.append(self._distinct.setdefault(json.dumps(entry), len(self._distinct)))
        self._is_ready = True

    @cached_property
    def launches(self) -> Sequence[LaunchProfile]:
        """In the order in which they ended."""
        profiles = [self._models[each["id"]].profile([(each, 1)]) for each in self._records()]
        return [profiles[index] for index in self._order]

    @cached_property
    def kernels(self) -> Sequence[LaunchProfile]:
        """The sums of launches with one kernel, block and size of shared memory. The views show these."""
        times, groups = Counter(self._order), defaultdict[Any, list[tuple[Any, int]]](list)
        for index, each in enumerate(self._records()):
            groups[each["id"], *each["block"], each["shared_bytes"]].append((each, times[index]))
        return [self._models[key[0]].profile(group) for key, group in groups.items()]

    def show(self, file: IO[str] | None = None) -> None:
        """Print the text view, in colour on a terminal."""
        from rich.console import Console

        from cuore.tools.profile.terminal import render

        console, text = Console(file=file, force_jupyter=False), render(self.kernels)
        text.plain = text.plain.encode(console.encoding, "replace").decode(console.encoding)
        console.print(text, soft_wrap=True)

    def html(self) -> str:
        """One self-contained page, which also draws a warp's addresses on sectors and banks."""
        return page.render_page(self.kernels)

    def json(self) -> str:
        """An object with `launches` and `kernels`, whose fields are those of `LaunchProfile`."""
        lists = {name: list(map(_as_json, getattr(self, name))) for name in ("launches", "kernels")}
        return f"{JSON_START}, {json.dumps(lists)[1:]}\n"

    def __str__(self) -> str:
        from cuore.tools.profile.terminal import render

        return render(self.kernels).plain

    def __repr__(self) -> str:
        return str(self) if self._is_ready else "<CounterReport, still counting>"

    def _repr_html_(self) -> str:
        return page.render_fragment(self.kernels)

    def _records(self) -> Iterable[Any]:
        if not self._is_ready:
            raise InvalidValueError("the report is ready once its `with cuore.profiler.counters()` has ended")
        return map(json.loads, self._distinct)


class _Model:
    """One kernel, as the assembler compiles it."""

    def __init__(self, notes: Any, kernel: CountedKernel) -> None:
        self._notes, self._symbol = notes, notes["kernel"].partition(":")[2]
        self._subject, self._ptx = kernel
        self._sources: dict[str, tuple[str, ...]] = {}

    @cached_property
    def _code(self) -> tuple[MachineCode, bool, resources.Resources | None]:
        listing = make_listing(self._ptx, self._symbol)
        used = listing.resources or resources.measure(self._ptx, self._symbol)
        return MachineCode(self._notes, listing, self._subject), listing.resources is not None, used

    def profile(self, launches: Sequence[tuple[Any, int]]) -> LaunchProfile:
        """The sums of the observer's records, each taken so many times."""
        (code, is_assembled, used), counts, first = self._code, Counts(), launches[0][0]
        for launch, times in launches:
            counts.add(launch, times)
        threads, registers = prod(first["block"]), max(used.registers, _FEWEST_REGISTERS) if used else 0
        held = _occupancy(threads, first["shared_bytes"], registers)
        constants = {
            "registers_per_thread": registers,
            "spill_bytes": used.spill_bytes if used else 0,
            "shared_bytes_per_block": first["shared_bytes"],
            "occupancy": held.fraction,
        }
        by_place, totals = code.attribute(counts), defaultdict[str, float](float)
        remarks, lines, sources = choose_remarks(by_place, threads), [], {}
        for (file, number), line in sorted(by_place.items(), key=lambda item: item[0]):
            for name, count in line.sums.items():
                totals[name] += count
            shown = self._subject.display_name(file)
            source = sources[shown] = self._source(file)
            text, accesses = "".join(source[number - 1 : number]).strip(), tuple(line.accesses.values())
            counters = finish_counters(line.sums, constants)
            lines.append(LineProfile(shown, number, text, counters, accesses, remarks.get((file, number))))
        is_failed = any(launch["failed"] for launch, _ in launches)
        return LaunchProfile(
            kernel=self._subject.name,
            grid=tuple(first["grid"]) if all(each["grid"] == first["grid"] for each, _ in launches) else None,
            block=tuple(first["block"]),
            count=sum(times for _, times in launches),
            counters=finish_counters(totals, constants),
            occupancy=held,
            lines=tuple(lines),
            caveats=(_NOT_ASSEMBLED,) * (not is_assembled) + (_FAILED,) * is_failed,
            sources=sources,
        )

    def _source(self, file: str) -> tuple[str, ...]:
        if file not in self._sources:
            lines = self._ptx.split("\n") if file == PTX_FILE else self._subject.lines_of(file)
            self._sources[file] = tuple(printable(line.rstrip().expandtabs(4)) for line in lines)
        return self._sources[file]


def _occupancy(threads: int, shared_bytes: int, registers: int) -> Occupancy:
    limits = occupancy.block_limits(threads, shared_bytes, registers)
    limiter = min(limits, key=limits.__getitem__)
    warps = limits[limiter] * -(-threads // WARP)
    return Occupancy(warps / occupancy.MOST_WARPS, limits[limiter], warps, limiter, limits)


def _as_json(launch: LaunchProfile) -> dict[str, Any]:
    fields = {name: value for name, value in vars(launch).items() if name != "sources"}
    return fields | {"occupancy": launch.occupancy._asdict(), "lines": list(map(asdict, launch.lines))}
