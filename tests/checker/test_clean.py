"""Correct programs give no findings."""

import os
import subprocess
import sys
from pathlib import Path

import conformance
import numpy as np
import pytest

import cuore

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", conformance.CASES)
def test_a_conformance_case(cpu, name):
    with cuore.check(patience=60):
        conformance.check(cpu, name)


def test_cub_reads_the_slack_in_its_own_storage_and_discards_it(cpu):
    module = cuore.compile("""
    #include <cub/warp/warp_merge_sort.cuh>
    __global__ void sort(int* data) {
        __shared__ cub::WarpMergeSort<int, 1>::TempStorage storage;
        int key[1] = {data[threadIdx.x]};
        cub::WarpMergeSort<int, 1>(storage).Sort(key, [](int a, int b) { return a < b; });
        data[threadIdx.x] = key[0];
    }""")
    data = np.arange(32, 0, -1, dtype="i4")
    with cuore.check():
        module.sort[1, 32](data)
    assert data.tolist() == list(range(1, 33))


@pytest.mark.parametrize("name", ["cooperative_reduction", "graph", "stream_overlap"])
def test_an_example(name):
    done = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"],
        env=os.environ | {"CUORE_CHECK": "1", "CUORE_CPU_THREADS": "16"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
