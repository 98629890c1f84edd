"""The registers, stack and spills that NVIDIA's assembler gives a kernel. It needs no GPU."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from cuore import cache
from cuore.compiler import libraries, nvjitlink
from cuore.compiler.assembly import assembler
from cuore.compiler.text import encode

_ENTRY = re.compile(r"^(?:\.visible |\.weak )?\.entry ([\w$]+)\([^;{]*\{.*?^\}$", re.MULTILINE | re.DOTALL)


class Resources(NamedTuple):
    """For each thread, with the functions that the kernel calls. The stack includes the spills."""

    registers: int
    stack_bytes: int
    spill_bytes: int


def measure(ptx: str, kernel: str) -> Resources | None:
    """The result is cached. None without nvJitLink, or for PTX that it cannot link on its own."""
    if not nvjitlink.is_available():
        return None
    key = cache.make_key(
        "resources", encode(ptx), kernel, libraries.identify("nvJitLink"), packages=("compiler",)
    )
    if (stored := cache.read(key)) is None:
        # The other kernels are left out for speed, unless something refers to them.
        alone = _ENTRY.sub(lambda entry: entry[0] if entry[1] == kernel else "", ptx)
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
