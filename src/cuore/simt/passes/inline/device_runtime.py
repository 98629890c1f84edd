"""Calls of the CUDA runtime from a kernel. native/cpu/services/device_runtime.cpp serves them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cuore.ptx import ir
from cuore.simt.abi import RUNTIME_ARGUMENTS, RUNTIME_RESULTS, RuntimeCall
from cuore.simt.ir.cfg import Block, Writer
from cuore.simt.passes.inline.parameters import Pieces, Span, read_span

# Flags change nothing here, so the calls with and without them are one.
_NAME = re.compile(r"(?:__cudaCDP2|cuda)(\w+?)(?:WithFlags)?(_ptsz)?")
_CALLS = {call.name.replace("_WITH_FLAGS", "").replace("_", ""): call for call in RuntimeCall}
# These return a pointer, and all the others a `cudaError_t`.
_POINTERS = (
    RuntimeCall.GET_PARAMETER_BUFFER,
    RuntimeCall.GET_PARAMETER_BUFFER_V2,
    RuntimeCall.GET_ERROR_STRING,
    RuntimeCall.GET_ERROR_NAME,
)
# The sizes of what a call stores through its first argument, if it succeeds.
_OUTPUTS = {
    RuntimeCall.STREAM_CREATE_WITH_FLAGS: [8],
    RuntimeCall.EVENT_CREATE_WITH_FLAGS: [8],
    RuntimeCall.MALLOC: [8],
    RuntimeCall.DEVICE_GET_LIMIT: [8],
    RuntimeCall.FUNC_GET_ATTRIBUTES: [8] * 5,
    RuntimeCall.DEVICE_GET_ATTRIBUTE: [4],
    RuntimeCall.DEVICE_GET_CACHE_CONFIG: [4],
    RuntimeCall.DEVICE_GET_SHARED_MEM_CONFIG: [4],
    RuntimeCall.GET_DEVICE: [4],
    RuntimeCall.GET_DEVICE_COUNT: [4],
    RuntimeCall.RUNTIME_GET_VERSION: [4],
    RuntimeCall.OCCUPANCY_MAX_ACTIVE_BLOCKS_PER_MULTIPROCESSOR: [4],
}


def find_runtime_call(function: ir.Function) -> RuntimeCall | None:
    """The call that a function without a body stands for, if any."""
    named = _NAME.fullmatch(function.name) if function.body is None else None
    call = _CALLS.get(named[1].upper()) if named else None
    words = sum(-(-each.size // 8) for each in function.parameters)
    return call if words <= RUNTIME_ARGUMENTS and (words or call not in _OUTPUTS) else None


def write_runtime_call(
    writer: Writer, call: RuntimeCall, callee: ir.Function, arguments: Sequence[Pieces]
) -> list[Pieces]:
    """Passes each argument as words of 64 bits, and returns the results."""
    words = [
        _word(writer, pieces, Span(start, min(variable.size - start, 8)))
        for variable, pieces in zip(callee.parameters, arguments, strict=True)
        for start in range(0, variable.size, 8)
    ]
    target = writer.compute("b64", "mov.b64", words.pop(0)) if call in _OUTPUTS else None
    error, *values = results = tuple(writer.graph.temporary("b64") for _ in range(RUNTIME_RESULTS))
    padding = [0] * (RUNTIME_ARGUMENTS - len(words))
    selector = int(call), int(callee.name.endswith("_ptsz"))
    writer.emit("cuore_builtin.device_runtime", ir.Group("{", results), *selector, *words, *padding)
    if target:
        after = Block()
        writer.jump_if(writer.compute("pred", "setp.ne.u64", error, 0), after)
        for index, (size, value) in enumerate(zip(_OUTPUTS[call], values, strict=False)):
            writer.emit(f"st.u{8 * size}", ir.Address(target, 8 * index), value)
        writer.fall_into(after)
    return [{Span(0, 8): values[0] if call in _POINTERS else error} for _ in callee.results]


def _word(writer: Writer, pieces: Pieces, span: Span) -> ir.Operand:
    value = read_span(writer, pieces, span)
    return value if span.size > 4 else writer.compute("b64", "cvt.u64.u32", value)
