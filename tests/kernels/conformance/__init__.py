"""Kernels whose outputs were recorded on an H200.

A case is NAME.cu, whose first line describes the launch in JSON, and NAME.npz, which holds each output as
"arg<position>". "rtol": 0 asks for the same bits, though any NaN matches any NaN. "grid" counts blocks.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import cuore

CASES = {path.stem: path for path in sorted((Path(__file__).parent / "cases").glob("*.cu"))}


def splitmix64(seed, count):
    """The generator that the recorded inputs came from; NumPy's own may change between versions."""
    state = (np.arange(count, dtype=np.uint64) + ((seed << 32) + 1)) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> shift)) * factor
    return state


def initial_contents(argument, position):
    if "out" in argument:
        return np.zeros(argument["n"], argument["out"])
    dtype = np.dtype(argument.get("in") or argument["inout"])
    bits = splitmix64(position + 1, argument["n"])
    if "lo" not in argument:
        return bits.astype(dtype)
    low, width = argument["lo"], argument["hi"] - argument["lo"]
    if dtype.kind == "f":
        return (low + (bits >> 11) / 2**53 * width).astype(dtype)
    return (bits % width + low % 2**64).astype(dtype)


def launch_config(case):
    cluster = case.get("cluster")
    return cuore.LaunchConfig(
        grid=tuple((np.array(case["grid"]) // (cluster or 1)).tolist()),
        cluster=tuple(cluster) if cluster else None,
        block=tuple(case["block"]),
        shmem_size=case["shmem"],
        is_cooperative=case.get("cooperative", False),
    )


def upload(device, stream, array):
    staging = cuore.LegacyPinnedMemoryResource().allocate(array.nbytes)
    np.from_dlpack(staging).view(array.dtype)[:] = array
    buffer = device.allocate(array.nbytes, stream=stream)
    buffer.copy_from(staging, stream=stream)
    stream.sync()
    return buffer


def download(stream, buffer, dtype):
    staging = buffer.copy_to(cuore.LegacyPinnedMemoryResource().allocate(buffer.size), stream=stream)
    stream.sync()
    return np.from_dlpack(staging).view(dtype).copy()


def as_bits(array):
    if array.dtype.kind != "f":
        return array
    return np.where(np.isnan(array), array.dtype.type("nan"), array).view(f"u{array.itemsize}")


def described(name):
    return json.loads(CASES[name].read_text().partition("\n")[0].partition("case:")[2])


def compiled(name, **options):
    case = described(name)
    options |= {
        "arch": case.get("arch", "sm_90"),
        "device_int128": "--device-int128" in case.get("options", ()),
    }
    options = cuore.ProgramOptions(name=f"{name}.cu", std="c++17", **options)
    return cuore.Program(CASES[name].read_text(), "c++", options).compile("cubin")


def check(device, name, code=None, **options):
    """Runs a case from `code`, or else compiled with `options`, and asserts that it gives the recording."""
    if device.arch != "90":
        pytest.skip("the outputs are those of compute capability 9.0")
    case, kernel = described(name), (code or compiled(name, **options)).get_kernel("k")
    stream = device.create_stream()
    arguments = [
        np.dtype(argument["scalar"]).type(argument["value"])
        if "scalar" in argument
        else upload(device, stream, initial_contents(argument, position))
        for position, argument in enumerate(case["args"])
    ]

    cuore.launch(stream, launch_config(case), kernel, *arguments)

    with np.load(CASES[name].with_suffix(".npz")) as recording:
        assert recording.files
        for output, expected in recording.items():
            actual = download(stream, arguments[int(output.removeprefix("arg"))], expected.dtype)
            if case["rtol"] and expected.dtype.kind == "f":
                np.testing.assert_allclose(
                    actual, expected, case["rtol"], case.get("atol", 0), err_msg=output
                )
            else:
                np.testing.assert_array_equal(as_bits(actual), as_bits(expected), err_msg=output)
