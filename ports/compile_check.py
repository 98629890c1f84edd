"""Compiles the extension for Windows and for Linux aarch64, with warnings as errors.

No code is generated or linked, so this is quick enough for every commit.
"""

import json
import shlex

import foreign
from foreign import ROOT, TOOLS

TOOLCHAINS = {"win-64": "windows.cmake", "linux-aarch64": "aarch64.cmake"}


def main() -> None:
    foreign.debian("g++-mingw-w64-x86-64-posix", "g++-aarch64-linux-gnu")
    for platform, toolchain in TOOLCHAINS.items():
        folder = ROOT / "build" / "check" / platform
        settings = [f"CMAKE_TOOLCHAIN_FILE={ROOT / 'ports' / toolchain}", "CMAKE_BUILD_TYPE=None"]
        foreign.configure(folder, foreign.python(platform), *settings, "CUORE_WERROR=ON")
        foreign.run(TOOLS / "ninja", "--quiet", "-C", folder, "build.ninja")  # Finds new sources.
        for unit in json.loads((folder / "compile_commands.json").read_text(encoding="utf-8")):
            if "-Werror" in (command := shlex.split(unit["command"])):  # nanobind's own sources lack it.
                foreign.run(*command, "-fsyntax-only", cwd=folder)


if __name__ == "__main__":
    main()
