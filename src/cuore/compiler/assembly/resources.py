"""The registers, stack and spills that NVIDIA's assembler gives a kernel. It needs no GPU."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from cuore import cache
from cuore.compiler import libraries, nvjitlink
from cuore.compiler.assembly import assembler, pruning
from cuore.compiler.text import encode

_REGISTERS = re.compile(r"\.reg\s+\.(?!pred)([^;]*);")
_PLAIN_RANGE = re.compile(r"[bfsu](16|32|64)\s+%\w+<(\d{1,9})>")


class Resources(NamedTuple):
    """For each thread, with the functions that the kernel calls. The stack includes the spills."""

    registers: int
    stack_bytes: int
    spill_bytes: int


def plainly_fits(ptx: str, kernel: str, registers: int) -> bool:
    """Whether a kernel is so small that the assembler need not be asked, where a thread may have 64 or more.

    A compiler gives each value a register of its own, and the assembler has far fewer of them alive at once.
    """
    text = pruning.text_of_kernel(ptx, kernel)
    if text is None or re.search(r"\bcall\b|\.local\b", text):
        return False
    ranges = [_PLAIN_RANGE.fullmatch(each) for each in _REGISTERS.findall(text)]
    declared = sum(int(each[2]) * (2 if each[1] == "64" else 1) if each else registers for each in ranges)
    return 2 * declared <= registers


def measure(ptx: str, kernel: str) -> Resources | None:
    """The result is cached. None without nvJitLink, or for PTX that it cannot link on its own."""
    if not nvjitlink.is_available():
        return None
    key = cache.make_key(
        "resources", encode(ptx), kernel, libraries.identify("nvJitLink"), packages=("compiler",)
    )
    if (stored := cache.read(key)) is None:
        # The other kernels are left out for speed, unless something refers to them.
        alone = pruning.with_one_kernel(ptx, kernel)
        found = next(filter(None, (_assemble(text, kernel) for text in dict.fromkeys([alone, ptx]))), None)
        cache.write(key, stored := json.dumps(found).encode())
    return Resources(*numbers) if (numbers := json.loads(stored)) else None


def _assemble(ptx: str, kernel: str) -> Resources | None:
    with suppress(nvjitlink.LinkError):
        flags = [f"-arch=sm_{assembler.arch_for(ptx)}", "-verbose"]
        _, log = nvjitlink.link([nvjitlink.Input("ptx", "PTX", encode(ptx))], flags, "cubin")
        name = re.escape(kernel)
        spills = re.search(rf"properties for {name}\n.*? (\d+) bytes spill stores", log)
        if used := re.search(rf"properties for '{name}':\n.*?used (\d+) registers.*? (\d+) stack", log):
            return Resources(int(used[1]), int(used[2]), int(spills[1]) if spills else 0)
    return None
