"""The driver's own linker, for where nvJitLink is missing."""

import ctypes
from collections.abc import Mapping, Sequence

from cuda.bindings import driver

from cuore import _native
from cuore.backends.gpu.calls import check, entered, raise_status
from cuore.compiler import device_runtime
from cuore.compiler.images import for_assembler
from cuore.compiler.nvjitlink import Input
from cuore.errors import NVRTCError, UnsupportedError

_LOG_BYTES = 1 << 16
_Option = driver.CUjit_option
_OPTIONS = {
    "max_register_count": _Option.CU_JIT_MAX_REGISTERS,
    "verbose": _Option.CU_JIT_LOG_VERBOSE,
    "optimization_level": _Option.CU_JIT_OPTIMIZATION_LEVEL,
    "debug": _Option.CU_JIT_GENERATE_DEBUG_INFO,
    "lineinfo": _Option.CU_JIT_GENERATE_LINE_INFO,
}


def link(
    context: _native.Context, inputs: Sequence[Input], arch: str, options: Mapping[str, int]
) -> tuple[bytes, str]:
    """Return a cubin and the info log."""
    target = getattr(driver.CUjit_target, f"CU_TARGET_COMPUTE_{arch.partition('_')[2].upper()}", None)
    if target is None:
        raise UnsupportedError(
            f"the driver's linker does not know {arch}; run `pip install nvidia-nvjitlink`"
        )
    info, errors = bytearray(_LOG_BYTES), bytearray(_LOG_BYTES)
    settings = {
        _Option.CU_JIT_INFO_LOG_BUFFER: info,
        _Option.CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES,
        _Option.CU_JIT_ERROR_LOG_BUFFER: errors,
        _Option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES,
        _Option.CU_JIT_TARGET: target,
        **{_OPTIONS[name]: int(value) for name, value in options.items()},
    }
    action = f"linking {', '.join(each.name for each in inputs)}"
    is_wanted = any(device_runtime.SYMBOL_PREFIX.encode() in each.code for each in inputs)
    if is_wanted and not any(device_runtime.is_library(each.code) for each in inputs):
        inputs = [*inputs, Input("library", device_runtime.LIBRARY, device_runtime.read_library())]
    with entered(context):
        state = check(driver.cuLinkCreate(len(settings), list(settings), list(settings.values())), action)
        try:
            for code_type, name, code in inputs:
                kind = "FATBINARY" if code_type == "fatbin" else code_type.upper()
                data = for_assembler(code) + b"\0" * (code_type == "ptx")
                label = name.encode(errors="replace")
                input_type = getattr(driver.CUjitInputType, f"CU_JIT_INPUT_{kind}")
                (status,) = driver.cuLinkAddData(state, input_type, data, len(data), label, 0, None, None)
                if status:
                    raise_status(int(status), action, _text(errors), NVRTCError)
            status, address, size = driver.cuLinkComplete(state)
            if status:
                raise_status(int(status), action, _text(errors), NVRTCError)
            return ctypes.string_at(int(address), size), _text(info)
        finally:
            driver.cuLinkDestroy(state)


def _text(log: bytearray) -> str:
    return log.partition(b"\0")[0].decode(errors="replace")
