"""Builds wheels into dist/ on Linux x86-64, then installs each outside the checkout and runs the demo.

Linux wheels are built with conda-forge's GCC against glibc 2.28, and Windows wheels with MinGW. Wheels for
another platform are tried under QEMU or Wine, so their own pip chooses the dependencies.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import foreign
import windows
from foreign import ROOT, TOOLS

# conda's name for each platform, and pip's.
PLATFORMS = {"linux-64": "linux_x86_64", "linux-aarch64": "linux_aarch64", "win-64": "win_amd64"}
VERSIONS = ["3.11", "3.12", "3.13", "3.14"]
GCC, GLIBC = "15", "2.28"
DIST = ROOT / "dist"


def linux_tools(platform: str) -> Path:
    specs = [f"gxx_impl_{platform}={GCC}", f"sysroot_{platform}={GLIBC}", "patchelf"]
    return foreign.conda(f"gcc-{platform}", "linux-64", *specs) / "bin"


def toolchain(platform: str) -> list[str]:
    """CMake's settings."""
    if platform == "win-64":
        foreign.debian("g++-mingw-w64-x86-64-posix")
        return [f"CMAKE_TOOLCHAIN_FILE={ROOT / 'ports' / 'windows.cmake'}"]
    machine = PLATFORMS[platform].removeprefix("linux_")
    return [
        "CMAKE_SYSTEM_NAME=Linux",
        f"CMAKE_SYSTEM_PROCESSOR={machine}",
        f"CMAKE_CXX_COMPILER={linux_tools(platform) / f'{machine}-conda-linux-gnu-g++'}",
        # Old systems' libstdc++ lacks C++20, so the extension has a private copy. libgcc stays shared: Python
        # ends daemon threads by unwinding them with the system's, and a second unwinder would abort.
        "CMAKE_MODULE_LINKER_FLAGS=-static-libstdc++ -Wl,--exclude-libs,ALL",
    ]


def unpack_package(scratch: Path) -> Path:
    """What a wheel holds besides the extension, as the project's build backend lays it out."""
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--config-settings=wheel.cmake=false"]
    options += ["--config-settings=wheel.platlib=true"]
    foreign.run(sys.executable, "-m", "pip", "wheel", *options, "--wheel-dir", scratch, ROOT)
    (wheel,) = scratch.glob("*.whl")
    shutil.unpack_archive(wheel, scratch / "package", "zip")
    return scratch / "package"


def build(python: foreign.Python, package: Path, scratch: Path) -> Path:
    """A platform's Pythons share a build folder, so the core, which sees no Python, is compiled once."""
    folder, tree = ROOT / "build" / "wheels" / python.platform, scratch / "tree"
    foreign.build(folder, python, *toolchain(python.platform))
    shutil.copytree(package, tree)
    foreign.run(TOOLS / "cmake", "--install", folder, "--prefix", tree)

    interpreter = f"cp{python.version.replace('.', '')}"
    (description,) = tree.glob("*.dist-info/WHEEL")
    tag = f"Tag: {interpreter}-{interpreter}-{PLATFORMS[python.platform]}"
    description.write_text(re.sub(r"(?m)^Tag: .*", tag, description.read_text()))
    if python.platform == "win-64":
        wheel = pack(tree, scratch)
    else:
        wheel = pack_manylinux(tree, python.platform, scratch)
    DIST.mkdir(exist_ok=True)
    return Path(shutil.move(wheel, DIST / wheel.name))


def pack(tree: Path, scratch: Path) -> Path:
    foreign.run(sys.executable, "-m", "wheel", "pack", "--dest-dir", scratch, tree)
    (wheel,) = scratch.glob("*.whl")
    return wheel


def pack_manylinux(tree: Path, platform: str, scratch: Path) -> Path:
    """auditwheel can be told only this machine's tags, so it finds the oldest glibc that will do."""
    tools, repaired = linux_tools(platform), scratch / "repaired"
    # conda's compiler records its own folder.
    foreign.run(tools / "patchelf", "--remove-rpath", *tree.glob("cuore/_native.*.so"))
    options = ["--plat", "auto", "--wheel-dir", repaired, pack(tree, scratch)]
    path = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    foreign.run(sys.executable, "-m", "auditwheel", "repair", *options, env=path)
    (wheel,) = repaired.glob("*.whl")
    minor = int(GLIBC.removeprefix("2."))
    if not any(int(each) <= minor for each in re.findall(r"manylinux_2_(\d+)", wheel.name)):
        sys.exit(f"{wheel.name} needs more of the system than glibc {GLIBC} has.")
    tag = PLATFORMS[platform].replace("linux", f"manylinux_2_{minor}")
    foreign.run(sys.executable, "-m", "wheel", "tags", "--remove", f"--platform-tag={tag}", wheel)
    (wheel,) = repaired.glob("*.whl")
    return wheel


def try_wheel(wheel: Path, python: foreign.Python, scratch: Path) -> None:
    """As a user would: in a new environment, with an empty cache, and with no compiler on the path."""
    is_windows = python.platform == "win-64"
    programs = scratch / "venv" / ("Scripts" if is_windows else "bin")
    environment = {"CUORE_CACHE_DIR": "cache", "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}

    def run(*command: object) -> None:
        if not is_windows:
            foreign.run(*command, cwd=scratch, env=environment | {"PATH": str(programs)})
        elif status := windows.run_wine(command, scratch, environment):
            sys.exit(f"{' '.join(map(str, command))}\nfailed with status {status}")

    if python.platform == "linux-aarch64":
        foreign.debian(*foreign.QEMU_PACKAGES)
    shutil.copy(wheel, scratch)
    run(python.executable, "-m", "venv", "--without-pip", "venv")
    options = ["--quiet", "--no-compile", "--only-binary=:all:"]
    run(python.executable, "-m", "pip", "--python", "venv", "install", *options, f"{wheel.name}[demo]")
    run(programs / ("cuore.exe" if is_windows else "cuore"), "demo")
    if not (scratch / "cuore-demo.png").is_file():
        sys.exit(f"The demo of {wheel.name} wrote no picture.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platforms", nargs="+", choices=PLATFORMS, default=list(PLATFORMS))
    parser.add_argument("--pythons", nargs="+", choices=VERSIONS, default=VERSIONS)
    parser.add_argument("--build-only", action="store_true", help="install and run nothing")
    options = parser.parse_args()

    done = []
    # A space, as many people's folders have.
    with tempfile.TemporaryDirectory(prefix="cuore wheels ") as top:
        package = unpack_package(Path(top))
        for platform in options.platforms:
            for version in options.pythons:
                python = foreign.python(platform, version, purpose="wheel")
                with tempfile.TemporaryDirectory(dir=top) as scratch:
                    wheel = build(python, package, Path(scratch))
                    if not options.build_only:
                        try_wheel(wheel, python, Path(scratch))
                done.append(wheel.relative_to(ROOT))
    print("Built:" if options.build_only else "Built, installed and run:", *done, sep="\n  ")


if __name__ == "__main__":
    main()
