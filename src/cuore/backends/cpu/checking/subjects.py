"""The kernels under check: their code with line information, and what a report can say of their source."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cuore.compiler import nvrtc
from cuore.compiler.pipeline import compile_source
from cuore.compiler.signature import Parameter
from cuore.compiler.source import Source
from cuore.errors import CUDAError
from cuore.simt import CompiledModule
from cuore.simt.descriptions import ParameterInfo

_LINE_FLAGS = ("--generate-line-info", "--device-debug")
# Where NVIDIA's headers are when they are not those that cuore found, as in PTX made elsewhere.
_VENDOR_PATH = re.compile(r"__nv_nvrtc_builtin|/nvidia/|/cuda[^/]*/(.*/)?include/|/cccl/|^/usr/include/")
_PARAMETERS = r"\(((?:[^(){};]|\([^()]*\))*)\)"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def with_line_information(module: CompiledModule, ptx: str, source: Source | None) -> CompiledModule:
    """The same code, compiled again if that gives it lines and leaves its variables where they are."""
    target = re.search(r"^\s*\.target\s+(sm_\w+)", ptx, re.MULTILINE)
    if not source or not target or source.language != "c++" or set(source.flags) & set(_LINE_FLAGS):
        return module
    try:
        compiled = compile_source(replace(source, flags=(*source.flags, _LINE_FLAGS[0])), target[1], "ptx")
    except CUDAError:
        return module
    lined = CompiledModule(compiled.code.decode(errors="surrogateescape"))
    is_same = (lined.kernel_names, lined.variables) == (module.kernel_names, module.variables)
    return lined if is_same else module


@dataclass(frozen=True)
class Subject:
    name: str
    source: Source | None = None
    slots: Sequence[ParameterInfo] = ()
    signature: Sequence[Parameter] | None = None

    def is_users(self, file: str) -> bool:
        if self._own_name(file):
            return True
        folders = nvrtc.include_paths() if self.source else ()
        return not _VENDOR_PATH.search(file) and not any(file.startswith(os.fspath(each)) for each in folders)

    def display_name(self, file: str) -> str:
        """The compiler puts the working directory before the names of sources that it has in memory."""
        return self._own_name(file) or file

    def text_of(self, file: str, line: int) -> str:
        try:
            text = (
                self._texts[name]
                if (name := self._own_name(file))
                else Path(file).read_text(errors="replace")
            )
        except OSError:
            return ""
        return "".join(text.split("\n")[line - 1 : line]).strip()

    def parameter_at(self, offset: int) -> tuple[str, Parameter | None]:
        """The name of the parameter that holds a pointer at `offset`, and its type if it is that pointer."""
        index = max((index for index, slot in enumerate(self.slots) if slot.offset <= offset), default=0)
        name = self._parameter_names.get(index) or f"#{index + 1}"
        if self.slots and self.slots[index].size > 8:
            return f"{name}+{offset - self.slots[index].offset}", None
        return name, self.signature[index] if self.signature else None

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {self.source.name: self.source.text, **dict(self.source.headers)} if self.source else {}

    def _own_name(self, file: str) -> str | None:
        matches = (
            name for name in self._texts if file == name or file.endswith("/" + name.removeprefix("./"))
        )
        return max(matches, key=len, default=None)

    @cached_property
    def _parameter_names(self) -> dict[int, str]:
        """Read from the kernel's definition or the macro that makes it, unless several would fit."""
        plain = re.escape(self.name.partition("<")[0].rpartition("::")[2])
        text = _COMMENT.sub("", "\n".join(self._texts.values())).replace("\\\n", " ")
        lists = re.findall(rf"__global__[^;{{}}]*?\b{plain}\s*{_PARAMETERS}\s*\{{", text) or [
            parameters
            for macro, parameters in re.findall(rf"#define (\w+)\([^\n]*__global__[^\n(]*{_PARAMETERS}", text)
            if re.search(rf"\b{macro}\(\s*{plain}\b", text)
        ]
        candidates = set(map(_names_in, lists))
        fitting = [names for names in candidates if len(names) == len(self.slots)]
        return dict(enumerate(fitting[0])) if len(fitting) == 1 else {}


def _names_in(parameters: str) -> tuple[str, ...]:
    while (flat := re.sub(r"<[^<>]*>|\[[^\]]*\]", " ", parameters)) != parameters:
        parameters = flat
    words = (re.findall(r"\w+", each.partition("=")[0]) for each in parameters.split(","))
    return tuple(each[-1] if len(each) > 1 else "" for each in words)


SUBJECTS: dict[str, Subject] = {}
"""By the label that a kernel's findings bear."""
