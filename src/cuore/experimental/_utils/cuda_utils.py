"""0.3's errors, and its helpers for calling `cuda.bindings`."""

from cuore.compat import helpers
from cuore.compat.helpers import cast_to_3_tuple, get_binding_version, handle_return
from cuore.errors import CUDAError, NVRTCError
from cuore.runtime.device import ComputeCapability

__all__ = [
    "CUDAError",
    "ComputeCapability",
    "NVRTCError",
    "cast_to_3_tuple",
    "get_binding_version",
    "handle_return",
]

__getattr__ = helpers.__getattr__  # It imports `driver`, `nvrtc` and `runtime` on first use.
