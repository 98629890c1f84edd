from pathlib import Path

import pytest

import cuore


@pytest.fixture(scope="session")
def kernels():
    return cuore.compile(Path(__file__).with_name("kernels.cu"))


@pytest.fixture
def profile(cpu):
    """The report of one launch."""

    def run(launcher, *arguments):
        with cuore.profiler.counters() as report:
            launcher(*arguments)
        return report

    return run
