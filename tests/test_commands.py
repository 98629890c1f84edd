"""`cuore run`, `cuore info`, `cuore cache` and the pytest plugin, each in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

KERNEL_TESTS = """
import numpy as np, pytest, cuore

module = cuore.compile("__global__ void set(int* p) { *p = 1; }  __global__ void fail() { __trap(); }")

@pytest.mark.cuore_backend("cpu")
def test_leaves_a_fault(cuore_device):
    module.fail[1, 1]()

def test_runs(cuore_device):
    assert cuore.Device() is cuore_device
    out = np.zeros(1, np.int32)
    module.set[1, 1](out)
    assert out[0] == 1

@pytest.mark.parametrize("cuore_device", ["cpu:0"], indirect=True)
def test_chooses(cuore_device):
    assert cuore_device.backend == "cpu"

@pytest.mark.cuore_backend("gpu")
def test_needs_a_gpu(cuore_device):
    assert cuore_device.backend == "gpu"
"""


@pytest.fixture
def command(tmp_path):
    """Run `cuore` in a temporary folder that holds `files`."""

    def run(*words, files=None, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        return subprocess.run(
            [sys.executable, "-m", "cuore", *words],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def test_run_gives_a_script_what_python_would(command):
    script = """
        import sys, sibling
        print(__name__, sys.argv, "cuore.runtime" in sys.modules)
        from cuda.bindings import nvrtc
        import cuda.core, cuda.pathfinder, cuore
        from cuda.core import *
        print(Device is cuore.Device, compile.__module__, cuda.core.__version__, int(nvrtc.nvrtcVersion()[0]))
        sys.exit(7)
    """
    done = command(
        "run", "app/main.py", "--help", "--", "-m", files={"app/main.py": script, "app/sibling.py": ""}
    )
    assert (done.returncode, done.stderr) == (7, "")
    assert done.stdout == "__main__ ['app/main.py', '--help', '--', '-m'] False\nTrue builtins 1.3.1 0\n"


def test_run_reaches_child_processes(command):
    script = """
        import multiprocessing, subprocess, sys
        from cuda.core.experimental import Device

        def backend(device):
            return type(device) is Device and device.backend

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(backend, [Device()]), flush=True)
            subprocess.run([sys.executable, "-c", "from cuda.core import Device; print(Device().backend)"])
    """
    done = command("run", "main.py", files={"main.py": script}, CUORE_BACKEND="cpu")
    assert (done.stdout, done.stderr) == ("cpu\ncpu\n", "")


def test_run_takes_a_module(command):
    files = {"test_it.py": "from cuda.core import Device\ndef test_it(): assert Device().backend"}
    assert "1 passed" in command("run", "-m", "pytest", "-q", files=files).stdout


def test_run_keeps_the_users_path_and_sitecustomize(command, tmp_path):
    files = {"site/sitecustomize.py": "MARK = 'mine'"}
    code = "import sitecustomize, cuda.core; print(sitecustomize.MARK, cuda.core.__spec__.origin)"
    assert command("run", "-c", code, files=files, PYTHONPATH=str(tmp_path / "site")).stdout == "mine cuore\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "name a script"),
        (("absent.py",), "absent.py"),
        (("-uI", "-c", "pass"), "-I would skip"),
        (("-c", "from cuda.core import TensorMapDescriptor"), "cannot import name 'TensorMapDescriptor'"),
        (("-c", "import cuda.core.texture"), "No module named 'cuda.core.texture'"),
    ],
)
def test_run_fails_clearly(command, words, message):
    done = command("run", *words)
    assert done.returncode != 0
    assert message in done.stderr


def test_info_reports_a_working_setup(command, backend):
    done = command("info", "--json", CUORE_BACKEND=backend)
    report = json.loads(done.stdout)
    assert (done.returncode, report["problems"]) == (0, [])
    assert (report["backend"], report["reason"]) == (backend, "CUORE_BACKEND chose it")
    assert report["devices"][f"{backend}:0"].endswith("ran a trial kernel")
    assert "libnvrtc" in report["libraries"]["NVRTC"]


def test_info_reports_every_problem_with_its_fix(command, tmp_path):
    done = command("info", files={"file": ""}, CUORE_BACKEND="tpu", CUORE_CACHE_DIR=str(tmp_path / "file"))
    assert (done.returncode, done.stderr) == (1, "")
    assert "CUORE_BACKEND must be 'auto', 'gpu' or 'cpu'" in done.stdout
    assert "set CUORE_CACHE_DIR" in done.stdout
    assert "NVRTC" in done.stdout


def test_the_cache_is_shown_and_cleared(command, run_python, tmp_path):
    folder = {"CUORE_CACHE_DIR": str(tmp_path / "cache")}
    assert "\n0 entries" in command("cache", "info", **folder).stdout
    run_python("import cuore; cuore.compile('__global__ void k() {}').k[1, 1]()", **folder)
    shown = command("cache", files={"cache/notes.txt": "mine"}, **folder).stdout
    assert shown.startswith(str(tmp_path / "cache"))
    assert "\n0 entries" not in shown
    assert command("cache", "clear", **folder).stdout.startswith("Removed")
    assert "\n0 entries" in command("cache", "info", **folder).stdout
    assert (tmp_path / "cache" / "notes.txt").read_text() == "mine"


def test_the_plugin_runs_each_backend_and_contains_faults(command, backend):
    done = command("run", "-m", "pytest", "-v", files={"test_it.py": KERNEL_TESTS}, CUORE_BACKEND=backend)
    assert "test_leaves_a_fault[cpu] ERROR" in done.stdout
    assert "test_runs[cpu] PASSED" in done.stdout
    assert "test_chooses[cpu:0] PASSED" in done.stdout
    assert ("test_runs[gpu] PASSED" in done.stdout) == (backend == "gpu")
    assert f"test_needs_a_gpu[gpu] {'PASSED' if backend == 'gpu' else 'SKIPPED'}" in done.stdout


def test_the_plugin_fails_when_a_demanded_backend_is_missing(command):
    words = "run", "-m", "pytest", "--cuore-backend=gpu", "-k", "runs"
    done = command(*words, files={"test_it.py": KERNEL_TESTS}, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "NoCudaDeviceError" in done.stdout
