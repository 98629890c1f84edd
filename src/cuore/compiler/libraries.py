"""Choosing NVIDIA's compiler libraries, as a set of one major version, and naming them without loading them.

The wheels of CUDA 12 and 13 may lie side by side. The major version is that of an NVRTC that the process
has already loaded, as PyTorch does, or else that of `cuda-bindings`, which the `cu12` extra holds back.
Libraries that are not in wheels are left to `cuda-pathfinder`.
"""

import functools
import hashlib
import os
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from cuore import host
from cuore.errors import NVRTCError

Name = Literal["nvrtc", "nvJitLink", "nvvm"]

_NEWEST_MAJOR = 13  # The newest CUDA whose libraries the supported cuda-bindings can call.
_SAMPLE_BYTES = 16 << 10


class _Library(NamedTuple):
    description: str
    wheel: str
    cuda12_wheel: str
    cuda12_folder: str


_LIBRARIES: dict[Name, _Library] = {
    "nvrtc": _Library("NVRTC", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12", "cuda_nvrtc"),
    "nvJitLink": _Library("nvJitLink", "nvidia-nvjitlink", "nvidia-nvjitlink-cu12", "nvjitlink"),
    "nvvm": _Library("libNVVM", "nvidia-nvvm", "nvidia-cuda-nvcc-cu12", "cuda_nvcc/nvvm"),
}


class Stamp(NamedTuple):
    """Tells whether a file has changed. One that is missing has a `size` of -1."""

    path: str
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Stamp":
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path would double the time, over a thousand headers)
        except OSError:
            return cls(os.fspath(path), -1, 0)
        return cls(os.fspath(path), status.st_size, status.st_mtime_ns)

    @property
    def is_current(self) -> bool:
        return self == Stamp.of(self.path)


@functools.cache
def load(name: Name) -> Path | None:
    """Load the library, for the bindings to find, and return its file if the system tells it."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    if path := locate(name):
        host.preload(path, name)
    try:
        found = load_nvidia_dynamic_lib(name).abs_path
    except DynamicLibNotFoundError as error:
        library = _LIBRARIES[name]
        wheel = library.cuda12_wheel if _preferred_major() == 12 else library.wheel
        raise NVRTCError(f"{library.description} was not found; run `pip install {wheel}`") from error
    return Path(found).resolve() if found else None


@functools.cache
def identify(name: Name) -> str:
    """A digest of the library that `load` gives, which stays the same when it is reinstalled.

    It covers the size and both ends of the file, where the build's id and the sections' sizes are. Only a
    library that is not in a wheel has to be loaded for this.
    """
    path = locate(name) or load(name)
    if path is None or not path.is_file():
        return str(path)
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        end = file.seek(max(file.seek(0, os.SEEK_END) - _SAMPLE_BYTES, 0))
        return f"{end} {hashlib.sha256(start + file.read()).hexdigest()}"


def locate(name: Name) -> Path | None:
    """The file of the library, if it is loaded or in a wheel."""
    return host.loaded_file(name) or choose_wheel(
        name, _preferred_major(), [Path(entry) for entry in sys.path]
    )


def choose_wheel(name: Name, major: int, roots: list[Path]) -> Path | None:
    """Find the library of that major version of CUDA or, failing that, the newest that is supported."""
    found: dict[int, Path] = {}
    for root in (root / "nvidia" for root in reversed(roots)):
        folders = {int(folder.name[2:]): folder for folder in root.glob("cu[0-9][0-9]")}
        for version, folder in ({12: root / _LIBRARIES[name].cuda12_folder} | folders).items():
            if version <= _NEWEST_MAJOR and (files := host.wheel_files(folder, name)):
                found[version] = files[0].resolve()
    return found.get(major) or (found[max(found)] if found else None)


def _preferred_major() -> int:
    if (nvrtc := host.loaded_file("nvrtc")) and (major := host.major_version(nvrtc)):
        return major
    import cuda.bindings

    return int(cuda.bindings.__version__.partition(".")[0])
