"""Compiles and links the extension for Windows and for Linux aarch64, with warnings as errors.

Nothing is optimised or run, so this is quick enough for every commit.
"""

import foreign
from foreign import ROOT

TOOLCHAINS = {"win-64": "windows.cmake", "linux-aarch64": "aarch64.cmake"}


def main() -> None:
    foreign.debian("g++-mingw-w64-x86-64-posix", "g++-aarch64-linux-gnu")
    for platform, toolchain in TOOLCHAINS.items():
        settings = [f"CMAKE_TOOLCHAIN_FILE={ROOT / 'ports' / toolchain}", "CMAKE_BUILD_TYPE=None"]
        foreign.build(
            ROOT / "build" / "check" / platform, foreign.python(platform), *settings, "CUORE_WERROR=ON"
        )


if __name__ == "__main__":
    main()
