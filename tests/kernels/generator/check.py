"""Runs one seed's kernel on the current device and compares it with the oracle."""

import os
from unittest import mock

import numpy as np

import cuore
from generator.oracle import expected_output
from generator.render import as_cuda, as_ptx
from generator.writer import generate


def is_cuda(seed):
    """One seed in four goes through NVRTC. The rest are PTX, which keeps every oddity that was written."""
    return seed % 4 == 3


def tier_of(seed):
    """A switching kernel goes from quick code to its continuation in a loop, and then to optimised code."""
    return ("optimized", "quick", "optimized", "switching", "optimized")[seed % 5]


def source_of(seed):
    return (as_cuda if is_cuda(seed) else as_ptx)(generate(seed))


def mismatch(seed):
    """Says how the device's output differs from the oracle's, if it does."""
    program = generate(seed)
    expected = np.frombuffer(expected_output(program), "u4")  # first, as it asserts that the kernel is sound
    if is_cuda(seed):
        kernel = cuore.compile(as_cuda(program), disable_warnings=True).k
    else:
        kernel = cuore.ObjectCode.from_ptx(as_ptx(program).encode()).get_kernel("k")
    table, out = np.frombuffer(program.table, "i1").copy(), np.zeros(program.out_bytes, "i1")
    with mock.patch.dict(os.environ, CUORE_CPU_TIER=tier_of(seed)):
        kernel[program.grid, program.block](table, out, *map(np.uint32, program.scalars))
    (wrong,) = np.nonzero(out.view("u4") != expected)
    if not wrong.size:
        return None
    first = wrong[0]
    return (
        f"{wrong.size} words differ in {tier_of(seed)} code, with grid {program.grid} "
        f"and block {program.block}: {wrong[:8].tolist()}; "
        f"the first is {out.view('u4')[first]:#x}, not {expected[first]:#x}"
    )


def serve(device, connection):
    """Answers each seed that arrives with its problem, if any, and whether this process can take another."""
    cuore.Device(device).set_current()
    while True:
        try:
            connection.send((mismatch(connection.recv()), True))
        except EOFError:
            return
        except Exception as error:  # noqa: BLE001 (any failure is a finding, and may have poisoned the device)
            connection.send((f"{type(error).__name__}: {str(error)[:400]}", False))
            return
