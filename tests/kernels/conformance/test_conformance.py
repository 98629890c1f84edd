"""Every case on each backend, and a sample in other builds. `CUORE_FULL_SWEEP=1` makes that sample all."""

import os
from pathlib import Path

import pytest

from conformance import CASES, check


def sample(*names):
    return list(CASES) if os.environ.get("CUORE_FULL_SWEEP") else names


@pytest.mark.parametrize("name", CASES)
def test_output_matches_the_recording(device, name):
    check(device, name)


@pytest.mark.parametrize("name", sample("t1_goto_irreducible", "t2_virtual_calls", "t2_intra_warp_spin_lock"))
@pytest.mark.parametrize("option", ["debug", "lineinfo"])
def test_debug_information_changes_nothing(cpu, name, option):
    if (name, option) == ("t1_tiled_matmul", "debug"):
        pytest.skip("a debug build rounds products that the recorded one fused")
    check(cpu, name, **{option: True})


@pytest.mark.parametrize("name", sample("t1_shuffle_width", "t1_rounding_modes", "t2_half_half2"))
@pytest.mark.parametrize("isa", ["avx2", "baseline"], indirect=True)
def test_fewer_instruction_sets_change_nothing(cpu, name, isa):
    check(cpu, name)


def test_an_empty_limit_on_instruction_sets_is_none(cpu, monkeypatch):
    monkeypatch.setenv("CUORE_CPU_ISA", "")
    check(cpu, "t1_shuffle_width")


@pytest.mark.parametrize("threads", ["1", "7"])
def test_the_number_of_threads_changes_nothing(run_python, threads):
    names = sample("t2_cg_grid_sync", "t2_decoupled_lookback", "t3_cluster_dsmem_histogram")
    program = f"""
        import conformance, cuore
        cuore.Device().set_current()
        for name in {names}:
            conformance.check(cuore.Device(), name)
    """
    path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    run_python(program, CUORE_BACKEND="cpu", CUORE_CPU_THREADS=threads, PYTHONPATH=path)
