"""`cuore info`. It is run when something is broken, so no failure of one part hides the others."""

import json
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import metadata

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cuore import __version__, cache, host
from cuore.backends.base import BackendName
from cuore.cli.cache import describe
from cuore.compiler import libraries, nvcc, nvjitlink, nvrtc
from cuore.compiler.cxx import headers
from cuore.errors import CUDAError, CUDAWarning, NoCudaDeviceError
from cuore.module import compile as compile_module
from cuore.runtime import lifecycle
from cuore.runtime.device import Device
from cuore.runtime.session import session

_PACKAGES = ("cuda-bindings", "cuda-pathfinder", "llvmlite", "numpy")
_HEADERS = ("cuda_runtime_api.h", "crt/host_defines.h", "cuda/std/version")
_TRIAL = "__global__ void count(int* out) { out[threadIdx.x] = threadIdx.x; }"


@dataclass
class Report:
    cuore: str = __version__
    python: str = f"{platform.python_version()} at {sys.executable}"
    backend: BackendName | None = None
    reason: str = ""
    devices: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    cache: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Each says what is wrong and how to put it right."""

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except (CUDAError, ImportError, OSError, RuntimeError) as error:
            advice = "; reinstall cuore and its dependencies" if isinstance(error, ImportError) else ""
            if (problem := f"{error}{advice}") not in self.problems:
                self.problems.append(problem)


def run(*, as_json: bool) -> int:
    """Print the report. The status is 1 if it has problems."""
    report = Report()
    report.environment = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith("CUORE_") or name in ("CUDA_VISIBLE_DEVICES", "CUDA_HOME", "CUDA_PATH")
    }
    for survey in (_survey_backend, _survey_devices, _survey_libraries, _survey_cache):
        with report.noting_problems():
            survey(report)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        _show(report)
    return 1 if report.problems else 0


def _survey_backend(report: Report) -> None:
    with warnings.catch_warnings(action="ignore", category=CUDAWarning):  # It is reported below.
        report.backend = lifecycle.backend()
    if os.environ.get("CUORE_BACKEND", "").strip().lower() == report.backend:
        report.reason = "CUORE_BACKEND chose it"
    else:
        try:
            Device("gpu")
            report.reason = "there is a usable GPU"
        except NoCudaDeviceError:
            report.reason = (
                "the driver sees no GPU" if lifecycle.driver_version() else "there is no NVIDIA driver"
            )
        except CUDAError:
            report.reason = "the GPU cannot be used"
            raise


def _survey_devices(report: Report) -> None:
    backends: dict[BackendName, None] = dict.fromkeys((report.backend or "cpu", "cpu"))
    for state in [state for backend in backends for state in session().devices(backend)]:
        device, threads = state.device, state.backend.host_threads
        size = (
            f"{threads} threads" if threads else f"{device.properties.multiprocessor_count} multiprocessors"
        )
        name = f"{device.backend}:{device.device_id}"
        report.devices[name] = f"{device.name}, sm_{device.arch}, {size}"
        if device.device_id == 0:  # Opening every GPU would take a second each.
            with report.noting_problems():
                report.devices[name] += _try_a_kernel(device)


def _try_a_kernel(device: Device) -> str:
    import numpy as np

    device.set_current()
    out = np.zeros(32, np.int32)
    compile_module(_TRIAL).count[1, 32](out)
    if out.tolist() != list(range(32)):
        raise RuntimeError(f"a trial kernel gave wrong results on {device!r}; please report this as a bug")
    return "; ran a trial kernel"


def _survey_libraries(report: Report) -> None:
    found, driver = report.libraries, lifecycle.driver_version()
    found["driver"] = f"for CUDA {driver // 1000}.{driver % 1000 // 10}" if driver else "not installed"
    with report.noting_problems():
        found["NVRTC"] = "{}.{} at {}".format(*nvrtc.version(), libraries.load("nvrtc"))
        paths = nvrtc.include_paths()
        found["headers"] = ", ".join(map(str, paths)) or "none"
        for header in _HEADERS:
            if not any((path / header).is_file() for path in paths):
                wheel = headers.wheel_for(header, nvrtc.version()[0])
                report.problems.append(f"{header} is missing for this NVRTC; run `pip install {wheel}`")
    with report.noting_problems():
        found["nvJitLink"] = "{}.{} at {}".format(*nvjitlink.version(), libraries.load("nvJitLink"))
    absence = f"not used ({host.HOST_CODE_PROBLEM})" if host.HOST_CODE_PROBLEM else "not found"
    found["nvcc"] = str(nvcc.find() or f"{absence}; only files that also hold host code need it")
    for package in _PACKAGES:
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            report.problems.append(f"{package} is not installed; run `pip install {package}`")


def _survey_cache(report: Report) -> None:
    state = cache.info()
    report.cache = describe(state)
    if state.problem and state.limit_bytes:
        report.problems.append(f"compiled code is not cached: {state.problem}")


def _show(report: Report) -> None:
    rows = {
        "cuore": f"{report.cuore}, on Python {report.python}",
        "Backend": f"{report.backend}, because {report.reason}" if report.backend else "none",
        **report.devices,
        **report.libraries,
        "Cache": report.cache or "unknown",
        **report.environment,
    }
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows.items():
        table.add_row(label, Text(text))
    for problem in report.problems:
        table.add_row(Text("Problem", style="red"), Text(problem))
    if not report.problems:
        table.add_row("Problems", "none")
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # A path that is folded cannot be pasted or searched for.
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
