"""Finding the CUDA headers that go with a given NVRTC.

Several sets may be installed at once, as wheels, in a conda environment or as toolkits, and NVRTC fails on
those of another major version. So each set is dated by its own `CUDART_VERSION`, and none is trusted for
where it lies.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class _Component:
    """Headers that ship together. `marker` is one of them, and `pattern` matches the names of all."""

    marker: str
    pattern: str
    wheel: str
    cuda12_wheel: str


_COMPONENTS = (
    _Component(
        "cuda_runtime_api.h",
        r"cuda\w*\.h|cooperative_groups.*|mma\.h|cuComplex\.h|vector_\w+\.h|math_constants\.h",
        "nvidia-cuda-runtime",
        "nvidia-cuda-runtime-cu12",
    ),
    _Component("crt/host_defines.h", r"crt/.*", "nvidia-cuda-crt", "nvidia-cuda-nvcc-cu12"),
    _Component("cuda/std/version", r"(cuda|cub|thrust|nv)/.*", "nvidia-cuda-cccl", "nvidia-cuda-cccl-cu12"),
    _Component("curand_kernel.h", r"curand\w*\.h", "nvidia-curand", "nvidia-curand-cu12"),
)
PREFIX_VARIABLES = ("CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME")
_CUDA12_WHEEL_FOLDERS = ("cuda_runtime", "cuda_nvcc", "cuda_cccl", "curand")


def select_include_paths(version: tuple[int, int], installations: Iterable[Sequence[Path]]) -> list[Path]:
    """Return the folders to search, given the include folders of each installation, best first.

    Each component comes from the installation nearest to `version` that has it, because wheels are
    installed one component at a time.
    """
    major, minor = version
    dated = [(found, folders) for folders in installations if (found := _version_of(folders))]
    usable = [(found[1], folders) for found, folders in dated if found[0] == major]
    # Older headers before newer ones, which may need what this compiler lacks.
    usable.sort(key=lambda entry: (entry[0] > minor, abs(entry[0] - minor)))
    candidates = [each for _, folders in usable for folder in folders for each in (folder, folder / "cccl")]
    chosen = {
        next((folder for folder in candidates if (folder / component.marker).is_file()), None)
        for component in _COMPONENTS
    }
    return [folder for folder in dict.fromkeys(candidates) if folder in chosen]


def find_installations(library: Path | None) -> Iterator[list[Path]]:
    """Yield the include folders of each place that may hold CUDA, starting beside the NVRTC `library`."""
    from cuda.pathfinder import find_nvidia_header_directory

    if library is not None:
        for prefix in library.resolve().parents[1:3]:
            yield from _under_prefix(prefix)
            yield [prefix / wheel / "include" for wheel in _CUDA12_WHEEL_FOLDERS]
    for entry in sys.path:
        wheels = Path(entry, "nvidia")
        yield from ([folder] for folder in sorted(wheels.glob("cu[0-9]*/include")))
        yield [wheels / wheel / "include" for wheel in _CUDA12_WHEEL_FOLDERS]
    for variable in PREFIX_VARIABLES:
        if value := os.environ.get(variable):
            yield from _under_prefix(Path(value))
    for toolkit in sorted(Path("/usr/local").glob("cuda*")):
        yield from _under_prefix(toolkit)
    if folder := find_nvidia_header_directory("cudart"):
        yield [Path(folder)]


def wheel_for(header: str, major: int) -> str | None:
    """Name the package that provides `header` for that major version of CUDA, if it is one of CUDA's."""
    for component in _COMPONENTS:
        if re.fullmatch(component.pattern, header):
            return component.cuda12_wheel if major == 12 else component.wheel
    return None


def _under_prefix(prefix: Path) -> Iterator[list[Path]]:
    yield [prefix / "include"]
    yield from ([folder] for folder in sorted(prefix.glob("targets/*/include")))


def _version_of(folders: Sequence[Path]) -> tuple[int, int] | None:
    for folder in folders:
        try:
            with (folder / "cuda_runtime_api.h").open("rb") as header:
                for line in header:
                    if match := re.match(rb"#define\s+CUDART_VERSION\s+(\d+)", line):
                        return int(match[1]) // 1000, int(match[1]) % 1000 // 10
        except OSError:
            continue
    return None
