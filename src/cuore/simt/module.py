"""A PTX module as the CPU device sees it: its data, and its kernels, each compiled when first launched.

Every answer goes through the cache on disk, and the compiler is imported only for one that is not there.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import platform
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cuore import cache
from cuore.errors import InvalidValueError
from cuore.simt import object_file
from cuore.simt.abi import IMAGE_SYMBOL
from cuore.simt.descriptions import Dimensions, KernelInfo, ModuleInfo
from cuore.simt.object_file import NativeCode

if TYPE_CHECKING:
    from cuore.simt.translation import Translation

_Value = TypeVar("_Value")
# The lines of /proc/cpuinfo that tell what code a processor runs, on x86 and on Arm.
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")


class CompiledModule:
    """Raises `PTXError` for text that is not PTX. Safe to use from several threads."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._key = cache.make_key(text.encode(errors="backslashreplace"))
        self._lock = threading.RLock()
        self._parsed: Translation | None = None
        self._kernels: dict[str, KernelInfo] = {}
        self._native: dict[tuple[str, Dimensions, bool], NativeCode] = {}
        info = self._recall(
            ["module"], lambda: self._translation.describe_module().encode(), ModuleInfo.decode
        )
        self.kernel_names, self.data_bytes, self.variables = (
            info.kernel_names,
            info.data_bytes,
            info.variables,
        )
        self.initial_data = info.initial_data

    def kernel(self, name: str) -> KernelInfo:
        """Raises `UnsupportedError` if the kernel uses anything that the CPU device lacks."""
        with self._lock:
            if name not in self._kernels:
                self._require_kernel(name)
                self._kernels[name] = self._recall(
                    ["kernel", name],
                    lambda: self._translation.describe_kernel(name).encode(),
                    KernelInfo.decode,
                )
            return self._kernels[name]

    def specialize(self, name: str, block: Dimensions, *, checked: bool = False) -> NativeCode:
        """Native code for one block shape. Its `address` is that of a `KernelImage`."""
        with self._lock:
            if (name, block, checked) not in self._native:
                self._require_kernel(name)
                image = self._recall(
                    [
                        "code",
                        name,
                        block,
                        checked,
                        _code_generator(),
                        os.environ.get("CUORE_CPU_ISA") or "native",
                    ],
                    lambda: cache.pack(None, self._generate(name, block, checked)),
                    lambda _, content: content,
                )
                self._native[name, block, checked] = object_file.load(image, IMAGE_SYMBOL) or _load_with_llvm(
                    image
                )
            return self._native[name, block, checked]

    def label(self, name: str) -> str:
        """How the checker's findings name one of this module's kernels."""
        return f"{self._key.hex()[:16]}:{name}"

    def _generate(self, name: str, block: Dimensions, checked: bool) -> bytes:
        if checked:
            return self._translation.generate_checked(name, block, self.label(name))
        return self._translation.generate(name, block)

    @property
    def _translation(self) -> Translation:
        if self._parsed is None:
            from cuore.simt.translation import Translation

            self._parsed = Translation(self._text)
        return self._parsed

    def _recall(
        self, question: list[object], answer: Callable[[], bytes], decode: Callable[[Any, bytes], _Value]
    ) -> _Value:
        """`question` must hold all that the answer depends on, besides the text and cuore itself."""
        key = cache.make_key(self._key, question)
        value = None if os.environ.get("CUORE_DUMP") else cache.unpack(cache.read(key), decode)
        if value is None:
            packed = answer()
            cache.write(key, packed)
            value = cache.unpack(packed, decode)
            assert value is not None
        return value

    def _require_kernel(self, name: str) -> None:
        if name not in self.kernel_names:
            raise InvalidValueError(f"there is no kernel {name!r}; the module has {list(self.kernel_names)}")


def _load_with_llvm(image: bytes) -> NativeCode:
    from cuore.simt import jit

    return jit.load_object(image, IMAGE_SYMBOL)


@functools.cache
def _code_generator() -> tuple[object, ...]:
    """Tells one LLVM and processor from another, without loading LLVM."""
    spec = importlib.util.find_spec("llvmlite")
    version = Path(spec.origin).with_name("_version.py") if spec and spec.origin else None
    return platform.machine(), _processor(), version.read_bytes() if version and version.exists() else None


def _processor() -> object:
    try:
        with Path("/proc/cpuinfo").open() as lines:
            first = [line.partition(":") for line in iter(lambda: lines.readline().strip(), "")]
    except OSError:
        first = []
    if fields := [value for name, _, value in first if name.strip() in _PROCESSOR_FIELDS]:
        return fields
    from cuore.simt import jit

    return jit.choose_target()
