"""What Triton's runtime asks of a device."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.driver import ty_to_cpp

from cuore.adapters.triton.descriptors import encode
from cuore.adapters.triton.launcher import Launcher
from cuore.runtime.code.object_code import ObjectCode
from cuore.runtime.device import Device


def _with_true_lines(ptx: bytes) -> bytes:
    """LLVM numbers the lines of inline assembly as if they were in the source, and so misplaces loads."""
    return re.sub(
        rb"(?s)// begin inline asm.*?// end inline asm", lambda asm: re.sub(rb"\.loc\s.*", b"", asm[0]), ptx
    )


class Utils:
    fill_tma_descriptor = fill_tma_descriptor_tiled = fill_tma_descriptor_im2col = staticmethod(encode)

    def load_binary(self, name: str, ptx: bytes, shared_bytes: int, device: int) -> tuple[object, ...]:
        """The module, the function, registers and spills (read later), and a block's most threads."""
        code = ObjectCode.from_ptx(_with_true_lines(ptx), name=name)
        return code, code, None, None, Device("cpu").properties.max_threads_per_block

    def unload_module(self, module: object) -> None:
        pass

    def get_device_properties(self, device: int) -> dict[str, int]:
        properties = Device("cpu").properties
        return {
            "max_shared_mem": properties.max_shared_memory_per_block_optin,
            "max_num_regs": properties.max_registers_per_block,
            "multiprocessor_count": properties.multiprocessor_count,
            "warpSize": properties.warp_size,
            "sm_clock_rate": properties.clock_rate,
            "mem_clock_rate": properties.memory_clock_rate,
            "mem_bus_width": properties.global_memory_bus_width,
        }

    def set_printf_fifo_size(self, size: int) -> None:
        Device("cpu").set_limit("printf_fifo_size", size)


class Driver(DriverBase):  # type: ignore[misc]
    utils = Utils()
    launcher_cls = Launcher

    @classmethod
    def is_active(cls) -> bool:
        return True

    def map_python_to_cpp_type(self, ty: str) -> Any:
        return ty_to_cpp(ty)

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 90, 32)

    def get_device_capability(self, device: int = 0) -> tuple[int, int]:
        return 9, 0

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        self.get_device_interface().set_device(device)

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return _time_once

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    def clear_cache(self, cache: None) -> None:
        pass


def _time_once(call: Callable[[], object], quantiles: Sequence[float] | None = None, **_: object) -> Any:
    start = time.perf_counter()
    call()
    milliseconds = (time.perf_counter() - start) * 1000
    return [milliseconds] * len(quantiles) if quantiles else milliseconds
