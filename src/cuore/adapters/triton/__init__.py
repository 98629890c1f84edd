"""Triton on the CPU device: its NVIDIA backend compiles for sm_90 as far as PTX, and cuore runs that."""

import os
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from cuore.adapters.patches import Patches, version_error
from cuore.errors import InvalidValueError

_UNTRIED = [float("inf")] * 3


def adapt(library: ModuleType, patches: Patches) -> None:
    from triton.runtime.driver import driver

    # PyTorch imports Triton in programs that launch nothing, so the driver is made, or refused, on first use.
    error = version_error("Triton", library.__version__, "3.6", "3.9")

    @cache
    def create_driver() -> object:
        if error:
            raise error
        from cuore.adapters.triton.driver import Driver

        return Driver()

    patches.set(type(driver), "default", property(lambda _: create_driver()))
    patches.set(driver, "_active", None)
    if error:
        return

    from triton.backends.nvidia.compiler import CUDABackend
    from triton.compiler.compiler import CompiledKernel
    from triton.runtime.autotuner import Autotuner

    patches.set(CUDABackend, "make_cubin", lambda backend, ptx, *_: ptx.encode())
    # The hash is in the key of each compiled kernel and each autotuning result, so no GPU run finds these.
    patches.wrap(CUDABackend, "hash", lambda original, backend: f"{original(backend)}-cuore")
    # Assembling a kernel takes longer than running it, so these two wait until they are read.
    patches.set(CompiledKernel, "n_regs", _assembled(lambda attributes: attributes.num_regs))
    patches.set(CompiledKernel, "n_spills", _assembled(lambda attributes: attributes.local_size_bytes // 4))
    patches.wrap(Autotuner, "prune_configs", _begin_tuning)
    patches.wrap(Autotuner, "_bench", _try_config)
    patches.set(library.testing, "do_bench_cudagraph", _bench_without_graph)


def _assembled(read: Callable[[Any], int]) -> property:
    def get(kernel: Any) -> int:
        kernel._init_handles()
        return read(kernel.function.get_kernel(kernel.name).attributes)

    return property(get, lambda kernel, value: None)


def _begin_tuning(prune_configs: Callable[..., Any], tuner: Any, *args: Any) -> Any:
    tuner._cuore_has_config = False
    return prune_configs(tuner, *args)


def _try_config(bench: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Times on a CPU say nothing of a GPU, and each configuration takes seconds to compile.

    So the first that fits the device wins, which also makes runs repeatable.
    """
    choice = os.environ.get("CUORE_TRITON_AUTOTUNE") or "first"
    if choice not in ("first", "all"):
        raise InvalidValueError(f"CUORE_TRITON_AUTOTUNE must be 'first' or 'all', not {choice!r}")
    if choice == "first" and getattr(tuner, "_cuore_has_config", False):
        return _UNTRIED
    timing = bench(tuner, *args, **kwargs)
    tuner._cuore_has_config = timing != _UNTRIED
    return timing


def _bench_without_graph(fn: Callable[[], object], rep: float = 20, *args: Any, **kwargs: Any) -> Any:
    from triton.testing import do_bench

    return do_bench(fn, 0, rep, *args, **kwargs)
