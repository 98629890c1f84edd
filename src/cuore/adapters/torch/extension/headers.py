"""The headers that come before PyTorch's when an extension is built.

Two are copies of the installed ones, changed so that a tensor says where it is. The rest take the place of
headers whose code is in libraries that PyTorch's CPU build lacks.
"""

import re
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from cuore import cache
from cuore.errors import UnsupportedError

_ON_DEVICE = "::cuore::is_on_device(impl_.get())"
# For each header: a pattern that must match once, and its replacement.
_EDITS = {
    "ATen/core/TensorBase.h": {
        r"#include <c10/core/TensorImpl.h>": r"#include <cuore/placement.h>",
        r"return (impl_->device\(\));": rf"return {_ON_DEVICE} ? Device(DeviceType::CUDA, 0) : \1;",
        r"return (impl_->get_device\(\));": rf"return {_ON_DEVICE} ? 0 : \1;",
        r"return (impl_->is_cpu\(\));": rf"return !{_ON_DEVICE} && \1;",
        r"return impl_->is_cuda\(\);": rf"return {_ON_DEVICE};",
    },
    "ATen/core/TensorBody.h": {
        r"dispatchKeyToBackend\(legacyExtractDispatchKey": r"is_cuda() ? Backend::CUDA : \g<0>",
        # To PyTorch, staying on the device is a move. And its own code says "cpu" for wherever a tensor is,
        # so a move to the host is told by its ordinal, "cpu:0".
        r"Tensor::to\(at::TensorOptions options,[^{]*\{": r"\g<0> if (is_cuda() && options.has_device()) { "
        r"if (options.device().is_cuda()) options = options.device(::std::optional<Device>()); "
        r"else if (options.device().is_cpu()) options = options.device(Device(kCPU, 0)), copy = true; }",
        r"Tensor::to\(const at::Tensor & other,[^{]*\{": r"\g<0> if (is_cuda() != other.is_cuda()) "
        r"return to(other.options(), non_blocking, copy, memory_format);",
        r"Tensor::type_as\([^{]*\{": r"\g<0> if (is_cuda() != other.is_cuda()) return to(other.options());",
        r"Tensor::to\(at::Device device,[^{]*\{": r"\g<0> if (is_cuda()) "
        r"return to(TensorOptions(device).dtype(dtype), non_blocking, copy, memory_format);",
    },
}
_STREAMS = "#include <cuore/streams.h>\n"
_ALLOCATOR = "#include <cuore/allocator.h>\n"
_GENERATOR = "#include <ATen/Context.h>\n#include <cuore/generator.h>\n"
_CONTEXT = f"#include <ATen/Context.h>\n#include <c10/util/Logging.h>\n{_ALLOCATOR}"
_REPLACED = {
    "c10/cuda/impl/cuda_cmake_macros.h": "",
    "c10/cuda/CUDACachingAllocator.h": _ALLOCATOR,
    "c10/cuda/CUDAGraphsC10Utils.h": _STREAMS,
    "ATen/cuda/CUDAGeneratorImpl.h": _GENERATOR,
    "ATen/cuda/CUDAGraphsUtils.cuh": f"{_GENERATOR}#include <ATen/cuda/PhiloxUtils.cuh>\n",
    **{f"c10/cuda/CUDA{name}.h": _STREAMS for name in ("Exception", "Functions", "Guard", "Stream")},
    **{f"ATen/cuda/{name}.h": _CONTEXT for name in ("CUDAContext", "CUDAContextLight", "Exceptions")},
}


def folder() -> Path:
    """It is named for its contents, so a build is repeated exactly when they change."""
    own, installed = Path(__file__).parent / "include", Path(torch.__file__).parent / "include"
    texts = _REPLACED | {str(path.relative_to(own)): path.read_text() for path in own.rglob("*.h")}
    for name, edits in _EDITS.items():
        texts[name] = (installed / name).read_text()
        for pattern, replacement in edits.items():
            texts[name], count = re.subn(pattern, replacement, texts[name])
            if count != 1:
                raise UnsupportedError(f"cuore does not understand {name} of PyTorch {torch.__version__}")
    home = cache.Store(cache.folder() / "torch-headers", 0)
    home.create()
    made = home.path / cache.make_key(sorted(texts.items()), packages=()).hex()[:24]
    if not made.exists():
        with tempfile.TemporaryDirectory(dir=home.path) as scratch:
            for name, text in texts.items():
                (path := Path(scratch, "include", name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
            with suppress(OSError):  # Another process may have been quicker.
                Path(scratch, "include").rename(made)
    return made
