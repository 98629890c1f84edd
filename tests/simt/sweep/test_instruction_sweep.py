"""Replays the instruction sweep on the CPU. `CUORE_FULL_SWEEP=1` replaces each sample by every form."""

import os
from collections import defaultdict
from functools import cache

import numpy as np
import pytest

import cuore
from cuore.errors import InvalidValueError
from cuore.simt.llvm import jit
from sweep.forms import candidates, form_of, pick
from sweep.replay import replay
from sweep.verdict import REFUSED, digest, is_approximate, recorded

pytestmark = pytest.mark.timeout(1800)
PARTS = 8  # An emulator has time for one.


def target_for(isa, monkeypatch):
    monkeypatch.setenv("CUORE_CPU_ISA", isa)
    try:
        return jit.choose_target()
    except InvalidValueError as error:
        pytest.skip(str(error))


@cache
def sample(each):
    """Up to `each` forms of every declaration."""
    if os.environ.get("CUORE_FULL_SWEEP"):
        return candidates()
    groups = defaultdict(list)
    for text in candidates():
        groups[form_of(text).declaration].append(text)
    return [
        text
        for group in groups.values()
        for text in sorted(group, key=lambda text: pick(text, range(1 << 20)))[:each]
    ]


def digests(texts, target, lanes, **options):
    return {text: digest(form_of(text), rows) for text, rows in replay(texts, target, lanes, **options)}


def test_the_recording_covers_the_table():
    assert set(candidates()) == set(recorded())


@pytest.mark.parametrize("part", range(PARTS))
def test_results_are_a_gpus(part, monkeypatch):
    texts = [text for text in sample(200) if recorded()[text] != REFUSED][part::PARTS]
    found = digests(texts, target_for("native", monkeypatch), 32)
    assert [text for text in texts if found[text] != recorded()[text]] == []


def test_bit_fields_whose_bounds_vary_by_lane_follow_the_manual(device):
    """The CPU knows each lane's bounds when it compiles. To ptxas they are not constants."""
    kernel = cuore.compile("""
        __global__ void k(int* out, int word) {
            unsigned lane = threadIdx.x, upper = lane / 16;
            int taken, put;
            asm("bfe.s32 %0, %1, %2, 4;" : "=r"(taken) : "r"(word), "r"(32 * upper));
            asm("bfi.b32 %0, %1, %1, %2, 32;" : "=r"(put) : "r"(word), "r"(4 * upper));
            out[lane] = taken, out[32 + lane] = put;
        }""").k
    out = np.zeros((4, 16), "i4")
    kernel[1, 32](out, 0x123)
    assert out.tolist() == [[value] * 16 for value in (3, 0, 0x123, 0x1233)]


@pytest.mark.parametrize(
    ("shift", "by_three", "by_all"),
    [("shl.b16", 0x800, 0), ("shr.u16", 0x1020, 0), ("shr.s16", 0xF020, 0xFFFF)],
)
def test_a_short_shifts_count_is_cut_to_16_bits_only_if_it_is_a_literal(device, shift, by_three, by_all):
    kernel = cuore.compile(f"""
        __global__ void k(unsigned short* out, unsigned short half, unsigned count) {{
            asm("{shift} %0, %1, 65539;" : "=h"(out[0]) : "h"(half));
            asm("{shift} %0, %1, %2;" : "=h"(out[1]) : "h"(half), "r"(count));
        }}""").k
    out = np.ones(2, "u2")
    kernel[1, 1](out, 0x8100, 65539)
    assert out.tolist() == [by_three, by_all]


@pytest.mark.parametrize(
    ("isa", "lanes", "each"),
    [("native", 1, 8), ("avx2", 32, 6), ("avx2", 1, 4), ("baseline", 32, 1), ("baseline", 1, 4)],
)
def test_results_do_not_depend_on_the_processor_or_on_uniformity(isa, lanes, each, monkeypatch):
    texts = sample(each)
    found = digests(texts, target_for(isa, monkeypatch), lanes)
    wanted = digests(texts, target_for("native", monkeypatch), 32)
    assert [text for text in texts if found[text] != wanted[text]] == []


@pytest.mark.parametrize(("isa", "lanes", "each"), [("native", 32, 4), ("native", 1, 2), ("avx2", 32, 1)])
def test_quick_code_gives_a_gpus_results_too(isa, lanes, each, monkeypatch):
    texts = [text for text in sample(each) if recorded()[text] != REFUSED]
    found = digests(texts, target_for(isa, monkeypatch), lanes, optimize=False)
    assert [text for text in texts if found[text] != recorded()[text]] == []


@pytest.mark.parametrize("isa", ["native", "avx2", "baseline"])
def test_approximations_stay_within_the_manuals_bounds(isa, monkeypatch):
    texts = [text for text in candidates() if is_approximate(form_of(text))]
    assert digests(texts, target_for(isa, monkeypatch), 32) == dict.fromkeys(texts, "within bounds")
