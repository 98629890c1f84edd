"""`cuda.bindings.driver` and `cuda.bindings.nvrtc`: the first loads the stand-in driver, and the second has
the PTX of each cubin kept for it.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from cuore import capi, host
from cuore.adapters.patches import Patches


def adapt(library: ModuleType, patches: Patches) -> None:
    """The bindings' versions are those that cuore itself requires."""
    if host.HOST_CODE_PROBLEM and not hasattr(library, "load_nvidia_dynamic_lib"):
        return  # There are no stand-ins, and compiling must still work.
    if library.__name__.endswith("nvrtc"):
        patches.wrap(library, "nvrtcGetCUBIN", lambda *args, **kwargs: _get_cubin(library, *args, **kwargs))
    elif hasattr(library, "load_nvidia_dynamic_lib"):
        # Every compilation imports this module, and most never call the driver.
        patches.wrap(library, "load_nvidia_dynamic_lib", _load_driver)
    else:
        capi.install()


def _load_driver(original: Callable[..., Any], name: str) -> Any:
    capi.install()
    return original(name)


def _get_cubin(nvrtc: ModuleType, original: Callable[..., Any], prog: object, cubin: bytes) -> Any:
    from cuore.capi import images

    result = original(prog, cubin)
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(prog)[1] or 0)
    if not result[0] and cubin and ptx and not nvrtc.nvrtcGetPTX(prog, ptx)[0]:
        images.remember(bytes(cubin), ptx.rstrip(b"\0").decode(errors="surrogateescape"))
    return result
