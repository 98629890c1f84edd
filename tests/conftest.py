"""Fixtures that run a test on each backend present."""

import functools
import os
import subprocess
import sys
import textwrap

import pytest

import cuore


@functools.cache
def backends():
    return ["gpu", "cpu"] if cuore.backend() == "gpu" else ["cpu"]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """The suite neither reads nor fills the user's cache, and has each compiler pass's output verified."""
    with pytest.MonkeyPatch.context() as patch:
        kept = os.environ.get("CUORE_TEST_CACHE")
        patch.setenv("CUORE_CACHE_DIR", kept or str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CUORE_VERIFY", "1")
        yield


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
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
