"""`trace`: the lines that one thread runs, with its loads and stores."""

import operator
import os
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cuore import _native
from cuore.backends.base import Dim3, Slot
from cuore.backends.tool import KernelOrigin, Tool
from cuore.compiler.reflection.layout import Layout
from cuore.errors import InvalidValueError
from cuore.tools import event_log
from cuore.tools.scope import watching
from cuore.tools.subjects import PTX_FILE, SUBJECTS, Subject, printable, variable_name

_VALUE_BITS = 4  # as in native/tools/tables.h
_NEAR_BYTES = 4096  # An address so close to an argument's array is named after it, though out of bounds.
_VARIABLE_SPACES = ("shared", "global", "const")
_PTX_DTYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "u8": "u1"}
_ptx: dict[str, str] = {}  # by label
_tracing = threading.Lock()


@dataclass
class TracedAccess:
    """A "load", "store" or "atomic" of `size` bytes. `target` names the place, such as `x[12]`.

    `loaded` and `stored` have a number for each element. An atomic has the old value, and its operands.
    """

    kind: str
    space: str
    target: str
    address: int
    size: int
    loaded: tuple[float, ...] = ()
    stored: tuple[float, ...] = ()

    def __str__(self) -> str:
        moved = _show(self.loaded or self.stored)
        if self.kind == "atomic":
            moved = f"with {_show(self.stored)}" + f", was {_show(self.loaded)}" * bool(self.loaded)
        elif moved:
            moved = f"= {moved}"
        return f"{self.kind:6} {self.space:6} {self.target} {moved or f'({self.size} bytes)'}"


@dataclass
class TracedLine:
    """One stay of the thread on a line of source."""

    file: str
    line: int
    text: str
    accesses: list[TracedAccess] = field(default_factory=list)


class TracedLaunch(NamedTuple):
    """`note` says why `lines` is empty or ends early, if it does."""

    kernel: str
    lines: list[TracedLine]
    note: str | None


@dataclass(repr=False)
class ThreadTrace:
    """What `trace` has seen of one thread, in each of its `launches`. `str` gives the listing."""

    block: Dim3
    thread: Dim3
    launches: list[TracedLaunch] = field(default_factory=list)

    def __repr__(self) -> str:
        rows = [] if self.launches else ["no kernel was launched on the CPU device, so nothing was traced"]
        for launch in self.launches:
            rows.append(f"{launch.kernel}: thread {self.thread} of block {self.block}")
            file = None
            for each in launch.lines:
                rows += [f"  {printable(each.file)}"] * (each.file != file)
                rows += [f"{each.line:7}  {each.text}", *(f"{'':11}{access}" for access in each.accesses)]
                file = each.file
            rows += [f"  {launch.note}"] * bool(launch.note)
        return "\n".join(rows)


@dataclass(frozen=True, eq=False)
class Tracer(Tool):
    block: Dim3
    thread: Dim3
    limit: int
    log: str

    @property
    def name(self) -> str:
        return "tracer"

    def start(self) -> None:
        _native.start_tracing_thread(self.block, self.thread, self.limit, os.fsencode(self.log))

    def stop(self) -> None:
        _native.stop_tracing_thread()

    def add_kernel(self, label: str, origin: KernelOrigin, slots: Sequence[Slot]) -> None:
        SUBJECTS[label] = Subject(origin.name, origin.source, slots, origin.signature, origin.names)
        _ptx[label] = origin.ptx


@contextmanager
def trace(
    *,
    block: int | Sequence[int] = 0,
    thread: int | Sequence[int] = 0,
    limit: int = 100_000,
    show: bool = True,
) -> Iterator[ThreadTrace]:
    """Follow one thread through the kernels launched within: the lines that it runs, and its accesses.

    `block` and `thread` are its `blockIdx` and `threadIdx`. The kernels run on the CPU device, which is
    current meanwhile. Leaving fills the trace and, with `show`, prints it, even after a fault. At most
    `limit` lines, addresses and values are kept of a launch.
    """
    if not isinstance(limit, int) or not 0 < limit < 1 << 63:
        raise InvalidValueError(f"limit must be a positive whole number, not {limit!r}")
    result = ThreadTrace(_index("block", block), _index("thread", thread))
    with ExitStack() as stack:
        if not _tracing.acquire(blocking=False):
            raise InvalidValueError("one thread is traced at a time, and a cuore.trace() is already open")
        stack.callback(_tracing.release)
        log = stack.enter_context(event_log.temporary())
        try:
            with watching(Tracer(result.block, result.thread, limit, log)):
                yield result
        finally:
            result.launches += (_Reader(entry).read(result, limit) for entry in event_log.read(log))
            if show:
                encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
                print(str(result).encode(encoding, "replace").decode(encoding))


