"""Code loaded on a GPU."""

import re
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from itertools import count

from cuda.bindings import driver

from cuore import _native
from cuore.backends.base import Dim3, Entry, FunctionLimits, Slot
from cuore.backends.gpu.calls import check, entered, raise_status
from cuore.backends.gpu.probe import driver_version
from cuore.compiler.images import extract_ptx
from cuore.errors import OccupancyError

_PORTABLE_CLUSTER_BLOCKS = 8
_LOG_BYTES = 16384
_Result = driver.CUresult


class GpuCode:
    def __init__(self, context: _native.Context, code: bytes) -> None:
        self.context = context
        self._library: driver.CUlibrary | None = None
        self._code = code
        self._log = bytearray(_LOG_BYTES)  # The driver may write to it for as long as the library lives.
        with entered(context):
            status = self._load(code)
            # A cubin for another GPU may carry PTX, which the driver can compile for this one.
            if status == _Result.CUDA_ERROR_NO_BINARY_FOR_GPU and self.ptx:
                status = self._load(self.ptx.encode())
        if status:
            detail = self._log.partition(b"\0")[0].decode(errors="replace")
            if status == _Result.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
                detail += f"\nThe driver's CUDA version is {driver_version()}."
            raise_status(int(status), "loading code", detail)

    def _load(self, image: bytes) -> driver.CUresult:
        options = [
            driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        status, library = driver.cuLibraryLoadData(
            image + b"\0", options, [self._log, _LOG_BYTES], 2, [], [], 0
        )
        if status:
            return status
        status, _ = driver.cuLibraryGetModule(library)  # Loading is lazy until something asks for this.
        if status:
            driver.cuLibraryUnload(library)
        else:
            self._library = library
        return status

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._library is not None and not is_finalizing() and self.context.is_own:
            driver.cuLibraryUnload(self._library)

    @cached_property
    def ptx(self) -> str | None:
        return extract_ptx(self._code)

    @property
    def handle(self) -> int:
        return 0 if self._library is None else int(self._library)

    @cached_property
    def kernel_names(self) -> list[str]:
        action = "listing kernels"
        total = check(driver.cuLibraryGetKernelCount(self._library), action)
        kernels = check(driver.cuLibraryEnumerateKernels(total, self._library), action) if total else []
        return [check(driver.cuKernelGetName(kernel), action).decode() for kernel in kernels]

    def function(self, name: str) -> "GpuFunction | None":
        result = driver.cuLibraryGetKernel(self._library, name.encode())
        if result[0] == _Result.CUDA_ERROR_NOT_FOUND:
            return None
        return GpuFunction(self, name, check(result, f"finding {name}"))


class GpuFunction:
    # Several objects may stand for one function, and none may lower a limit that another has raised.
    _opt_in_lock = threading.Lock()

    def __init__(self, code: GpuCode, name: str, kernel: driver.CUkernel) -> None:
        self._code = code
        self._name = name
        self._kernel = kernel
        with entered(code.context):
            self._function = check(driver.cuKernelGetFunction(kernel), f"loading {name}")

    @property
    def handle(self) -> int:
        return int(self._kernel)

    @cached_property
    def slots(self) -> list[Slot]:
        declared = self._declared_floats()
        slots = []
        for index in count():
            result = driver.cuKernelGetParamInfo(self._kernel, index)
            if result[0] == _Result.CUDA_ERROR_INVALID_VALUE:
                break
            offset, size = check(result, f"reading the parameters of {self._name}")
            slots.append(Slot(offset, size, declared[index] if index < len(declared) else None))
        return slots

    @cached_property
    def limits(self) -> FunctionLimits:
        width, height, depth = (
            self._attribute(f"REQUIRED_CLUSTER_{axis}") for axis in ("WIDTH", "HEIGHT", "DEPTH")
        )
        return FunctionLimits(
            static_shared_bytes=self._attribute("SHARED_SIZE_BYTES"),
            max_threads=self._attribute("MAX_THREADS_PER_BLOCK"),
            required_block=None,  # The driver does not tell, and checks it at launch.
            required_cluster=(width, height, depth) if width else None,
            needs_cluster=bool(self._attribute("CLUSTER_SIZE_MUST_BE_SET")),
        )

    def prepare(self, block: Dim3, dynamic_shared_bytes: int, cluster_blocks: int) -> Entry:
        self._raise_to("MAX_DYNAMIC_SHARED_SIZE_BYTES", dynamic_shared_bytes)
        self._raise_to("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", cluster_blocks > _PORTABLE_CLUSTER_BLOCKS)
        return Entry(int(self._function), 0)

    def blocks_per_multiprocessor(self, threads: int, dynamic_shared_bytes: int) -> int:
        with entered(self._code.context):
            result = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                self._function, threads, dynamic_shared_bytes
            )
        return int(check(result, f"finding the occupancy of {self._name}", OccupancyError))

    def _declared_floats(self) -> list[bool]:
        entry = re.search(rf"\.entry\s+{re.escape(self._name)}\s*\(([^)]*)\)", self._code.ptx or "")
        declarations = entry[1].split(".param")[1:] if entry else []
        return [bool(re.search(r"\.f(16|32|64)\b", text)) and "[" not in text for text in declarations]

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        with entered(self._code.context):
            return int(
                check(driver.cuFuncGetAttribute(attribute, self._function), f"inspecting {self._name}")
            )

    def _raise_to(self, name: str, value: int) -> None:
        with self._opt_in_lock:
            if value and value > self._attribute(name):
                attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
                with entered(self._code.context):
                    check(
                        driver.cuFuncSetAttribute(self._function, attribute, int(value)),
                        f"configuring {self._name}",
                    )
