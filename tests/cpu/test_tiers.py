"""Quick code, and how a hot kernel leaves it. The generator and the sweep check each tier's results too."""

import numpy as np
import pytest

import cuore
from cuore.errors import InvalidValueError
from cuore.simt import tiering
from cuore.simt.llvm import jit, tier_ir

SOURCE = """
__global__ void scale(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 1.0001f; }

// What is live at the inner loop's head lies in registers, masks, the frame, shared and local memory.
__global__ void churn(double* out, int rounds, int steps) {
    __shared__ float tile[48];
    unsigned t = threadIdx.x, state = t + blockIdx.x, history[5] = {};
    double sum = 0;
    for (int round = 0; round < rounds; ++round) {
        float x = t;
        if (t % 3) {
            for (int step = 0; step < steps + t; ++step) {
                state = state * 1664525u + 1013904223u;
                x = x * 0.5f + history[state % 5]++ % 7 + (state >> 9) * 1e-7f;
            }
        }
        tile[t] = x;
        __syncthreads();
        sum += tile[47 - t] + __shfl_xor_sync(__activemask(), x, 1);
        __syncthreads();
    }
    out[blockIdx.x * 48 + t] = sum + state;
}

__global__ void stray(int* out, int steps) {
    for (int step = 0; step <= steps; ++step) ((volatile int*)out)[step == steps ? 1 << 28 : 0] = step;
}"""


@pytest.fixture
def made(cpu, monkeypatch, tmp_path):
    """Lists the versions that LLVM makes, from an empty cache."""
    versions, compile_ir = [], jit.compile_ir

    def record(text, target, *, optimize=True):
        versions.append("quick" if not optimize else "continuation" if "%state" in text else "optimized")
        return compile_ir(text, target, optimize=optimize)

    monkeypatch.setenv("CUORE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("CUORE_CPU_TIER")
    monkeypatch.setattr(tiering, "_FEWEST_LINES", 0)
    monkeypatch.setattr(jit, "compile_ir", record)
    return versions


def churned(blocks, rounds, steps):
    out = np.zeros(blocks * 48)
    cuore.compile(SOURCE).churn[blocks, 48](out, rounds, steps)
    return out.tobytes()


def test_only_a_small_first_launch_starts_in_quick_code(made):
    x = np.ones(1 << 18, "f4")
    cuore.compile(SOURCE).scale[1, 32](x)
    assert made[0] == "quick"
    made.clear()
    cuore.compile(SOURCE).scale[1024, 256](x)
    assert made == ["optimized"]


@pytest.mark.parametrize(
    "change",
    [(tiering, "_FEWEST_LINES", 10**6), (tier_ir, "quick", lambda _: ("no IR", 8))],
    ids=["short", "refused"],
)
def test_a_kernel_that_gains_nothing_from_quick_code_starts_optimised(made, monkeypatch, change):
    monkeypatch.setattr(*change)
    x = np.ones(32, "f4")
    cuore.compile(SOURCE).scale[1, 32](x)
    assert (x == np.float32(1.0001)).all()
    assert made[-1] == "optimized"


def test_a_kernel_that_is_launched_often_is_optimised_once_and_for_all(made):
    kernel, x = cuore.compile(SOURCE).scale, np.ones(256, "f4")
    expected = x.copy()
    for _ in range(30):
        kernel[1, 256](x)
        expected *= np.float32(1.0001)
    assert (x == expected).all()
    cuore.compile(SOURCE).scale[1, 256](x)
    assert made == ["quick", "optimized"]


def test_one_long_block_leaves_quick_code_in_the_middle_of_its_loop(made):
    moved = churned(1, 3, 150_000)
    assert made == ["quick", "optimized", "continuation"]
    assert churned(1, 3, 150_000) == moved
    assert len(made) == 3


def test_every_tier_gives_the_same_bits(cpu, monkeypatch):
    results = set()
    for tier in ("optimized", "quick", "switching"):
        monkeypatch.setenv("CUORE_CPU_TIER", tier)
        results.add(churned(5, 4, 300))
    assert len(results) == 1


@pytest.mark.parametrize("tier", ["quick", "switching"])
def test_a_fault_names_its_kernel_in_any_tier(cpu, monkeypatch, tier):
    monkeypatch.setenv("CUORE_CPU_TIER", tier)
    with pytest.raises(cuore.KernelFaultError, match=r"kernel stray\(.*illegal address"):
        cuore.compile(SOURCE).stray[1, 1](np.zeros(1, "i4"), 1000)


def test_what_is_timed_is_optimised_first(made, cpu):
    kernel = cuore.compile(SOURCE).scale
    kernel[1, 32](np.ones(32, "f4"))
    cpu.default_stream.record(options={"timing_enabled": True}).sync()
    assert made[0] == "quick"
    made.clear()
    cuore.compile(SOURCE).scale[1024, 32](np.ones(1 << 15, "f4"))
    assert made == []


def test_an_unknown_tier_is_refused(cpu, monkeypatch):
    monkeypatch.setenv("CUORE_CPU_TIER", "fast")
    with pytest.raises(InvalidValueError, match="CUORE_CPU_TIER is 'fast'; use one of auto, optimized"):
        churned(1, 1, 1)