def _index(name: str, given: Any) -> Dim3:
    with suppress(TypeError, ValueError):
        parts = [operator.index(each) for each in (given if np.ndim(given) else [given])]
        if 1 <= len(parts) <= 3 and all(0 <= each < 1 << 32 for each in parts):
            x, y, z, *_ = *parts, 0, 0
            return x, y, z
    raise InvalidValueError(
        f"{name} must be an index from 0, or up to three of them as (x, y, z); got {given!r}"
    )


class _Reader:
    """Reads a launch's entry in the log. Its steps are those of `simt/profiling/tracer.py`."""

    def __init__(self, entry: Any) -> None:
        self._entry, self._notes = entry, entry["notes"]
        self._subject = SUBJECTS[self._notes["kernel"]].with_files(self._notes["files"])
        self._arrays = [
            range(*pair) for pair in zip(entry["arrays"][::2], entry["arrays"][1::2], strict=True)
        ]
        packed = bytes(entry["parameters"])
        self._pointers = {
            pointer: at
            for slot in reversed(self._subject.slots)
            for at in range(slot.offset, slot.offset + slot.size - 7, 8)
            if (pointer := int.from_bytes(packed[at : at + 8], "little")) >> 16 and not slot.is_float
        }
        self._texts = {} if self._notes["files"] else {PTX_FILE: _ptx[self._notes["kernel"]].split("\n")}

    def read(self, result: ThreadTrace, limit: int) -> TracedLaunch:
        entry, words, dtype = self._entry, iter(self._entry["words"]), None
        lines: list[TracedLine] = []
        for site in words:
            values = [next(words) for _ in range(site & (1 << _VALUE_BITS) - 1)]
            event, detail, ptx_line, chain = self._notes["steps"][site >> _VALUE_BITS]
            if event in ("loaded", "stored"):
                access = lines[-1].accesses[-1]
                setattr(access, event, (*getattr(access, event), *_numbers(values[0], detail, dtype)))
                continue
            self._come_to(lines, ptx_line, chain)
            if event != "line":
                space, target, dtype = self._name(values[0], *detail)
                lines[-1].accesses.append(TracedAccess(event, space, target, values[0], detail[0]))
        note = None
        if any(map(operator.ge, (*result.block, *result.thread), (*entry["grid"], *entry["block"]))):
            shape = f"its grid is {tuple(entry['grid'])} and its block {tuple(entry['block'])}"
            note = f"the launch has no such thread: {shape}"
        elif entry["is_cut"]:
            note = f"the trace ends here, after {limit:,} events; raise `limit` to see more"
        elif entry["failed"]:
            note = "the launch failed, in this thread or another"
        return TracedLaunch(self._subject.name, lines, note)

    def _come_to(self, lines: list[TracedLine], ptx_line: int, chain: Sequence[Sequence[int]]) -> None:
        """In a kernel that has lines, an instruction without one leaves the thread where it is."""
        place = self._subject.own_place([(self._notes["files"][file], line) for file, line in chain if line])
        if not place and lines and self._notes["files"]:
            return
        file, line = place or (PTX_FILE, ptx_line)
        shown = self._subject.display_name(file)
        if not lines or (lines[-1].file, lines[-1].line) != (shown, line):
            if file not in self._texts:
                self._texts[file] = self._subject.lines_of(file)
            lines.append(
                TracedLine(shown, line, printable("".join(self._texts[file][line - 1 : line]).strip()))
            )

    def _name(self, address: int, size: int, unit: int) -> tuple[str, str, str | None]:
        """The space, the name, and the dtype if the signature tells it. `unit` is the op's element."""
        entry = self._entry
        if 0 <= (offset := address - entry["local"]) < entry["local_bytes"]:
            return "local", _element("stack", offset, unit), None
        rank, offset = divmod(address - entry["cluster_shared"], entry["shared_stride"])
        if 0 <= rank < entry["cluster_blocks"] and (own := entry["shared"] + offset) != address:
            return "shared", f"{self._name(own, size, unit)[1]} in the cluster's block {rank}", None
        for symbol, space, start, length in self._notes["variables"]:
            offset = address - entry["shared" if space == "shared" else "module_data"] - start
            if space in _VARIABLE_SPACES and 0 <= offset < (length or entry["shared_bytes"] - start):
                name = variable_name(symbol)
                return space, name if length == size else _element(name, offset, unit), None
        if 0 <= address - entry["shared"] < entry["shared_bytes"]:
            return "shared", hex(address - entry["shared"]), None
        if (pointer := self._pointer_to(address)) is None:
            return "global", hex(address), None
        name, parameter = self._subject.parameter_at(self._pointers[pointer])
        if parameter and (pointee := parameter.known_layout.element) and pointee.size:
            array = Layout("array", "", element=pointee)
            path, dtype = _member(array, address - pointer, size)
            return "global", name + path, dtype
        dtype = parameter.dtype if parameter else None
        with suppress(TypeError):
            unit = np.dtype(dtype).itemsize if dtype else unit
        return "global", _element(name, address - pointer, unit), dtype

    def _pointer_to(self, address: int) -> int | None:
        """The argument from which an address was most likely derived."""

        def distance(pointer: int) -> int:
            arrays = [each for each in self._arrays if pointer in each]
            outside = (max(each.start - address, address + 1 - each.stop, 0) for each in arrays)
            return min(outside, default=abs(address - pointer))

        best = min(
            self._pointers, key=lambda at: (distance(at), at > address, abs(address - at)), default=None
        )
        return best if best and distance(best) <= _NEAR_BYTES else None


