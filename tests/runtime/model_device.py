"""Makes model_driver.cpp into a GPU with memory, under one of Windows' driver models.

What each model lacks is as NVIDIA describes it, and was not recorded from a device: TCC has neither pools nor
virtual memory, and neither has file descriptors or concurrent managed access.
"""

import ctypes
import os
from ctypes import c_int, c_uint64

from cuore import host

INVALID_DEVICE, NOT_SUPPORTED = 101, 801
BOTH = {"managed_memory": 1, "unified_addressing": 1, "compute_capability_major": 8}
MODELS = {
    "tcc": BOTH | {"tcc_driver": 1},
    "wddm": BOTH
    | {"kernel_exec_timeout": 1, "memory_pools_supported": 1, "virtual_memory_management_supported": 1},
}
calls = []
"""The name of each function that has allocated or freed."""
_kept = []


def install(model):
    library, attributes = ctypes.CDLL(os.environ["MODEL_DRIVER"]), MODELS[model]
    host.GPU_SHARES_MEMORY = False
    from cuda.bindings import driver

    from cuore.backends.gpu.backend import GpuDevice

    def put(address, value, kind=c_uint64):
        kind.from_address(address).value = value

    def attribute(out, code, *_):
        codes = {
            getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{each.upper()}"): each
            for each in attributes
        }
        put(out, attributes.get(codes.get(code % 2**32), 0), c_int)

    def allocate(out, size, *_):
        _kept.append(ctypes.create_string_buffer(size))
        put(out, ctypes.addressof(_kept[-1]))

    def pooled(function):
        return function if attributes.get("memory_pools_supported") else lambda *_: NOT_SUPPORTED

    def create(out, size, properties, *_):
        handle_types = c_int.from_address(properties + 4).value
        return NOT_SUPPORTED if handle_types else put(out, 1)

    functions = {
        "cuDeviceGetCount": lambda out, *_: put(out, 1, c_int),
        "cuDeviceGetName": lambda out, *_: put(out, model.encode(), ctypes.c_char * 8),
        "cuDeviceGetAttribute": attribute,
        "cuDeviceGetMemPool": pooled(lambda out, *_: put(out, 1)),
        "cuMemGetMemPool": lambda *_: NOT_SUPPORTED,
        "cuMemPoolCreate": pooled(lambda out, *_: put(out, 2)),
        "cuMemPoolGetAccess": lambda out, *_: put(out, 3, c_int),
        "cuMemPoolGetAttribute": lambda pool, which, out: put(out, 0),
        "cuMemAlloc": allocate,
        "cuMemAllocFromPoolAsync": pooled(allocate),
        "cuMemFreeAsync": pooled(lambda *_: 0),
        "cuMemFree": lambda *_: 0,
        "cuMemAdvise": lambda *_: INVALID_DEVICE,
        "cuMemcpyAsync": lambda to, source, size, *_: ctypes.memmove(to, source, size) and 0,
        "cuMemsetD8Async": lambda to, byte, size, *_: ctypes.memset(to, byte % 256, size) and 0,
        "cuMemGetAllocationGranularity": lambda out, *_: put(out, 2 << 20),
        "cuMemAddressReserve": allocate,
        "cuMemCreate": create,
    }

    def find(symbol):
        name = symbol.removesuffix("_v2")
        if name not in functions:
            return ctypes.cast(getattr(library, symbol, library.succeed), ctypes.c_void_p).value

        def call(*arguments):
            if name.startswith(("cuMemAlloc", "cuMemFree")):
                calls.append(name)
            return functions[name](*arguments) or 0

        _kept.append(ctypes.CFUNCTYPE(c_int, c_uint64, c_uint64, c_uint64)(call))
        return ctypes.cast(_kept[-1], ctypes.c_void_p).value

    _kept.append(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(lambda name: find(name.decode())))
    ctypes.c_void_p.in_dll(library, "find_function").value = ctypes.cast(_kept[-1], ctypes.c_void_p).value
    GpuDevice._find_symbol = lambda _, symbol: find(symbol)
