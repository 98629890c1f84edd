"""Where Numba takes a handle from cuda.core to the driver, and counts on more than cuore promises."""

from collections.abc import Callable
from typing import Any, SupportsInt

from cuda.bindings import driver as bindings
from numba.cuda import dispatcher
from numba.cuda.cudadrv import driver

from cuore import _native
from cuore.adapters.patches import Patches


def adapt(patches: Patches) -> None:
    patches.wrap(driver.Context, "__init__", _make_context)
    patches.wrap(driver.Context, "reset", _reset_context)
    patches.set(driver.CudaPythonModule, "get_global_symbol", _find_variable)
    patches.set(driver, "_module_finalizer", lambda context, code: None)  # Code is unloaded when it dies.
    patches.wrap(dispatcher._LaunchConfiguration, "__getstate__", _launch_state)


def _make_context(original: Callable[..., None], context: object, device: Any, handle: SupportsInt) -> None:
    """Numba counts on cuda.core to have retained the primary context, and to give a `CUcontext`."""
    bindings.cuDevicePrimaryCtxRetain(device.id)
    original(context, device, bindings.CUcontext(int(handle)))


def _reset_context(original: Callable[..., None], context: Any) -> None:
    """`cuda.close()` frees memory once it has popped every context, and the stand-in driver wants one."""
    bindings.cuCtxPushCurrent(context.handle)
    try:
        original(context)
    finally:
        bindings.cuCtxPopCurrent()


def _find_variable(module: Any, name: str) -> tuple[object, int]:
    found = module.object_code._library.on(_native.current_context()).variable(name)
    if found is None:
        raise driver.CudaAPIError(bindings.CUresult.CUDA_ERROR_NOT_FOUND, f"there is no variable {name}")
    return driver.MemoryPointer(module.context, bindings.CUdeviceptr(found.address), found.size), found.size


def _launch_state(original: Callable[..., dict[str, Any]], configuration: object) -> dict[str, Any]:
    """Only a launch on stream 0 can be unpickled, and cuore calls that stream by its other handle."""
    state = original(configuration)
    return state | {"stream": 0} if state["stream"] == bindings.CU_STREAM_LEGACY else state
