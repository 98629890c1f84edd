"""numba-cuda itself, on the CPU device."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs numba-cuda")

PROGRAM = Path(__file__).with_name("numba_program.py")


@pytest.fixture
def run(tmp_path):
    def run(command, *parts):
        settings = {"CUORE_BACKEND": "cpu", "NUMBA_CACHE_DIR": str(tmp_path), "PYTHONWARNINGS": "ignore"}
        words = [sys.executable, "-m", "cuore", command, PROGRAM, *parts]
        return subprocess.run(words, env=os.environ | settings, capture_output=True, text=True, check=False)

    return run


def test_kernels_run_and_are_cached_apart_from_a_gpus(run, tmp_path):
    first = run("run", "check_arrays", "check_grid", "check_random", "check_opt_in", "check_handles")
    assert (first.returncode, first.stdout, first.stderr) == (0, "cache hits: 0\n", "")
    assert [".cuore-cpu." in each.name for each in tmp_path.rglob("*reverse*")] == [True, True]
    assert run("run", "check_arrays").stdout == "cache hits: 1\n"


def test_findings_name_python_lines_and_arguments(run):
    done = run("check", "commit_faults")
    assert done.returncode == 1
    assert "race in reverse: index" in done.stderr
    assert "of __shared__ tile (64 elements of 4 bytes)" in done.stderr
    assert "out-of-bounds in reverse: index 63 of argument data (63 elements of 4 bytes)" in done.stderr
    assert "numba_program.py:22  data[i] = tile[63 - i]" in done.stderr


def test_counters_name_python_lines(run):
    done = run("profile", "check_arrays")
    assert done.returncode == 0
    assert re.search(r"\n +4 +1 +32 +22     data\[i\] = tile\[63 - i\]\n", done.stderr), done.stderr


def test_an_unknown_version_is_refused(run_python):
    program = """
    import numba_cuda, cuore, cuore.compat
    numba_cuda.__version__ = "0.99.0"
    cuore.compat.install()
    try:
        from numba import cuda
    except cuore.UnsupportedError as error:
        print(error)
    """
    assert "this is 0.99.0" in run_python(program, CUORE_BACKEND="cpu")
