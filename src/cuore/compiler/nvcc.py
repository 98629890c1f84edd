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

from cuore.compiler.includes import INCLUDE_PATH, PRE_INCLUDE, name_files, rename_includes
from cuore.compiler.libraries import Stamp
from cuore.compiler.source import Source
from cuore.compiler.text import encode
from cuore.errors import InvalidValueError, NVRTCError

HOW_TO_GET = (
    "Install nvcc, from the CUDA Toolkit or with `pip install nvidia-cuda-nvcc`, and a host compiler such as "
    "g++; or put the host code within `#ifndef __CUDACC_RTC__`."
)
_HOST_CODE = re.compile(r"host (function|variable)s? (is|are) not allowed|__host__ function is not allowed")
_HOST_SYNTAX = re.compile(r"<<<|\bint\s+main\s*\(")
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_SHARED_WITH_NVRTC = re.compile(
    r"--(gpu-architecture|relocatable-device-code|extensible-whole-program|device-debug|generate-line-info"
    r"|dopt|use_fast_math|extra-device-vectorization|ftz|prec-sqrt|prec-div|fmad|maxrregcount|std|restrict"
    r"|ptxas-options|disable-warnings|optimization-info|no-display-error-number|diag-(error|suppress|warn)"
    r"|brief-diagnostics|split-compile|Ofast-compile|frandom-seed)(=[\w+,.=-]+)?"
)
_WITHOUT_EFFECT = ("--fdevice-syntax-only", "--no-cache", "--no-source-include", "--device-int128")
_NAME = "cuore_name_"


def find() -> Path | None:
    """nvcc, from the toolkit that the environment names, the PATH, a wheel or the usual place."""
    homes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")]
    wheels = [folder for entry in sys.path for folder in Path(entry, "nvidia").glob("cu[0-9]*/bin")]
    folders = [
        *(f"{home}/bin" for home in homes if home),
        *os.get_exec_path(),
        *wheels,
        "/usr/local/cuda/bin",
    ]
    found = shutil.which("nvcc", path=os.pathsep.join(map(str, folders)))
    return Path(found).absolute() if found else None


def is_needed(source: Source, log: str) -> bool:
    """Whether NVRTC's complaints about `source` come of host code, or of the host's headers."""
    if missing := _MISSING_HEADER.search(log):
        return "." not in missing[1] or os.path.isfile(f"/usr/include/{missing[1]}")  # noqa: PTH113
    # A kernel whose first parameter has an unknown type is read as a host variable.
    is_misread = 'attribute "__global__" does not apply' in log
    return bool((_HOST_CODE.search(log) and not is_misread) or _HOST_SYNTAX.search(source.text))


class Compilation:
    """One run of nvcc, which answers as one of NVRTC does. It is valid inside the `with` block of `run`."""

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
            raise NVRTCError(
                f"Compiling {self._source.name} failed; it holds host code, so nvcc was used\n{self.log}",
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
        """Of nvcc, and of the host's and the toolkit's headers that it read."""
        words = re.findall(r"(?:\\ |\S)+", os.fsdecode((self._folder / "main.d").read_bytes()))
        paths = [(self._folder / word.replace("\\ ", " ")).resolve() for word in words[2:] if word != "\\"]
        outside = [path for path in paths if not path.is_relative_to(self._folder)]
        return [Stamp.of(path) for path in (self._command[0], *outside)]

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
    options, prelude, forced = ["--expt-relaxed-constexpr"], [], []
    searched = [] if source.is_sealed else [str(Path(source.name).absolute().parent)]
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
