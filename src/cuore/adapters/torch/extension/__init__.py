"""`load_inline` and `cpp_extension.load`: nvcc builds for the stand-in libcudart, with headers of cuore's."""

import ctypes
import re
import shlex
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from cuore.adapters.patches import Patches, require_version
from cuore.adapters.torch import VERSIONS
from cuore.errors import UnsupportedError

_ABSENT_LIBRARIES = ("-lc10_cuda", "-ltorch_cuda")
_ARCHITECTURE_FLAG = re.compile(
    r"(?<!\S)(-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code)[= ]\S+"
)


def adapt(library: ModuleType, patches: Patches) -> None:
    from cuore.compiler import nvcc

    if library.CUDA_HOME is None and (found := nvcc.find()):
        patches.set(library, "CUDA_HOME", str(found.parents[1]))
    patches.set(library, "_get_cuda_arch_flags", lambda flags=None: [])
    patches.wrap(library, "_get_build_directory", _own_directory)
    patches.wrap(library, "_write_ninja_file", _write_ninja_file)
    patches.wrap(library, "_import_module_from_library", partial(_import, patches))


def _own_directory(find: Callable[..., str], name: str, verbose: bool) -> str:
    """A GPU run must not find what is built here."""
    return find(f"{name}-cuore", verbose)


def _write_ninja_file(write: Callable[..., None], **build: Any) -> None:
    if build["with_cuda"]:
        build |= _flags_for_cpu(build)
    write(**build)


def _flags_for_cpu(build: dict[str, Any]) -> dict[str, list[str]]:
    import torch

    from cuore import capi
    from cuore.adapters.torch.extension import headers
    from cuore.capi.generator.libraries import include_folders

    require_version("PyTorch", torch.__version__, *VERSIONS)
    if torch.cuda._is_compiled():
        raise UnsupportedError(
            "PyTorch's CUDA build has loaded NVIDIA's libcudart, so an extension cannot use the CPU device; "
            "install PyTorch's CPU build"
        )
    if not build["library_target"]:
        raise UnsupportedError(
            "on the CPU device, build CUDA extensions with cpp_extension.load, not setuptools"
        )
    overlay, libraries = (shlex.quote(str(each)) for each in (headers.folder(), capi.folder()))
    cuda_headers = [f"-idirafter {shlex.quote(str(each))}" for each in include_folders()]
    nvcc_flags = " ".join(build["cuda_cflags"])
    architecture = "-arch=compute_90a" if "_90a" in nvcc_flags else "-arch=compute_90"
    return {
        "cflags": [f"-I{overlay}", *build["cflags"], *cuda_headers],
        "cuda_cflags": [f"-I{overlay}", _ARCHITECTURE_FLAG.sub("", nvcc_flags), architecture, "-lineinfo"],
        "ldflags": [
            f"-L{libraries} -Wl,-rpath,{libraries}",
            *(flag for flag in build["ldflags"] if flag not in _ABSENT_LIBRARIES),
        ],
    }


def _import(
    patches: Patches, load: Callable[..., Any], name: str, folder: str, is_python_module: bool
) -> Any:
    import torch

    from cuore import _native, capi
    from cuore.adapters.torch.extension import calls

    known = set(torch._C._dispatch_get_all_op_names())
    module = load(name, folder, is_python_module)
    library = ctypes.CDLL(module.__file__ if is_python_module else module)
    if not hasattr(library, calls.CALLBACK_NAME):  # It has no CUDA in it.
        return module
    stand_in = ctypes.CDLL(str(capi.folder() / "libcudart.so"))
    linked = getattr(library, "cudaMalloc", stand_in.cudaMalloc)
    if bytes(linked) != bytes(stand_in.cudaMalloc):
        raise UnsupportedError(
            f"{name} has been given NVIDIA's libcudart, which another library loaded first; use `cuore run`"
        )
    if not hasattr(_native.launch_packed, "__wrapped__"):
        # As on a GPU, a kernel is to fault if it follows a pointer into a host tensor.
        patches.wrap(
            _native, "launch_packed", lambda launch, *args: launch(*args[:-1], True, *calls.arrays())
        )
    calls.connect(library, module, set(torch._C._dispatch_get_all_op_names()) - known)
    return module
