"""LLVM: from IR text to an object file, and from that to code in this process."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from cuore.errors import InvalidValueError
from cuore.simt.object_file import NativeCode

_LIMITED = {
    "baseline": ("x86-64", "sse2"),
    "avx2": ("x86-64-v3", "sse2 sse3 ssse3 sse4.1 sse4.2 popcnt avx avx2 fma f16c bmi bmi2 lzcnt"),
}
# Each option's value here, and LLVM's default.
_OPTIONS = {
    # Machine scheduling is superlinear in a block's length, and an out-of-order core hardly needs it.
    "enable-misched": (0, 1),
    # Orders each block with an eye on registers, rather than keeping every part of a wide vector live.
    "pre-RA-sched": ("list-ilp", "default"),
    # Sinking would carry a long sum past every check to its use, with all of its terms live until then.
    "disable-machine-sink": (1, 0),
    "disable-post-ra": (1, 0),
    # The search for a region in which to split a register is otherwise quadratic in the number of blocks.
    "grow-region-complexity-budget": (300, 10000),
}
# These cores do not cache decoded jumps that touch a 32-byte boundary (Intel's JCC erratum).
_SKYLAKES = ("skylake", "skylake-avx512", "cascadelake", "cooperlake")
_SKYLAKE_OPTIONS = {"x86-branches-within-32B-boundaries": (1, 0)}
_lock = threading.Lock()  # LLVM's target machines and ORC session are not for several threads at once
_library_numbers = count()


@dataclass(frozen=True, slots=True)
class Target:
    """The processor that code is made for. `attributes` is LLVM's spelling of its features."""

    cpu: str
    attributes: str

    @property
    def features(self) -> frozenset[str]:
        return frozenset(
            attribute[1:] for attribute in self.attributes.split(",") if attribute.startswith("+")
        )


def choose_target() -> Target:
    """This processor, or as much of it as `CUORE_CPU_ISA` allows."""
    host, limit = _host(), os.environ.get("CUORE_CPU_ISA") or "native"
    if limit == "native":
        return host
    if limit not in _LIMITED:
        raise InvalidValueError(f"CUORE_CPU_ISA is {limit!r}; use native, avx2 or baseline")
    cpu, features = _LIMITED[limit]
    if missing := sorted(set(features.split()) - host.features):
        raise InvalidValueError(f"CUORE_CPU_ISA is {limit}, but this processor lacks {', '.join(missing)}")
    return Target(cpu, ",".join(f"+{feature}" for feature in [*features.split(), "cx16"]))


def compile_ir(text: str, target: Target, *, assembly: bool = False, hasty: bool = False) -> bytes:
    """The standard pipelines take up to three times as long, and gain little after NVRTC's own.

    `hasty` gives slower code, in a time that stays linear in its size.
    """
    with _lock, _tuned(target):
        machine = _machine(target, 0 if hasty else 2)
        context = llvm.create_context()
        module = llvm.parse_assembly(text, context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_aggressive_dce_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
        return machine.emit_assembly(module).encode() if assembly else bytes(machine.emit_object(module))


def load_object(image: bytes, symbol: str) -> NativeCode:
    with _lock:
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol(symbol)
        library = builder.link(_engine(), f"kernel{next(_library_numbers)}")
        return NativeCode(library[symbol], library)


@cache
def _host() -> Target:
    return Target(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def _initialize() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@contextmanager
def _tuned(target: Target) -> Iterator[None]:
    """LLVM's options hold for the whole process, and Numba shares them, so each is put back afterwards."""
    options = _OPTIONS | _SKYLAKE_OPTIONS if target.cpu in _SKYLAKES else _OPTIONS
    for name, (ours, _) in options.items():
        llvm.set_option("cuore", f"-{name}={ours}")
    try:
        yield
    finally:
        for name, (_, default) in options.items():
            llvm.set_option("cuore", f"-{name}={default}")


@cache
def _machine(target: Target, level: int) -> Any:
    _initialize()
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=target.cpu, features=target.attributes, opt=level, reloc="pic", codemodel="small"
    )


@cache
def _engine() -> Any:
    _initialize()
    return llvm.create_lljit_compiler()
