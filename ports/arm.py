"""Cross-builds cuore for Linux aarch64, and runs a sample of the suite under QEMU.

Other arguments go to pytest in place of the sample: `ports/arm.py tests/cpu -x`, or `ports/arm.py tests`.
"""

from __future__ import annotations

import argparse
import os
import resource
import shutil
from pathlib import Path

import foreign

_TEST_TOOLS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]
_SAMPLE = ["--sample=ports/arm-sample.txt", "--numprocesses=auto", "--maxprocesses=8"]
_TIMEOUT = 900


def link_compilers(folder: Path) -> Path:
    """Gives the cross tools the names by which cuore and its tests look for the system's."""
    folder.mkdir(exist_ok=True)
    for name, tool in {"cc": "gcc", "gcc": "gcc", "c++": "g++", "g++": "g++", "ld": "ld"}.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(str(shutil.which(f"aarch64-linux-gnu-{tool}")))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--compile-only", action="store_true", help="build the extension, and run nothing")
    options, for_pytest = parser.parse_known_args()

    foreign.debian("g++-aarch64-linux-gnu")
    python = foreign.python("linux-aarch64")
    extension = foreign.build_extension(python, "aarch64.cmake")
    if options.compile_only:
        return
    foreign.install_wheels(python, [*foreign.dependencies("demo", "curand"), *_TEST_TOOLS])
    foreign.stage(python, extension)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # QEMU would leave a core file for each test of a crash.
    environment = {
        "CUORE_BACKEND": "cpu",
        "CUORE_TEST_EMULATOR": "qemu",
        "CUORE_TEST_TIMEOUT": str(_TIMEOUT),
        "OPENBLAS_NUM_THREADS": "1",
        "PATH": f"{link_compilers(python.prefix / 'compilers')}:{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    arguments = [f"--timeout={_TIMEOUT}", *(for_pytest or _SAMPLE)]
    foreign.run(python.executable, "-m", "pytest", *arguments, env=environment)


if __name__ == "__main__":
    main()
