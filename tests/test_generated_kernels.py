"""Random kernels against a scalar oracle. `python -m generator`, in this folder, runs any other seeds."""

import pytest
from generator.check import mismatch

SEEDS = range(48)


@pytest.mark.parametrize("seed", SEEDS)
def test_kernel_agrees_with_the_oracle(device, seed):
    assert mismatch(seed) is None


@pytest.mark.parametrize(("isa", "seeds"), [("avx2", range(48, 56)), ("baseline", range(56, 64))])
def test_kernels_agree_with_fewer_instruction_sets(cpu, monkeypatch, isa, seeds):
    monkeypatch.setenv("CUORE_CPU_ISA", isa)
    assert {seed: problem for seed in seeds if (problem := mismatch(seed))} == {}
