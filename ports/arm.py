"""Cross-builds cuore for Linux aarch64, and runs a sample of the suite under QEMU.

ports/arm.py                      the sample in ports/arm-sample.txt
ports/arm.py tests/cpu -x         pytest, with these arguments
ports/arm.py --python script.py   Arm's Python, with these arguments
"""

from __future__ import annotations

import os
import resource
import shutil
import sys
from pathlib import Path

import foreign

_TIMEOUT = 900


def link_compilers(folder: Path) -> Path:
    """Gives the cross tools the names by which cuore and its tests look for the system's."""
    folder.mkdir(exist_ok=True)
    for name, tool in {"cc": "gcc", "gcc": "gcc", "c++": "g++", "g++": "g++", "ld": "ld"}.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(str(shutil.which(f"aarch64-linux-gnu-{tool}")))
    return folder


def main(words: list[str]) -> None:
    foreign.debian("g++-aarch64-linux-gnu", *foreign.QEMU_PACKAGES)
    python = foreign.python("linux-aarch64")
    extension = foreign.build_extension(python, "aarch64.cmake")
    foreign.install_wheels(python, foreign.test_requirements())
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
    foreign.run(python.executable, *foreign.python_arguments(words, "arm", _TIMEOUT), env=environment)


if __name__ == "__main__":
    main(sys.argv[1:])
