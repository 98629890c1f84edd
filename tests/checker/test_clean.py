"""Correct programs give no findings."""

import os
import subprocess
import sys
from pathlib import Path

import conformance
import pytest

import cuore

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", conformance.CASES)
def test_a_conformance_case(cpu, name):
    with cuore.check(patience=60):
        conformance.check(cpu, name)


@pytest.mark.parametrize("name", ["cooperative_reduction", "graph", "stream_overlap"])
def test_an_example(name):
    done = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"],
        env=os.environ | {"CUORE_CHECK": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
