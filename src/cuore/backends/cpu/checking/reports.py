"""Puts the facts from native/check/findings.cpp into words."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cuore.backends.cpu.checking.subjects import SUBJECTS, Subject
from cuore.compiler.demangle import demangle
from cuore.findings import Finding, Participant

_NO_OBJECT, _GLOBAL, _SHARED, _LOCAL, _CONST, _PARAM = range(6)
_VARIABLES = {_GLOBAL: "__device__", _SHARED: "__shared__", _CONST: "__constant__"}
_SPACES = {
    _GLOBAL: "an allocation",
    _SHARED: "the block's shared memory",
    _LOCAL: "the thread's local memory",
    _CONST: "the module's constant memory",
    _PARAM: "the kernel's parameters",
}
_ACTIONS = {"load": "read", "store": "write", "atomic": "atomic", "wait": "wait"}
_APART = {
    "lanes": "Nothing orders these threads of one warp; they need __syncwarp().",
    "warps": "Nothing orders these warps of one block; they need __syncthreads() or atomics.",
    "blocks": "Nothing orders these blocks; they need atomics, a fence and a flag, or separate launches.",
    "scope": "The scope of one access does not include the other thread.",
    "streams": "Nothing orders their streams or graph branches; one must wait for the other.",
}
_UNKNOWN_ADDRESS = (
    "If the address is meant, as in a table of pointers, pass its array to cuore.register first."
)


def read_findings(records: Sequence[Any]) -> tuple[Finding, ...]:
    """Findings of one kind at the same lines become one."""
    merged: dict[object, Finding] = {}
    for finding in map(_finding, records):
        places = frozenset((each.kernel, each.file, each.line) for each in finding.participants)
        key = finding.kind, places, finding.variable
        earlier = merged.get(key)
        merged[key] = replace(earlier, count=earlier.count + finding.count) if earlier else finding
    # A read that comes too early may also find nothing written yet. The race is the fault.
    racing = {
        (who.kernel, who.file, who.line, finding.variable)
        for finding in merged.values()
        if finding.kind == "race"
        for who in finding.participants
    }
    return tuple(
        each
        for each in merged.values()
        if each.kind != "uninitialized" or (each.kernel, each.file, each.line, each.variable) not in racing
    )


class _Party:
    """One side of a finding."""

    def __init__(self, record: Any) -> None:
        self.notes, self.is_kernel = record["notes"], "transfer" not in record["notes"]
        self.size = self.element_bytes = 1
        self.mnemonic = ""
        self.lines: list[tuple[str, int]] = []
        if not self.is_kernel:
            self.subject = Subject(self.notes["transfer"])
            self.participant = Participant(
                ("write", "read")[record["site"]], self.subject.name, None, None, None, None
            )
            return
        self.subject = SUBJECTS.get(self.notes["kernel"]) or Subject(self.notes["kernel"].partition(":")[2])
        site: Any = (
            self.notes["sites"][record["site"]] if record["site"] >= 0 else ("load", "", 1, 1, None, [])
        )
        event, self.mnemonic, self.size, self.element_bytes, ptx_line, chain = site
        lines = [(self.notes["files"][file], line) for file, line in chain if line]
        self.lines = [each for each in lines if self.subject.is_users(each[0])] or lines[-1:]
        file, line = self.lines[0] if self.lines else ("<ptx>", ptx_line)
        self.participant = Participant(
            _ACTIONS.get(event, "sync"),
            self.subject.name,
            self.subject.display_name(file),
            line,
            tuple(record["block"]),
            tuple(record["thread"]),
            record["threads"],
        )

    def describe(self, *, names_kernel: bool) -> list[str]:
        who = self.participant
        if not self.is_kernel:
            return [f"{who.action} by a {who.kernel}"]
        action = {"wait": "waiting", "sync": "called"}.get(who.action, f"{self.size}-byte {who.action}")
        if self.mnemonic == "cuore_yield":
            action = "spinning"
        thread = f"thread {_triple(who.thread)} of block {_triple(who.block)}"
        thread += f" and {who.threads - 1:,} more" * (who.threads > 1) + f" in {who.kernel}" * names_kernel
        text = [f"{action}{':' if who.action == 'wait' else ' by'} {thread}"]
        for index, (file, line) in enumerate(self.lines):
            place = f"{'called from ' * bool(index)}{self.subject.display_name(file)}:{line}"
            text.append(f"  {place}  {self.subject.text_of(file, line)}".rstrip())
        return text if self.lines else [*text, f"  PTX line {who.line}  {self.mnemonic}"]


class _Target:
    """The memory that an access was meant for."""

    def __init__(self, location: Any, party: _Party) -> None:
        self.kind, self.address = location["kind"], location["address"]
        self.offset, self.size, self.unit = location["offset"], location["size"], party.element_bytes
        self.name: str | None = None
        self.title = _SPACES.get(self.kind, "")
        if location["variable"] >= 0 and self.kind == _LOCAL:
            self.title = "a function's local arrays"
        elif location["variable"] >= 0:
            self.name = _variable_name(party.notes["variables"][location["variable"]])
            self.title = f"{_VARIABLES[self.kind]} {self.name}"
        elif location["parameter"] >= 0:
            self.name, parameter = party.subject.parameter_at(location["parameter"])
            self.title = f"argument {self.name}"
            self.unit = _pointee_bytes(parameter.dtype if parameter else None) or party.size
        if self.offset % self.unit or self.size % self.unit:
            self.unit = 1

    def __str__(self) -> str:
        if self.kind == _NO_OBJECT:
            return f"address {self.address:#x}"
        if self.unit == 1:
            return f"byte {self.offset} of {self.title} ({self.size:,} bytes)"
        extent = f"{self.size // self.unit:,} elements of {self.unit} bytes"
        return f"index {self.offset // self.unit} of {self.title} ({extent})"


def _finding(record: Any) -> Finding:
    parties = [_Party(each) for each in record["parties"]]
    target = _Target(record["location"], parties[0]) if record["location"] else None
    problem, advice = _explain(record["kind"], record["cause"], target, parties[0])
    if record["kind"] == "race":  # The order in which the two happened to run means nothing.
        parties.sort(key=lambda each: (not each.is_kernel, each.participant.action == "read", each.lines))
    first, several = parties[0].participant, record["cause"] == "streams"
    lines = [line for party in parties for line in party.describe(names_kernel=several)]
    is_placed = target is not None and target.kind != _NO_OBJECT
    return Finding(
        kind=record["kind"],
        kernel=first.kernel,
        file=first.file,
        line=first.line,
        block=first.block,
        thread=first.thread,
        variable=target.name if target else None,
        offset=target.offset if target and is_placed else None,
        size=target.size if target and is_placed else None,
        count=record["count"],
        participants=tuple(party.participant for party in parties),
        report="\n  ".join(
            [f"{record['kind']} in {first.kernel}: {problem}", *lines, *filter(None, [advice])]
        ),
    )


def _explain(kind: str, cause: str, target: _Target | None, party: _Party) -> tuple[str, str]:
    """What is wrong, and what would mend it."""
    if kind == "race":
        return str(target), _APART[cause]
    if target is None:
        return {
            "divergent": ("threads meet at different barriers", "A whole block must reach the same one."),
            "wait": ("every remaining thread of a block waits", ""),
            "spin": ("every remaining thread spins or waits, and memory no longer changes", ""),
        }[cause]
    if cause == "mask":
        return f"the mask {target.address:#010x} leaves out a lane that calls with it", ""
    if cause == "outside" and target.kind == _NO_OBJECT:
        if target.address < 1 << 16:
            return f"{target}, through a null pointer", ""
        return f"{target} is in no allocation, argument or registered array", _UNKNOWN_ADDRESS
    endings = {
        "outside": "",
        "read-only": ", which is read-only",
        "freed": ", which has been freed",
        "unwritten": ", which nothing has written",
        "misaligned": f", at an address that is no multiple of {party.size}",
    }
    return f"{target}{endings[cause]}", ""


def _variable_name(symbol: str) -> str:
    """NVRTC mangles a variable inside a function, or else gives it a numbered suffix."""
    return (demangle(symbol) or re.sub(r"\$\d+$", "", symbol)).rpartition("::")[2]


def _pointee_bytes(dtype: str | None) -> int | None:
    try:
        return np.dtype(dtype).itemsize if dtype else None
    except TypeError:
        return None


def _triple(index: tuple[int, int, int] | None) -> str:
    return f"({', '.join(map(str, index or ()))})"