def _member(layout: Layout, offset: int, size: int) -> tuple[str, str | None]:
    """The way to the smallest part that holds an access, such as "[3].mass", and the dtype of its numbers."""
    if layout.kind == "array" and layout.element and layout.element.size:
        index, rest = divmod(offset, layout.element.size)
        path, dtype = _member(layout.element, rest, size)
        return f"[{index}]{path}", dtype
    for each in layout.members() if layout.kind != "union" else ():
        if each.offset <= offset and offset + size <= each.offset + each.layout.size and not each.bit_count:
            path, dtype = _member(each.layout, offset - each.offset, size)
            return f".{each.name}{path}", dtype
    numbers = layout.fields[0].layout if layout.kind == "vector" else layout
    return f"+{offset:,} bytes" * bool(offset), numbers.dtype


def _element(name: str, offset: int, size: int) -> str:
    return f"{name}+{offset:,} bytes" if offset % size else f"{name}[{offset // size}]"


def _numbers(bits: int, ptx_type: str, dtype: str | None) -> list[float]:
    """PTX often moves a float, or several small elements, as an integer. Then the array's type decides."""
    packed = ptx_type.partition("x")
    size = int(packed[0].lstrip("bsuf")) // 8 * int(packed[2] or 1)
    kind = np.dtype(_PTX_DTYPES.get(packed[0], f"i{size}"))
    with suppress(TypeError):
        if (
            dtype
            and ptx_type[0] != "f"
            and not size % np.dtype(dtype).itemsize
            and not np.dtype(dtype).fields
        ):
            kind = np.dtype(dtype)
    elements = np.frombuffer(bits.to_bytes(8, "little")[:size], kind)
    return [float(str(each)) if kind.kind in "fV" else each.item() for each in elements]


def _show(numbers: Sequence[float]) -> str:
    """An integer whose bits make an everyday float may well be one, so it is shown both ways."""

    def show(number: float) -> str:
        if isinstance(number, int) and 1 << 23 < abs(number) < 1 << 31:
            (real,) = struct.unpack("<f", struct.pack("<i", number))
            if 1e-6 < abs(real) < 1e9:
                return f"{number} (as a float, {real:.7g})"
        return str(number)

    return ", ".join(map(show, numbers))
