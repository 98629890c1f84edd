"""Kernels with very many branches: their results, and the sizes that keep their compile time in step."""

import re

import numpy as np
import pytest

import cuore
from cuore.simt.llvm import jit


@pytest.fixture
def texts(cpu, monkeypatch):
    """The LLVM IR of what is compiled."""
    made, compile_ir = [], jit.compile_ir
    monkeypatch.setenv("CUORE_CACHE_MAX_MB", "0")
    monkeypatch.setattr(
        jit, "compile_ir", lambda text, *rest, **more: made.append(text) or compile_ir(text, *rest, **more)
    )
    return made


def run(body, values):
    x = np.array(values, "u4")
    source = f"__global__ void k(unsigned* x) {{ unsigned t = threadIdx.x, a = x[t]; {body} x[t] = a; }}"
    cuore.compile(source).k[1, len(x)](x)
    return x.tolist()


def test_a_large_switch_keeps_few_masks(texts):
    cases = "".join(
        f'case {i}: asm volatile("mad.lo.u32 %0, %0, {i}, %1;" : "+r"(a) : "r"(t)); break;'
        for i in range(150)
    )
    values = np.random.default_rng(0).integers(0, 160, 96).tolist()
    assert run(f"switch (a) {{ {cases} }}", values) == [
        a * a + t if a < 150 else a for t, a in enumerate(values)
    ]
    assert len(re.findall("alloca i32", texts[0])) < 40


@pytest.mark.parametrize("innermost", ["", "__syncwarp(__activemask());"], ids=["plain", "suspending"])
def test_values_and_masks_survive_deep_nesting_in_memory(texts, innermost):
    levels = range(70)
    step = 'asm volatile("mad.lo.u32 %0, %1, 3, {0};" : "=r"(v{0}) : "r"(a));'
    opened = "".join(f"if (n > {i}) {{ unsigned v{i}; {step.format(i)} a = v{i};" for i in levels)
    closed = "".join(
        f'asm volatile("xor.b32 %0, %0, %1;" : "+r"(a) : "r"(v{i} >> 3)); }}' for i in levels[::-1]
    )

    def expected(a):
        kept = [a := (a * 3 + i) % 2**32 for i in range(min(a, len(levels)))]
        for value in kept:
            a ^= value >> 3
        return a

    values = np.random.default_rng(1).integers(0, 90, 64).tolist()
    assert run(f"unsigned n = a; {opened} {innermost} {closed}", values) == list(map(expected, values))
    assert re.search(r"store volatile i32 \S+, ptr %c", texts[0])
