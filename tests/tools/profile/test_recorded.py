"""The counters are those that Nsight Compute recorded on a GPU of compute capability 9.0.

A kernel's first line describes its launch, as a conformance case's does, and its second has the recording.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from conformance import initial_contents

import cuore

KERNELS = sorted((Path(__file__).parent / "recorded").glob("*.cu"))
# Another release of the assembler may allocate registers and schedule branches differently.
TOLERANCES = {"registers_per_thread": 8, "active_threads_per_instruction": 0.1}


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.stem)
def test_a_kernel_has_the_recorded_counts(cpu, path):
    case, recorded = (json.loads(line.partition(":")[2]) for line in path.read_text().splitlines()[:2])
    arguments = [
        np.dtype(each["scalar"]).type(each["value"]) if "scalar" in each else initial_contents(each, position)
        for position, each in enumerate(case["args"])
    ]
    with cuore.profiler.counters() as report:
        cuore.compile(path).k[tuple(case["grid"]), tuple(case["block"])](*arguments)
    (launch,) = report.launches
    assert {name: launch.counters[name] for name in recorded} == {
        name: pytest.approx(count, abs=TOLERANCES.get(name, 0)) for name, count in recorded.items()
    }
    for name in recorded.keys() - TOLERANCES:
        assert sum(line.counters[name] for line in launch.lines) == recorded[name]
