"""What cuore declares of the driver's ABI, against NVIDIA's own declarations."""

import re
import subprocess
from pathlib import Path

import pytest
from cuda.bindings import driver, runtime
from cuda.pathfinder import find_nvidia_header_directory

from cuore.status import Status

NATIVE = Path(__file__).parents[2] / "native"


@pytest.mark.skip_on("windows", reason="needs a C++ compiler")
def test_functions_and_structures_match_cuda_h():
    headers, source = find_nvidia_header_directory("cudart"), Path(__file__).with_name("driver_abi.cpp")
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{NATIVE}", f"-I{headers}", source]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_statuses_have_the_drivers_numbers():
    theirs = {each.name.removeprefix("CUDA_").removeprefix("ERROR_"): each.value for each in driver.CUresult}
    theirs["INSUFFICIENT_DRIVER"] = runtime.cudaError_t.cudaErrorInsufficientDriver.value
    assert {each.name: each.value for each in Status}.items() <= theirs.items()
    native = re.findall(r"\bk(\w+) = (\d+)", (NATIVE / "status.h").read_text())
    assert native
    for name, number in native:
        assert theirs[re.sub(r"(?<!^)(?=[A-Z])", "_", name).upper()] == int(number)
