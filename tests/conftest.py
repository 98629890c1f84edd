"""Fixtures that run a test on each backend present, and the choice of tests for a platform."""

import functools
import os
import platform
import re
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import pytest

import cuore

PLATFORMS = {
    "windows": sys.platform == "win32",
    "aarch64": platform.machine() == "aarch64",
    "qemu": os.environ.get("CUORE_TEST_EMULATOR") == "qemu",
    "wine": os.environ.get("CUORE_TEST_EMULATOR") == "wine",
}


def pytest_addoption(parser):
    parser.addoption("--sample", type=Path, help="run only the tests that this file in ports/ lists")


def pytest_configure(config):
    if hasattr(config, "workerinput") and os.environ.get("CUORE_TEST_EMULATOR") == "wine":
        os.environ.pop("PYTHONIOENCODING", None)  # See ports/windows.py.
    config.addinivalue_line("markers", f"skip_on(*platforms, reason): skips on any of {', '.join(PLATFORMS)}")


def pytest_collection_modifyitems(config, items):
    for item in items:
        for mark in item.iter_markers("skip_on"):
            skip = pytest.mark.skip(reason=mark.kwargs["reason"])
            if True in [PLATFORMS[name] for name in mark.args]:
                item.add_marker(skip)
    if sample := config.getoption("sample"):
        is_whole = config.args_source is not config.ArgsSource.ARGS
        chosen = sampled(read_sample(sample), [item.nodeid for item in items], is_whole)
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in chosen])
        items[:] = [item for item in items if item.nodeid in chosen]


def pytest_ignore_collect(collection_path, config):
    """Importing a file is slow under an emulator, so those that a sample does not mention are left unread."""
    if (sample := config.getoption("sample")) and collection_path.match("test_*.py"):
        name = collection_path.relative_to(config.rootpath).as_posix()
        if not any(every and begins(name, start.partition("::")[0]) for start, every in read_sample(sample)):
            return True
    return None


@functools.cache
def read_sample(path):
    """Each line is the start of some tests' ids, in which `*` stands for anything.

    `START every 8` takes about one test in eight, and `START never` none. The last line to match decides.
    """
    lines = [line.partition("#")[0].strip() for line in path.read_text(encoding="utf-8").splitlines()]
    rules = [re.fullmatch(r"(.+?)(?: +every (\d+)| +(never))?", line).groups() for line in lines if line]
    return [(start, 0 if never else int(every or 1)) for start, every, never in rules]


def begins(text, start):
    return re.match(".*".join(map(re.escape, start.split("*"))), text)


def sampled(rules, ids, is_whole):
    """A test is chosen by a hash of its id, so that adding one does not change the others."""
    rates = {}
    for start, every in rules:
        matched = [each for each in ids if begins(each, start)]
        if is_whole and every and not matched:
            raise pytest.UsageError(f"the sample lists {start}, which is no test")
        rates |= dict.fromkeys(matched, every)
    return {each for each, every in rates.items() if every and zlib.crc32(each.encode()) % every == 0}


@functools.cache
def backends():
    return ["gpu", "cpu"] if cuore.backend() == "gpu" else ["cpu"]


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """A temporary folder, which is the same in all the processes of this run."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _private_cache(shared_folder):
    """The suite neither reads nor fills the user's cache, and has each compiler pass's output verified."""
    with pytest.MonkeyPatch.context() as patch:
        kept = os.environ.get("CUORE_TEST_CACHE")
        patch.setenv("CUORE_CACHE_DIR", kept or str(shared_folder / "cache"))
        patch.setenv("CUORE_VERIFY", "1")
        yield


@pytest.fixture(autouse=True)
def _tier(request, monkeypatch):
    """Tests of generated code launch little, yet must see what a hot kernel runs."""
    folder = request.path.relative_to(Path(__file__).parent).parts[0]
    if folder in ("cpu", "kernels", "simt") and "CUORE_CPU_TIER" not in os.environ:
        monkeypatch.setenv("CUORE_CPU_TIER", "optimized")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", backends())


def stop_if_poisoned(gpu):
    """After a fault the driver refuses all work, so later tests in this process would fail for no reason."""
    try:
        gpu.default_stream.sync()
    except cuore.KernelFaultError as error:
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)  # This test is reported as a crash, and a new worker takes the rest.
        pytest.exit(f"{os.environ['PYTEST_CURRENT_TEST']} left a fault on the GPU: {error}", returncode=1)


def made_current(name):
    chosen = cuore.Device(name)
    chosen.set_current()
    yield chosen
    if chosen.backend == "cpu":
        cuore.Device(name).reset()
    else:
        stop_if_poisoned(chosen)
    cuore.Device(0).set_current()


@pytest.fixture
def device(backend):
    """The first device of each backend, made current."""
    yield from made_current(backend)


@pytest.fixture
def cpu():
    """The CPU device, made current. It is reset afterwards, so a test may fault it."""
    yield from made_current("cpu")


@pytest.fixture
def gpu():
    """The first GPU, made current."""
    if "gpu" not in backends():
        pytest.skip("needs a GPU")
    yield from made_current("gpu")


@pytest.fixture(params=["native", "avx2", "baseline"])
def isa(request, monkeypatch):
    """Limits the CPU device's code to each instruction set that this processor has."""
    from cuore.simt.llvm import jit

    monkeypatch.setenv("CUORE_CPU_ISA", request.param)
    try:
        jit.choose_target()
    except cuore.InvalidValueError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def plain_allocator():
    """For a test that measures or limits the process's memory."""
    if "san.so" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("a sanitizer takes memory of its own")


@pytest.fixture
def nvcc_path(monkeypatch):
    """For a test that runs nvcc, which crashes if it inherits a sanitizer's runtime."""
    from cuore.compiler import nvcc

    monkeypatch.delenv("LD_PRELOAD", raising=False)
    return nvcc.find() or pytest.skip("needs nvcc")


@pytest.fixture
def run_python():
    """Run a program in a new process, which must exit with status 0 and a silent stderr. Gives its output."""

    def run(program, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=int(os.environ.get("CUORE_TEST_TIMEOUT", "90")),
            check=False,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    return run
