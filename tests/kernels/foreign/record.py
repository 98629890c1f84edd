"""Compiles the kernels again. It needs the packages triton and numba-cuda, and nvcc on the path."""

import json
import lzma
import re

from foreign import RECORDING, numba_kernels, nvcc_kernels, triton_kernels


def main():
    kernels = {}
    for compiler in (triton_kernels, numba_kernels, nvcc_kernels):
        kernels.update(compiler.compiled())
    for kernel in kernels.values():
        kernel["ptx"] = _without_folders(kernel["ptx"])
    RECORDING.write_bytes(lzma.compress(json.dumps(kernels).encode(), preset=9 | lzma.PRESET_EXTREME))


def _without_folders(ptx):
    return re.sub(r'(\.file\s+\d+\s+")[^"]*/', r"\1", ptx)


if __name__ == "__main__":
    main()
