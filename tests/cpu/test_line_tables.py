"""gdb and perf name a kernel's source lines."""

import os
import shutil
import subprocess
import sys

import pytest

SOURCE = """\
// A helper keeps its own line.
__device__ int twice(int x) {
    return __brev(x) * 2;
}
__global__ void fill(int* out) {
    int value = twice(threadIdx.x);
    __syncthreads();
    out[threadIdx.x] = value;
}
"""
SCRIPT = """
import sys, numpy as np, cuore
out = np.zeros(64, "i4")
cuore.compile(sys.argv[1]).fill[1, 64](out)
print("result", out[4])
"""


def run(folder, *prefix, **environment):
    source = folder / "my é.cu"
    source.write_text(SOURCE)
    settings = os.environ | {"CUORE_BACKEND": "cpu", "TMPDIR": str(folder)} | environment
    command = [*prefix, sys.executable, "-c", SCRIPT, source]
    return subprocess.run(command, env=settings, capture_output=True, text=True, check=False)


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_at_a_line_of_the_kernel(tmp_path):
    steps = ["set breakpoint pending on", "break 'my é.cu':8", "run", "backtrace 1", "delete", "continue"]
    shown = run(tmp_path, "gdb", "-batch", "-nx", *(f"-ex={each}" for each in steps), "--args").stdout
    frame = next(line for line in shown.splitlines() if line.startswith("#0"))
    assert "fill" in frame
    assert frame.endswith("my é.cu:8")
    assert "out[threadIdx.x] = value;" in shown
    assert f"result {1 << 30}" in shown


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs binutils")
def test_the_library_that_perf_reads_outlasts_the_process(tmp_path):
    assert run(tmp_path, CUORE_LINE_TABLES="1").stdout == f"result {1 << 30}\n"
    [library] = tmp_path.glob("cuore-lines-*/kernel.so")
    table = subprocess.check_output(["readelf", "--wide", "--debug-dump=decodedline", library], text=True)
    rows = (line.partition(".cu ")[2].split() for line in table.splitlines())
    assert {"3", "8"} <= {row[0] for row in rows if row}


def test_nothing_is_written_unless_asked(tmp_path):
    assert run(tmp_path).returncode == 0
    assert not list(tmp_path.glob("cuore-lines-*"))


def test_a_bad_setting_is_named(tmp_path):
    assert "CUORE_LINE_TABLES must be auto, 0 or 1" in run(tmp_path, CUORE_LINE_TABLES="yes").stderr
