"""Code loaded on a GPU."""

import sys
from collections.abc import Callable
from functools import cached_property

from cuda.bindings import driver

from cuore import _native
from cuore.backends.gpu.calls import check, entered, raise_status
from cuore.backends.gpu.function import GpuFunction
from cuore.backends.gpu.probe import driver_version
from cuore.compiler.images import extract_ptx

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

    def function(self, name: str) -> GpuFunction | None:
        result = driver.cuLibraryGetKernel(self._library, name.encode())
        if result[0] == _Result.CUDA_ERROR_NOT_FOUND:
            return None
        return GpuFunction(self.context, self, name, check(result, f"finding {name}"))
