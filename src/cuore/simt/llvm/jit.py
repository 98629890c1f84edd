"""LLVM: from IR text to an object file, and from that to code in this process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from cuore.errors import InvalidValueError
from cuore.host import code_triple
from cuore.simt.llvm.elf_loader import NativeCode
from cuore.simt.target import LEVELS, Target

# Each option's value here, and LLVM's default. A test holds the defaults to those of the installed LLVM.
_OPTIONS = {
    # Machine scheduling is superlinear in a block's length, and an out-of-order core hardly needs it.
    "enable-misched": (0, 1),
    # Orders each block with an eye on registers, rather than keeping every part of a wide vector live.
    "pre-RA-sched": ("list-burr", "default"),
    # Sinking would carry a long sum past every check to its use, with all of its terms live until then.
    "disable-machine-sink": (1, 0),
    "disable-post-ra": (1, 0),
    # The search for a region in which to split a register is otherwise quadratic in the number of blocks.
    "grow-region-complexity-budget": (300, 10000),
}
_PRESSURE_SCHEDULER = {"pre-RA-sched": ("list-ilp", "default")}
_SOURCE_ORDER = {"pre-RA-sched": ("source", "default")}
_BRANCH_ALIGNMENT = {"x86-branches-within-32B-boundaries": (1, 0)}
# The re-entrant lock that llvmlite takes for each call. Holding it keeps Numba, too, out of LLVM.
_lock = llvm.ffi.lib._lock
_library_numbers = count()


def choose_target() -> Target:
    """This processor, or as much of it as `CUORE_CPU_ISA` allows."""
    host, limit = _host(), os.environ.get("CUORE_CPU_ISA") or "native"
    if limit == "native":
        return host
    if limit not in LEVELS:
        raise InvalidValueError(f"CUORE_CPU_ISA is {limit!r}; use native, avx512, avx2 or baseline")
    target = host.level(limit)
    if missing := host.lacks(target):
        raise InvalidValueError(f"CUORE_CPU_ISA is {limit}, but this processor lacks {', '.join(missing)}")
    return target


def compile_ir(text: str, target: Target, *, assembly: bool = False, optimize: bool = True) -> bytes:
    """Only clean-up passes run, since NVRTC has optimised the code and the standard pipelines are slow.

    Without `optimize` none do. The code is then slower, and the time stays linear in its size.
    """
    with _lock:
        machine = _machine(target, 2 if optimize else 0)
        context = llvm.create_context()
        module = llvm.parse_assembly(text, context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if optimize:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_sccp_pass()
            passes.add_aggressive_dce_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
        with _tuned(target):
            return machine.emit_assembly(module).encode() if assembly else bytes(machine.emit_object(module))


def load_object(image: bytes, symbol: str) -> NativeCode:
    with _lock:
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol(symbol)
        library = builder.link(_engine(), f"kernel{next(_library_numbers)}")
        return NativeCode(library[symbol], library)


@cache
def _host() -> Target:
    return Target.describe(
        code_triple(llvm.get_default_triple()),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )


@cache
def _initialize() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@contextmanager
def _tuned(target: Target) -> Iterator[None]:
    """LLVM's options are the whole process's, so they differ from its defaults only while `_lock` is held."""
    options = _OPTIONS | _PRESSURE_SCHEDULER if target.pressure_scheduler else _OPTIONS
    options = options | _SOURCE_ORDER if target.keeps_order else options
    options = options | _BRANCH_ALIGNMENT if target.aligns_branches else options
    try:
        for name, (ours, _) in options.items():
            llvm.set_option("cuore", f"-{name}={ours}")
        yield
    finally:
        for name, (_, default) in options.items():
            llvm.set_option("cuore", f"-{name}={default}")


@cache
def _machine(target: Target, level: int) -> Any:
    _initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.llvm_features, opt=level, reloc="pic", codemodel="small"
    )


@cache
def _engine() -> Any:
    _initialize()
    # The older linker, RuntimeDyld, aborts on AArch64 once it has put two sections over 4 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=_host().triple.startswith("aarch64"))
