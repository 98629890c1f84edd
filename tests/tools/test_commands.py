"""The `cuore` command and the pytest plugin."""

import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

from cuore.cli import main

KERNEL_TESTS = """
import numpy as np, pytest, unittest, cuore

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

def test_asks_late(request):
    assert request.getfixturevalue("cuore_device") is cuore.Device()

@pytest.mark.parametrize("cuore_device_count", [1])
def test_similar_name(cuore_device, cuore_device_count):
    assert cuore.Device() is cuore_device

@pytest.mark.parametrize(argnames="cuore_device", argvalues=["mine"])
def test_replaces(cuore_device):
    assert cuore_device == "mine"

@pytest.mark.cuore_backend("cpu")
@pytest.mark.usefixtures("cuore_device")
class TestUnittest(unittest.TestCase):
    def test_it(self):
        assert cuore.Device().backend == "cpu"

class TestExtends:
    @pytest.fixture
    def cuore_device(self, cuore_device):
        return cuore_device.backend

    def test_extended(self, cuore_device):
        assert cuore_device == cuore.Device().backend

class TestOverrides:
    @pytest.fixture(params=[7])
    def cuore_device(self, request):
        return request.param

    def test_own(self, cuore_device):
        assert cuore_device == 7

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
        (("-c", "from cuda.core import Absent"), "cannot import name 'Absent'"),
        (("-c", "import cuda.core.absent"), "No module named 'cuda.core.absent'"),
    ],
)
def test_run_fails_clearly(command, words, message):
    done = command("run", *words)
    assert done.returncode != 0
    assert message in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "--json train.py config.json",
        "--json train.py",
        "--json=train.py train.py",
        "--json config.json train.py",
        pytest.param("--json link.json train.py", marks=pytest.mark.skip_on("windows", reason="needs links")),
        "--json records.json train.py",
        "--json none.json train.py ./none.json",
        "--json none.json train.py --input=none.json",
        "--json new.json train.py new.json",
        "--json -m train",
        "--json absent/new.json train.py",
        "--json . train.py",
        "--json= train.py",
        "--json",
    ],
)
def test_check_refuses_a_report_that_would_cost_a_file(tmp_path, monkeypatch, capsys, words):
    files = {
        "train.py": "open('ran', 'w')",
        "config.json": '{"rate": 1}',
        "records.json": json.dumps([{"kind": "cat"}], indent=2),
        "none.json": "[]",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    if "link.json" in words:
        (tmp_path / "link.json").symlink_to("train.py")
    monkeypatch.chdir(tmp_path)
    assert main(["check", *words.split()]) == 1
    assert capsys.readouterr().err.startswith("cuore: ")
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if not path.is_symlink()} == files


def test_check_leaves_the_programs_words_and_files_to_it(command, tmp_path):
    earlier = json.dumps([{"kind": "race", "participants": [], "report": ""}], indent=2).replace("\n", "\r\n")
    files = {"train.py": "import sys; print(sys.argv[1:])", "config.json": "{}", "report.json": earlier}
    done = command("check", "--json", "report.json", "train.py", "--json", "config.json", files=files)
    assert (done.returncode, done.stdout) == (1, "['--json', 'config.json']\n")  # It launched no kernel.
    assert [(tmp_path / name).read_text() for name in ("config.json", "report.json")] == ["{}", "[]\n"]

    done = command("check", "--json", "out.json", "-c", "open('out.json', 'w').write('results')")
    assert (done.returncode, (tmp_path / "out.json").read_text()) == (1, "results")


def test_info_reports_a_working_setup(command, backend):
    done = command("info", "--json", CUORE_BACKEND=backend)
    report = json.loads(done.stdout)
    assert (done.returncode, report["problems"]) == (0, [])
    assert (report["backend"], report["reason"]) == (backend, "CUORE_BACKEND chose it")
    assert report["devices"][f"{backend}:0"].endswith("ran a trial kernel")
    assert re.search(r"libnvrtc\.so|nvrtc64_\w+\.dll", report["libraries"]["NVRTC"])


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
    assert shown.splitlines()[0].endswith(f"{tmp_path.name}{os.sep}cache")
    assert "\n0 entries" not in shown
    assert command("cache", "clear", **folder).stdout.startswith("Removed")
    assert "\n0 entries" in command("cache", "info", **folder).stdout
    assert (tmp_path / "cache" / "notes.txt").read_text() == "mine"


def test_the_plugin_runs_each_backend_and_contains_faults(command, backend):
    done = command("run", "-m", "pytest", "-v", files={"test_it.py": KERNEL_TESTS}, CUORE_BACKEND=backend)
    assert "test_leaves_a_fault[cpu] ERROR" in done.stdout
    assert "test_runs[cpu] PASSED" in done.stdout
    for name in (
        "chooses[cpu:0]",
        "asks_late",
        "similar_name[1-cpu]",
        "replaces[mine]",
        "it",
        "extended[cpu]",
        "own[7]",
    ):
        assert f"::test_{name} PASSED" in done.stdout
    assert ("test_runs[gpu] PASSED" in done.stdout) == (backend == "gpu")
    assert f"test_needs_a_gpu[gpu] {'PASSED' if backend == 'gpu' else 'SKIPPED'}" in done.stdout


def test_the_plugin_fails_when_a_demanded_backend_is_missing(command):
    words = "run", "-m", "pytest", "--cuore-backend=gpu", "-k", "runs"
    done = command(*words, files={"test_it.py": KERNEL_TESTS}, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "NoCudaDeviceError" in done.stdout


def test_a_broken_extension_fails_only_the_tests_that_use_it(command):
    files = {
        "breaker.py": "import sys; sys.modules['cuore._native'] = None",
        "test_it.py": "def test_plain(): pass\ndef test_kernel(cuore_device): pass",
    }
    done = command("run", "-m", "pytest", "-p", "breaker", "-v", files=files)
    assert "test_plain PASSED" in done.stdout
    assert "test_kernel ERROR" in done.stdout
