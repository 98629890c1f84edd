"""Conformance cases as nvcc compiles them, with its debug information and for other architectures."""

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

_CASES = Path(__file__).parents[1] / "conformance" / "cases"
_BUILDS = [
    ("t1_divergent_nested_loops", "compute_75", "-G"),
    ("t1_tiled_matmul", "compute_75", "-lineinfo"),
    ("t1_shared_constant_device_data", "compute_80", "-G"),
    ("t2_virtual_calls", "compute_86", "-G"),
    ("t2_recursion", "compute_89", "-lineinfo"),
    ("t2_half_half2", "compute_75", "-O3"),
    ("t1_libm_float", "compute_100", "-O3"),
    ("t2_dp4a_prmt_simd", "compute_120", "-lineinfo"),
]


def compiled():
    def nvcc(*arguments):
        return subprocess.run(
            ["nvcc", *arguments], cwd=_CASES, capture_output=True, text=True, check=True
        ).stdout

    made_by = "nvcc " + re.search(r"V([\d.]+)", nvcc("--version"))[1]
    for case, arch, flag in _BUILDS:
        with TemporaryDirectory() as folder:
            nvcc("-ptx", f"-arch={arch}", flag, "-std=c++17", f"{case}.cu", "-odir", folder)
            ptx = Path(folder, f"{case}.ptx").read_text()
        yield f"nvcc_{case}_{arch}{flag}", {"ptx": ptx, "entry": "k", "made_by": made_by, "case": case}
