"""Compiling the device code of a file that also holds host code, which NVRTC refuses.

nvcc hands its arguments to a shell. So it is run in a scratch folder, where the user's files, folders and
macros have names of cuore's choosing, and none of the user's text is on its command line.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cuore import host
from cuore.compiler.cxx import diagnostics
from cuore.compiler.cxx.includes import INCLUDE_PATH, PRE_INCLUDE, name_files, rename_includes
from cuore.compiler.libraries import Stamp
from cuore.compiler.source import Source
from cuore.compiler.text import encode
from cuore.errors import InvalidValueError, NVRTCError

HOW_TO_GET = (
    f"Put the host code within `#ifndef __CUDACC_RTC__`. Otherwise nvcc must compile it; "
    f"{host.HOST_CODE_PROBLEM}."
    if host.HOST_CODE_PROBLEM
    else "Install nvcc, from the CUDA Toolkit or with `pip install nvidia-cuda-nvcc`, and a host compiler "
    "such as g++; or put the host code within `#ifndef __CUDACC_RTC__`."
)
# What nvcc and the host's preprocessor read that can change their output.
_ENVIRONMENT = (
    "NVCC_APPEND_FLAGS NVCC_PREPEND_FLAGS NVCC_CCBIN CUDAFE_FLAGS NVVM_FLAGS PTXAS_FLAGS OCG_FLAGS INCLUDES "
    "SYSTEM_INCLUDES CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH COMPILER_PATH GCC_EXEC_PREFIX SOURCE_DATE_EPOCH"
)
_SHARED_WITH_NVRTC = re.compile(
    r"--(gpu-architecture|relocatable-device-code|extensible-whole-program|device-debug|generate-line-info"
    r"|dopt|use_fast_math|extra-device-vectorization|ftz|prec-sqrt|prec-div|fmad|maxrregcount|std|restrict"
    r"|ptxas-options|disable-warnings|optimization-info|no-display-error-number|diag-(error|suppress|warn)"
    r"|brief-diagnostics|split-compile|Ofast-compile|frandom-seed)(=[\w+,.=-]+)?"
)
_WITHOUT_EFFECT = ("--fdevice-syntax-only", "--no-cache", "--no-source-include", "--device-int128")
_NAME = "cuore_name_"
WRAPPER_FOLDER = "cuore-wrapper"
"""The `nvcc` in a folder of this name is `cuore nvcc`, and no compiler."""


def find() -> Path | None:
    """nvcc, from the toolkit that the environment names, the PATH, a wheel or the usual place."""
    return next(find_all(), None)


def find_all() -> Iterator[Path]:
    if host.HOST_CODE_PROBLEM:
        return iter(())
    homes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")]
    wheels = [folder for entry in sys.path for folder in Path(entry, "nvidia").glob("cu[0-9]*/bin")]
    folders = [
        *(f"{home}/bin" for home in homes if home),
        *(each for each in os.get_exec_path() if not each.endswith(WRAPPER_FOLDER)),
        *wheels,
        "/usr/local/cuda/bin",
    ]
    return (Path(found).absolute() for each in folders if (found := shutil.which("nvcc", path=str(each))))


def identify() -> list[object]:
    """For a cache key: which nvcc and host compiler would run, and their settings from the environment."""
    programs = (find(), shutil.which(os.environ.get("NVCC_CCBIN", "gcc")))
    settings = [os.environ.get(name) for name in _ENVIRONMENT.split()]
    files = re.findall(r"(?:-optf|--options-file)[= ]\s*(\S+)", " ".join(filter(None, settings)))
    return [*settings, *(Stamp.of(each or "") for each in (*programs, *files))]


class Compilation:
    """One run of nvcc, with the interface of NVRTC's. It is valid inside the `with` block of `run`."""

    def __init__(self, folder: Path, source: Source, flags: Sequence[str]) -> None:
        program = find()
        if program is None:
            raise NVRTCError(f"{source.name} needs nvcc, which was not found. {HOW_TO_GET}")
        self._folder, self._source = folder, source
        self._command = [str(program), *_lay_out(folder, source, flags)]
        self.log = ""
        self.status = self._run("--ptx", "main.cu", "-o", "main.ptx", "-MD", "-MF", "main.d")

    def check(self) -> None:
        if self.status:
            users = {self._source.name, *(name for name, _ in self._source.headers)}
            log = diagnostics.users_errors_first(self.log, users.__contains__)
            raise NVRTCError(
                f"Compiling {self._source.name} failed; it holds host code, so nvcc was used\n{log}",
                code=6,
                name="NVRTC_ERROR_COMPILATION",
            )

    def output(self, kind: str) -> bytes:
        """Return the "PTX", "CUBIN" or "LTOIR"."""
        name = f"main.{kind.lower()}"
        if kind != "PTX":
            steps = ("--cubin", "main.ptx") if kind == "CUBIN" else ("--ltoir", "-dlto", "main.cu")
            self.status = self._run(*steps, "-o", name)
            self.check()
        return (self._folder / name).read_bytes()

    def lowered_name(self, expression: str) -> str:
        variable = f"{_NAME}{self._source.name_expressions.index(expression)}"
        match = re.search(
            rf"\b{variable} = (?:generic\()?([\w$]+)", self.output("PTX").decode(errors="replace")
        )
        if match is None:
            raise NVRTCError(f"{expression} names neither a kernel nor a device variable")
        return match[1]

    def stamps(self) -> list[Stamp]:
        """Of the host's and the toolkit's headers that nvcc read."""
        words = re.findall(r"(?:\\ |\S)+", os.fsdecode((self._folder / "main.d").read_bytes()))
        paths = [(self._folder / word.replace("\\ ", " ")).resolve() for word in words[2:] if word != "\\"]
        outside = [path for path in paths if not path.is_relative_to(self._folder)]
        return [Stamp.of(path) for path in outside]

    def _run(self, *arguments: str) -> int:
        try:
            done = subprocess.run(
                [*self._command, *arguments],
                cwd=self._folder,
                env=os.environ | {"TMPDIR": "."},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise NVRTCError(f"{self._command[0]} does not run: {error}. {HOW_TO_GET}") from None
        self.log += (done.stdout + done.stderr).decode(errors="replace")
        return done.returncode


@contextmanager
def run(source: Source, flags: Sequence[str]) -> Iterator[Compilation]:
    """Compile `source` with NVRTC's `flags` in place of its own. The caller checks the result."""
    with tempfile.TemporaryDirectory(prefix="cuore-") as folder:
        yield Compilation(Path(folder).resolve(), source, flags)


def _lay_out(folder: Path, source: Source, flags: Sequence[str]) -> list[str]:
    """Write the files to compile, and return nvcc's options."""
    files = name_files(dict(source.headers))
    options, prelude, forced = ["--expt-relaxed-constexpr", "--extended-lambda"], [], []
    searched = [] if source.is_self_contained else [str(Path(source.name).absolute().parent)]
    for flag in flags:
        name, _, value = flag.partition("=")
        if name == "--define-macro":
            macro, equals, body = value.replace("\n", " ").partition("=")
            prelude.append(f"#define {macro} {body if equals else 1}\n")
        elif name == "--undefine-macro":
            prelude.append(f"#undef {value}\n")
        elif flag.startswith(PRE_INCLUDE):
            forced.append(f'#include "{value}"\n')
        elif flag.startswith(INCLUDE_PATH):
            searched.append(value)
        elif _SHARED_WITH_NVRTC.fullmatch(flag):
            options.append(flag)
        elif flag not in _WITHOUT_EFFECT:
            raise InvalidValueError(f"{source.name} holds host code and needs nvcc, which cannot take {flag}")
    for index, path in enumerate(searched):
        (folder / f"folder{index}").symlink_to(path)
        options.append(f"-Ifolder{index}")

    def write(file: str, name: str, text: str, before: str = "") -> None:
        quoted = re.sub(r'["\\]', r"\\\g<0>", name).replace("\n", " ")
        whole = rename_includes(f'{before}#line 1 "{quoted}"\n{text}\n', lambda each, _: files.get(each))
        (folder / file).write_bytes(encode(whole))

    for name, text in source.headers:
        write(files[name], name, text)
    # The initialiser of a device variable makes nvcc instantiate a template and spell its symbol.
    names = "".join(
        f"\n__device__ const void* {_NAME}{index} = (const void*)({' '.join(expression.split())});"
        for index, expression in enumerate(source.name_expressions)
    )
    write("main.cu", source.name, f"{source.text}\n{names}", before="".join(forced))
    # nvcc includes CUDA's headers before the source, and macros such as NDEBUG must come before those.
    (folder / "macros.h").write_bytes(encode("".join(prelude)))
    return [*options, "-Xcompiler=-imacros,macros.h"]
