"""Puts a fault of the CPU device into words. native/cpu/executor/fault.h describes the record."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cuore.backends.cpu.function import PREPARED
from cuore.backends.tool import SOURCES
from cuore.compiler.reflection.demangle import demangle

if TYPE_CHECKING:
    from cuore._native import _Fault, _Place, _Waiter

_ACCESS = "illegal address: the memory of a {access} at {address}"
_EXTENT = "(offset {offset}, size {size})"
_OUTSIDE_SHARED = f"{_ACCESS} is outside the block's shared memory {_EXTENT}"

_PROBLEMS = {
    "cancelled": "cancelled",
    "host-memory": "the host has no memory for its blocks' registers, shared and local memory",
    "too-many-threads": "a tool such as the checker can follow at most 2^33 threads at once",
    "unmapped": "illegal address {address}",
    "arithmetic": "arithmetic exception",
    "bad-instruction": "illegal instruction",
    "private-tensor-map": "illegal address: the tensor map is in local or shared memory",
    "bad-tensor-copy": "illegal instruction: {text} (the map is at {address})",
    "misaligned-tensor-copy": "misaligned address: {text} is at {address}, no multiple of {access_bytes}",
    "unreadable": f"{_ACCESS} is not readable",
    "null": f"{_ACCESS} is at or near a null pointer",
    "unknown-memory": f"{_ACCESS} is in no allocation, writable argument or registered array",
    "outside-local": f"{_ACCESS} is outside the thread's local memory {_EXTENT}",
    "outside-const": f"{_ACCESS} is outside the module's constant memory {_EXTENT}",
    "outside-param": f"{_ACCESS} is outside the kernel's parameters {_EXTENT}",
    "outside-shared": _OUTSIDE_SHARED,
    "no-dynamic-shared": _OUTSIDE_SHARED,
    "misaligned": "misaligned address: a {access} at {address}, which is no multiple of {access_bytes}",
    "trap": "trap",
    "device-runtime": "its call of the CUDA runtime cannot be served: {text}",
    "assert": "{text}",
    "stack-overflow": "stack overflow: calls are nested too deeply",
    "bad-call": "illegal address: {address} is no target of this call or branch",
    "bad-free": "free of {address}, which did not come from malloc or is already freed",
    "bad-condition": "cudaGraphSetConditional of {address}, which is no graph's condition",
    "bad-texture": "illegal address: {address} is no open texture or surface of the kind needed",
    "outside-surface": "illegal address: [{text}] is outside the surface",
    "bad-string": "illegal address: {text} cannot read a string at {address}",
    "bad-arguments": "illegal address: {text} cannot read its arguments at {address}",
    "deadlock": "deadlock: every remaining thread waits",
    "diverged-warp": "deadlock: a whole warp must execute this instruction together, but its threads are at "
    "different instructions or in different iterations",
}
_ADVICE = {
    "private-tensor-map": "Declare the parameter as const __grid_constant__ CUtensorMap, without a typedef.",
    "unknown-memory": "If the address is meant, as with an array reached through a table of pointers, pass "
    "that array to cuore.register first.",
    "no-dynamic-shared": "The launch gave no dynamic shared memory. An extern __shared__ array needs its "
    "size as shmem_size, or as the last of kernel[grid, block, stream, bytes].",
    "outside-surface": "A surface's x counts bytes. To allow such accesses, pass cudaBoundaryModeClamp or "
    "cudaBoundaryModeZero.",
    "stack-overflow": 'If the recursion ends, give it room with device.set_limit("stack_size", bytes).',
}
_ABI_TAG = re.compile(r"\[abi:\w*\]")  # Numba's hold a hundred characters of settings.
_HEAP_ADVICE = (
    "Earlier in this launch malloc found the heap full, and returned null. Enlarge it before the first "
    'launch with device.set_limit("malloc_heap_size", bytes).'
)


def describe_fault(fault: "_Fault") -> str:
    """It names the kernel and, where they are known, the block, thread, address and source line."""
    if fault["cause"] == "peer-ended":
        return "a stream waited for an event of another process, which ended before the event's work did"
    if fault["cause"] == "no-access":
        return "illegal address: a graph copied or filled virtual memory that does not allow that"
    if not fault["kernel"]:
        return "pending work was cancelled"
    name = _ABI_TAG.sub("", demangle(fault["kernel"]) or fault["kernel"])
    lines = [f"kernel {name}: {_problem(fault)}"]
    if place := fault["place"]:
        lines += [f"  by {_instruction(place)}"] * bool(place["thread"]) + [f"  in {_thread(place)}"]
    lines += _describe_waiters(fault["waiters"])
    function, is_load = PREPARED.get(fault["image"]), fault["cause"] == "unmapped"
    if function and (is_load or any("at PTX line" in line for line in lines)):
        places = function.source_lines(SOURCES.get(function))
        lines = [*map(places.annotate, lines)]
        lines[1:1] = filter(None, [places.describe_loads()] if is_load else [])
    if advice := _ADVICE.get(fault["cause"]):
        lines.append(advice)
    if fault["malloc_failed"] and fault["cause"] != "cancelled":
        lines.append(_HEAP_ADVICE)
    return "\n".join(lines)


def _problem(fault: "_Fault") -> str:
    cause, address = fault["cause"], fault["address"]
    if cause == "unmapped" and address is None:
        return "illegal address, outside the address space"
    template = _PROBLEMS[cause]
    if cause == "unknown-memory" and fault["memory"]:
        template += " (it is at offset {offset} of an argument of {size} bytes)"
    begin, end = fault["memory"] or (0, 0)
    return template.format(
        address=hex(address or 0),
        access=f"{fault['access_bytes']}-byte {fault['text']}",
        access_bytes=fault["access_bytes"],
        offset=((address or 0) - begin + 2**63) % 2**64 - 2**63,
        size=end - begin,
        text=fault["text"],
    )


def _describe_waiters(waiters: "Iterable[_Waiter]") -> list[str]:
    """One line for each wait in each block, naming the first thread there."""
    groups: dict[tuple[object, str], list[_Waiter]] = {}
    for waiter in waiters:
        groups.setdefault((waiter["place"]["block"], _wait(waiter)), []).append(waiter)
    lines = []
    for (_, wait), group in groups.items():
        first = min((each["place"] for each in group), key=lambda place: (place["thread"] or ())[::-1])
        more = sum(each["threads"] for each in group) - 1
        lines.append(f"  {_thread(first)}{f' and {more} more' * bool(more)}: {wait}")
    return lines


def _wait(waiter: "_Waiter") -> str:
    awaited = {"mask": f"the lanes in mask {waiter['value']:#x}", "count": f"{waiter['value']} threads"}.get(
        waiter["awaited"], f"the rest of the {waiter['awaited']}"
    )
    barrier = "" if waiter["barrier"] is None else f" at barrier {waiter['barrier']}"
    return f"{_instruction(waiter['place'])} waits for {awaited}{barrier}"


def _instruction(place: "_Place") -> str:
    return place["instruction"] or "an unknown instruction"


def _thread(place: "_Place") -> str:
    """With coordinates as a GPU's assert prints them."""
    parts = ("block", place["block"]), ("thread", place["thread"])
    return ", ".join(f"{noun} [{at[0]},{at[1]},{at[2]}]" for noun, at in parts if at)
