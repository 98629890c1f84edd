"""Makes one kernel's graph: lays out its memory, and writes its body and then each routine that it calls."""

from __future__ import annotations

from dataclasses import dataclass

from cuore.errors import InvalidValueError
from cuore.ptx import ir
from cuore.ptx.declarations import OPAQUE_TYPES
from cuore.simt import abi
from cuore.simt.ir.cfg import ALLOCA_POINTER, STACK_POINTER, Block, Graph, Writer
from cuore.simt.ir.layout import ModuleLayout, PlacedVariable, Placement, place, qualified, round_up
from cuore.simt.ir.table import unsupported
from cuore.simt.passes.inline.body import OWN_SHARED, Body, Program
from cuore.simt.passes.inline.call_graph import CallGraph, instructions_of, symbols_of
from cuore.simt.passes.inline.stack import Frame, alloca_alignment, allocates, finish_routine, link_calls

MAX_LOCAL_BYTES = 512 << 10  # a GPU's limit for one thread
# A GPU's default stack is 1 KiB. Frames are larger here, as no register allocator has packed them.
_MIN_RECURSION_BYTES, _MIN_RECURSION_DEPTH = 32 << 10, 64
_FRAME_GROWTH, _MAX_EXTRA_STACK = 32, 1 << 20


@dataclass(frozen=True, slots=True)
class InlinedKernel:
    """`shared_bytes` is where dynamic shared memory starts. `local_bytes` is a thread's, with its stack."""

    function: ir.Function
    graph: Graph
    parameters: Placement
    static_shared_bytes: int
    shared_bytes: int
    static_local_bytes: int
    local_bytes: int
    alignment: int  # the largest in shared, local or parameter memory
    variables: tuple[PlacedVariable, ...]  # those that `cuore_variable` marks


def inline_calls(
    layout: ModuleLayout, kernel: ir.Function, *, marks_variables: bool = False, stack_bytes: int = 0
) -> InlinedKernel:
    """`stack_bytes` is the device's limit on a thread's stack, which matters if it has been raised."""
    calls = CallGraph(layout.module, kernel)
    shared, dynamic_start = _place_shared(layout, calls)
    parameters = place(kernel.parameters)
    writer = Writer(Graph())
    functions = [layout.module.functions[name] for name in calls.reachable]
    _refuse_references(layout, functions)
    writer.graph.registers |= {each.name: "b64" for each in (STACK_POINTER, ALLOCA_POINTER, OWN_SHARED)}
    writer.graph.cluster_addresses = any(
        _reaches_other_blocks(i) for f in functions for i in instructions_of(f)
    )
    writer.graph.dynamic_shared = any(not layout.variables[name].size for name in shared.offsets)
    entry, frame = writer.block, Frame(None)
    program = Program(
        layout, calls, writer, shared.offsets, parameters.offsets, {} if marks_variables else None
    )
    writer.fall_into(Block())
    Body(program, kernel, frame, None).write_statements()
    routines = program.write_routines()
    link_calls(writer, program.stack_calls)

    frames = [frame, *(routine.frame for routine in routines)]
    align = max(*(each.align for each in frames), *map(alloca_alignment, functions))
    sizes = [round_up(each.size, align) for each in frames]
    if (needed := max(sum(sizes), align)) > MAX_LOCAL_BYTES:
        raise InvalidValueError(
            f"{kernel.name} needs {needed} bytes of local memory a thread; the limit is {MAX_LOCAL_BYTES}"
        )
    local_bytes = sum(sizes)
    if calls.recursive or any(map(allocates, functions)):
        depth = max(_MIN_RECURSION_BYTES, _MIN_RECURSION_DEPTH * max(sizes[1:], default=0))
        asked = min(_FRAME_GROWTH * stack_bytes, stack_bytes + _MAX_EXTRA_STACK)
        local_bytes = round_up(max(min(local_bytes + depth, MAX_LOCAL_BYTES), local_bytes + asked), align)
    if local_bytes and local_bytes % (16 * align) == 0:
        local_bytes += 4 * align  # or the lanes' copies of a variable would share a few cache sets
    for routine in routines:
        finish_routine(writer, routine, align)
    writer = Writer(writer.graph, entry)  # What follows comes of no line.
    writer.emit("mov.b64", STACK_POINTER, local_bytes)
    writer.emit("mov.b64", ALLOCA_POINTER, frame.size)
    writer.emit("mul.wide.u32", OWN_SHARED, ir.Special("%cluster_ctarank"), 1 << abi.RANK_SHIFT)
    static_shared = shared.end - abi.RESERVED_SHARED_BYTES
    alignment = max(align, shared.alignment, parameters.alignment)
    variables = tuple(program.variables or ())
    return InlinedKernel(
        kernel,
        writer.graph,
        parameters,
        static_shared,
        dynamic_start,
        frame.size,
        local_bytes,
        alignment,
        variables,
    )


def _refuse_references(layout: ModuleLayout, functions: list[ir.Function]) -> None:
    """Nothing can bind a `.texref`, `.samplerref` or `.surfref`. Kernels that do not use one still load."""
    references = {name: each.type for name, each in layout.variables.items() if each.type in OPAQUE_TYPES}
    for function in functions if references else ():
        for instruction in instructions_of(function):
            for name in references.keys() & symbols_of(instruction):
                raise unsupported(instruction, f"the .{references[name]} {name}; pass an object instead")


def _reaches_other_blocks(instruction: ir.Instruction) -> bool:
    """A bulk copy from global memory names `shared::cluster` even for the block's own."""
    modifiers = instruction.modifiers
    remote = "shared::cluster" in modifiers and "global" not in modifiers and instruction.opcode != "isspacep"
    return remote or "multicast::cluster" in modifiers or instruction.opcode in ("mapa", "getctarank")


def _place_shared(layout: ModuleLayout, calls: CallGraph) -> tuple[Placement, int]:
    """Places the shared variables that the kernel can use. All unsized ones start where the others end."""
    used = {
        qualified(function, name)
        for function in map(layout.module.functions.__getitem__, calls.reachable)
        for instruction in instructions_of(function)
        for name in symbols_of(instruction)
    }
    variables = [v for name, v in layout.variables.items() if v.space == "shared" and name in used]
    dynamic = [variable for variable in variables if not variable.size]
    static = place((variable for variable in variables if variable.size), abi.RESERVED_SHARED_BYTES)
    alignment = max((max(variable.align, 16) for variable in dynamic), default=1)
    start = round_up(static.end, alignment)
    offsets = static.offsets | {variable.name: start for variable in dynamic}
    return Placement(offsets, start, max(alignment, static.alignment)), start
