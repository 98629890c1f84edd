"""Random kernels against a scalar oracle. `python -m generator`, in tests/kernels, runs any other seeds."""

from dataclasses import replace

import numpy as np
import pytest

import cuore
from cuore.simt.llvm import jit
from generator.check import mismatch

# 484 transposes a value that is made from a uniform one. 21274 has what looks like an unrolled loop's
# remainder, but of a predicate.
SEEDS = [*range(48), 484, 21274]


@pytest.mark.parametrize("seed", SEEDS)
def test_kernel_agrees_with_the_oracle(device, seed):
    assert mismatch(seed) is None


@pytest.mark.parametrize(
    ("isa", "seeds"), [("avx2", range(48, 56)), ("baseline", range(56, 64))], indirect=["isa"]
)
def test_kernels_agree_with_fewer_instruction_sets(cpu, isa, seeds):
    assert {seed: problem for seed in seeds if (problem := mismatch(seed))} == {}


def test_kernels_agree_when_planned_for_mask_registers(cpu, monkeypatch):
    """LLVM makes AVX-512's plans of whatever instructions there are, so every processor can try them."""
    plans = {"vector_bits": 512, "vector_registers": 32, "mask_registers": True, "gathers": True}
    target = replace(jit.choose_target(), sign_masks=False, **plans)
    monkeypatch.setattr(jit, "choose_target", lambda: target)
    monkeypatch.setenv("CUORE_CACHE_MAX_MB", "0")
    assert {seed: problem for seed in (65, 67, 72, 74) if (problem := mismatch(seed))} == {}


def test_kernels_agree_without_the_optional_passes(cpu, monkeypatch):
    monkeypatch.setenv("CUORE_DISABLE_PASSES", "all")
    assert {seed: problem for seed in range(4) if (problem := mismatch(seed))} == {}


def test_lanes_at_one_instruction_meet_only_with_the_same_mask(device):
    """The upper lanes first vote among themselves, while the lower ones are at the full warp's vote."""
    kernel = cuore.compile("""
        __global__ void k(unsigned* out, unsigned upper) {
            unsigned lane = threadIdx.x, mask = upper >> lane & 1 ? upper : ~0u;
            #pragma unroll 1
            for (int turn = upper >> lane & 1; turn >= 0; --turn, mask = ~0u)
                out[turn * 32 + lane] = __ballot_sync(mask, (lane + turn) & 1);
        }""").k
    out = np.zeros((2, 32), "u4")
    kernel[1, 32](out, 0xFFFF0000)
    assert out.tolist() == [[0xAAAAAAAA] * 32, [0] * 16 + [0x55550000] * 16]


def test_the_transpose_of_a_uniform_value_varies(cpu):
    """Generated kernels avoid this, as ptxas 13.0 takes the result for uniform and drops the shuffle."""
    kernel = cuore.compile("""
        __global__ void k(unsigned* out, unsigned halves) {
            asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(halves));
            out[threadIdx.x] = __shfl_xor_sync(~0u, halves, 4);
        }""").k
    out = np.zeros(32, "u4")
    kernel[1, 32](out, 0x22221111)
    assert out.tolist() == ([0x22222222] * 4 + [0x11111111] * 4) * 4
