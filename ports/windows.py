"""Cross-builds for Windows x86-64 with MinGW, and runs the suite under Wine.

    ports/windows.py                      the sample in ports/windows-sample.txt
    ports/windows.py tests/cpu -x         pytest, with these arguments
    ports/windows.py --python script.py   Windows' Python, with these arguments

Python and the temporary files lie in folders whose names have a space and accents, as many people's do.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import foreign
from foreign import DOWNLOADS, ROOT

COMPILER = "x86_64-w64-mingw32-g++-posix"
PREFIX = DOWNLOADS / "wine"
PROFILE = "Zoë Łoś"  # Wine's code page has some of its letters, and lacks others.
WINE = {
    "WINEPREFIX": str(PREFIX),
    "WINEDEBUG": "-all",
    # NumPy needs functions that Wine's C library lacks, so Microsoft's is used, which comes with Python.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d;mscoree=;mshtml=;winemenubuilder.exe=d",
    "LC_ALL": "C.UTF-8",
}


def main(words: list[str]) -> int:
    foreign.debian("g++-mingw-w64-x86-64-posix")
    extension = foreign.build_extension(foreign.python("win-64"), "windows.cmake")
    python = foreign.python("win-64", purpose=PROFILE)
    foreign.install_wheels(python, [*foreign.test_requirements(), "colorama"])
    foreign.stage(python, extension)
    return run_python(python, foreign.python_arguments(words, "windows", timeout=600))


def run_python(python: foreign.Python, arguments: list[str]) -> int:
    environment = {
        "WINEPATH": windows_path(python.prefix / "Library" / "bin"),
        "CUORE_TEST_EMULATOR": "wine",
        "CUORE_TEST_TIMEOUT": "300",
        "CUORE_TEST_MODEL_DRIVER": windows_path(build_model_driver()),
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    if any(each.startswith(("--numprocesses", "-n")) for each in arguments):
        # xdist sends a worker its path in UTF-8. tests/conftest.py unsets this, for the tests' own children.
        environment["PYTHONIOENCODING"] = "utf-8"
    if kept := os.environ.get("CUORE_TEST_CACHE"):
        environment["CUORE_TEST_CACHE"] = windows_path(Path(kept).resolve())
    return run_wine([windows_path(python.executable), *arguments], ROOT, environment)


def run_wine(command: Sequence[object], cwd: Path, environment: dict[str, str]) -> int:
    """Gives the program's status. `environment` is added to this process's."""
    foreign.debian("wine", "wine64")
    temporary = PREFIX / "drive_c" / PROFILE
    if not temporary.exists():
        foreign.run("wineboot", "--init", env=WINE)
        setting = ["/v", "TEMP", "/d", rf"C:\{PROFILE}", "/f"]
        foreign.run("wine", "reg", "add", r"HKCU\Environment", *setting, env=WINE)
        temporary.mkdir()
    words = ["wine", *map(str, command)]
    # Python finds no usable standard streams in a terminal of Wine's, or in a file. A pipe it does.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, cwd=cwd, env=os.environ | WINE | environment, **streams) as process:
        while text := process.stdout.read1():
            sys.stdout.buffer.write(text)
            sys.stdout.flush()
    return process.returncode


def build_model_driver() -> Path:
    """The tests would build it themselves, but under Wine they have no compiler."""
    source, library = ROOT / "tests/runtime/model_driver.cpp", ROOT / "build/win-64/model/nvcuda.dll"
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        library.parent.mkdir(exist_ok=True)
        foreign.run(COMPILER, "-std=c++20", "-shared", "-static", source, "-o", library)
    return library


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
