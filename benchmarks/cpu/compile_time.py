"""Compile time on the CPU device: PTX to native code, its growth, and source to result after an edit.

Times are processor time, and each is the best of a few runs. Name parts to run only those: `tiers`,
`lengths`, `growth` or `edits`.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time

os.environ["CUORE_BACKEND"] = "cpu"

import numpy as np

import cuore
from cuore.simt import CompiledModule

STEPS = {
    "arithmetic": "v = v * (v + {k}.f) - w; w += v * {k}.5f;",
    "contiguous memory": "v += x[i + n * {k}]; y[i + n * {k}] = v;",
    "gathers": "j = index[j + {k}]; v += x[j];",
    "divergent branches": "if (v > {k}.f) {{ v = v * w - x[i + {k}]; y[i] = v; }} w += v;",
}
# Each has the code that opens and closes one step, and that around them all.
GROWING = {
    "branches": (STEPS["divergent branches"], "", "{}"),
    "cases": ("case {k}: y[i + {k}] = v * x[{k}] + {k}; break;", "", "switch ((int)v) {{ {} }}"),
    "nesting": ("if (v > x[i + {k}]) {{ y[i + {k}] = v *= w;", "w += y[{k}]; }}", "{}"),
}
# A kernel that uses each header, and sets `v`.
HEADERS = {
    "": "v += 1;",
    "limits": "v = fminf(v, std::numeric_limits<float>::max());",
    "type_traits": "v += std::is_same_v<decltype(v), float>;",
    "algorithm": "v = std::clamp(v, 0.f, 9.f);",
    "cooperative_groups.h": "v += cooperative_groups::this_thread_block().thread_rank();",
    "cub/block/block_reduce.cuh": "v = cub::BlockReduce<float, 256>().Sum(v);",
    "cub/cub.cuh": "v = cub::BlockReduce<float, 256>().Sum(v);",
}
# As the number of blocks in the first launch: a small one may start in quick code.
QUICK, OPTIMIZED = 1, 0
edit_numbers = itertools.count(os.getpid() * 100)


def ptx_of(repeats, opening, closing="", around="{}"):
    steps = range(1, repeats + 1)
    parts = [opening.format(k=k) for k in steps] + [closing.format(k=k) for k in reversed(steps)]
    source = f"""extern "C" __global__ void k(const float* x, float* y, const int* index, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x, j = i;
        float v = x[i], w = y[i];
        {around.format(" ".join(parts))}
        y[i] = v + w;
    }}"""
    return cuore.Program(source, "c++", {"disable_warnings": True}).compile("ptx").code.decode()


def length(ptx):
    return sum(line.endswith(";") and not line.lstrip().startswith(".") for line in ptx.splitlines())


def of_length(step, instructions):
    per_step = (length(ptx_of(40, step)) - length(ptx_of(20, step))) / 20
    return ptx_of(round((instructions - 20) / per_step), step)


def milliseconds(ptx, blocks):
    start = time.process_time()
    CompiledModule(ptx).specialize("k", (256, 1, 1), blocks=blocks)
    return (time.process_time() - start) * 1e3


def uncached(ptx, blocks, runs):
    return min(milliseconds(f"{ptx}// {next(edit_numbers)}\n", blocks) for _ in range(runs))


def tiers():
    print(f"{'ms for 150 instructions':28}{'first':>8}{'optimised':>11}{'ratio':>7}{'cached':>8}")
    for kind, step in STEPS.items():
        ptx = of_length(step, 150)
        quick, optimized = uncached(ptx, QUICK, 5), uncached(ptx, OPTIMIZED, 5)
        cached = min(milliseconds(ptx, OPTIMIZED) for _ in range(3))
        print(f"{kind:28}{quick:8.0f}{optimized:11.0f}{quick / optimized:7.2f}{cached:8.1f}", flush=True)


def lengths():
    print(f"{'ms an instruction, of 5000':28}{'first':>8}{'optimised':>11}")
    for kind, step in STEPS.items():
        ptx = of_length(step, 5000)
        quick, optimized = (uncached(ptx, blocks, 1) / length(ptx) for blocks in (QUICK, OPTIMIZED))
        print(f"{kind:28}{quick:8.2f}{optimized:11.2f}", flush=True)


def growth():
    print(f"{'ms for 50 and for 500':28}{'first':>20}{'optimised':>22}")
    for kind, parts in GROWING.items():
        few, many, cells = ptx_of(50, *parts), ptx_of(500, *parts), ""
        for blocks in (QUICK, OPTIMIZED):
            short, long = uncached(few, blocks, 2), uncached(many, blocks, 1)
            cells += f"{short:8.0f}{long:7.0f}{long / short:5.1f}x "
        print(f"{kind:28}{cells}", flush=True)


def edited(header):
    """The milliseconds from a source that has never been compiled to its result."""
    source = f"""{f"#include <{header}>" if header else ""}
    __global__ void k(float* x, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        float v = i < n ? x[i] : 0;
        {HEADERS[header]}
        if (i < n) x[i] = v * {next(edit_numbers)}.f;
    }}"""
    x, start = np.ones(1000, "f4"), time.process_time()
    cuore.compile(source).k[4, 256](x, len(x))
    return (time.process_time() - start) * 1e3


def edits():
    """In a new process the time includes loading the compilers."""
    print(f"{'ms from source to result':28}{'same process':>15}{'new process':>16}")
    bare = None
    for header in HEADERS:
        command = [sys.executable, __file__, "--edit", header]
        same = min(edited(header) for _ in range(5))
        new = min(float(subprocess.check_output(command)) for _ in range(2))
        bare = bare or (same, new)
        cells = f"{same:8.0f}{same / bare[0]:6.1f}x{new:9.0f}{new / bare[1]:6.1f}x"
        print(f"{header or 'no header':28}{cells}", flush=True)


def main():
    parts = {part.__name__: part for part in (tiers, lengths, growth, edits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--edit", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.edit is not None:
        print(edited(options.edit))
        return
    with tempfile.TemporaryDirectory() as os.environ["CUORE_CACHE_DIR"]:
        for name in options.parts:
            parts[name]()
            print()


if __name__ == "__main__":
    main()
