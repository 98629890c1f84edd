"""What `import cupy` gives on the CPU device.

CuPy itself links CUDA's runtime statically, and so cannot run without a GPU. Here its kernels run on the CPU
device, and NumPy does the work of its array functions. What CuPy refuses is refused here too.
"""

import builtins
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from cuore.adapters.cupy import cuda, fft, linalg, random, testing
from cuore.adapters.cupy._absent import refuser
from cuore.adapters.cupy._array import ndarray, ufunc
from cuore.adapters.cupy._elementwise import ElementwiseKernel
from cuore.adapters.cupy._functions import FUNCTIONS
from cuore.adapters.cupy._raw import RawKernel, RawModule
from cuore.adapters.cupy._reduction import ReductionKernel

__all__ = [
    "ElementwiseKernel",
    "RawKernel",
    "RawModule",
    "ReductionKernel",
    "cuda",
    "fft",
    "get_array_module",
    "linalg",
    "ndarray",
    "random",
    "testing",
    "ufunc",
]
__all__ += list(FUNCTIONS)
__version__ = "14.2.0"

_POOL = cuda.MemoryPool()


def is_available() -> bool:
    return True


def get_array_module(*args: object) -> ModuleType:
    return sys.modules[__name__] if builtins.any(isinstance(each, ndarray) for each in args) else np


def get_default_memory_pool() -> cuda.MemoryPool:
    return _POOL


def get_default_pinned_memory_pool() -> cuda.MemoryPool:
    return _POOL


def fuse(function: Callable[..., Any] | None = None, /, *, kernel_name: str | None = None) -> Any:
    """NumPy does each step, so there is nothing to fuse."""
    return function or fuse


def memoize(for_each_device: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return cache


globals().update(FUNCTIONS)
__getattr__ = refuser(__name__)
