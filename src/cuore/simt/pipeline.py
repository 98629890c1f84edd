"""The compiler's passes, in order. `CUORE_DUMP=graph,shapes,llvm,asm` prints those stages to stderr."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from math import prod

from cuore.ptx import ir
from cuore.simt import instructions, jit  # noqa: F401 (importing the instructions declares them)
from cuore.simt.abi import Space
from cuore.simt.builder import WARP, Builder, Unit
from cuore.simt.checking.calls import Checker
from cuore.simt.checking.instrument import instrument
from cuore.simt.checking.tables import Tables
from cuore.simt.dead_code import remove_dead_code
from cuore.simt.emit.entry import write_kernel
from cuore.simt.emit.warp import Warp
from cuore.simt.flatten import FlatKernel, flatten_kernel
from cuore.simt.forward_values import forward_values
from cuore.simt.fuse_products import fuse_products
from cuore.simt.grid_stride import insert_pauses
from cuore.simt.layout import ModuleLayout
from cuore.simt.loop_counters import copy_loop_counters
from cuore.simt.machine import Machine
from cuore.simt.order import order_blocks
from cuore.simt.outer_products import chain_outer_products
from cuore.simt.regroup import regroup_unrolled_loops
from cuore.simt.shapes.analysis import Analysis
from cuore.simt.simplify import simplify_graph
from cuore.simt.sink_loads import sink_loads
from cuore.simt.special_registers import Dimensions, check_special_registers, special_registers
from cuore.simt.spin_loops import insert_yields
from cuore.simt.split_registers import split_registers
from cuore.simt.unroll_tiles import unroll_tiles

# In registers. Template code built with -G is so long that optimising it would take minutes.
_LARGE_DEBUG_BUILD = 2000


def prepare(layout: ModuleLayout, function: ir.Function, *, checked: bool = False) -> FlatKernel:
    """The passes that hold for any block shape. Whatever is not supported is refused here."""
    kernel = flatten_kernel(layout, function, checked=checked)
    graph = kernel.graph
    simplify_graph(graph)
    check_special_registers(graph)
    if "debug" not in layout.module.target:
        fuse_products(graph)
    if checked:
        instrument(graph)
    elif "avx512f" in jit.choose_target().features:  # Narrower sums are stored as fast as they are made.
        unroll_tiles(graph)
    split_registers(graph)
    forward_values(graph)
    remove_dead_code(graph)
    simplify_graph(graph)
    if not checked:
        sink_loads(graph)
    order_blocks(graph)
    insert_yields(graph)
    if not checked:
        copy_loop_counters(graph)
        insert_pauses(graph)
    _dump("graph", function, lambda: str(graph))
    return kernel


def generate(
    layout: ModuleLayout, kernel: FlatKernel, block: Dimensions, target: jit.Target, label: str = ""
) -> bytes:
    """An object file for one block shape. It leaves `kernel` as it is. Findings in it will bear `label`."""
    space_bytes = {
        Space.SHARED: kernel.shared_bytes,
        Space.SHARED_CLUSTER: kernel.shared_bytes,
        Space.LOCAL: kernel.local_bytes,
        Space.CONST: layout.const_bytes,
        Space.PARAM: kernel.parameters.end,
    }
    specials = special_registers(block, space_bytes)
    special_shapes = {name: register.shape for name, register in specials.items()}
    analyse = partial(Analysis, specials=special_shapes, partial_warps=prod(block) % WARP != 0)
    unit = Unit(target.features)
    is_checked = kernel.variables is not None
    analysis = analyse(kernel.graph if is_checked else chain_outer_products(kernel.graph, unit.registers))
    if not is_checked and (regrouped := regroup_unrolled_loops(analysis)):
        analysis = analyse(regrouped)
    _dump(
        "shapes", kernel.function, lambda: "\n".join(f"{n}: {shape}" for n, shape in analysis.shapes.items())
    )
    machine = Machine(Builder(unit), kernel.function.name)
    warp = Warp(machine, analysis, specials, space_bytes)
    if kernel.variables is not None:
        warp.checker = Checker(warp, Tables(label, kernel.variables))
    write_kernel(warp, block, layout.data_bytes)
    text = str(unit)
    _dump("llvm", kernel.function, lambda: text)
    hasty = "debug" in layout.module.target and len(analysis.shapes) > _LARGE_DEBUG_BUILD
    _dump("asm", kernel.function, lambda: jit.compile_ir(text, target, assembly=True, hasty=hasty).decode())
    return jit.compile_ir(text, target, hasty=hasty)


def _dump(stage: str, function: ir.Function, render: Callable[[], str]) -> None:
    if stage in os.environ.get("CUORE_DUMP", "").split(","):
        sys.stderr.write(f"--- {stage} of {function.name}\n{render()}\n")
