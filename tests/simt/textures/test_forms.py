"""Forms of the instructions that the recording does not have."""

import numpy as np
import pytest

import cuore

from . import replay
from .kernel import ptx

RESULTS = "{%o0,%o1,%o2,%o3}"


def test_four_halves_and_the_residency_predicate(device):
    image, at = np.float32([1.5, -2, 0.1, 1000]).reshape(1, 1, 1, 4), np.zeros((1, 1), "u4")
    text = "{ .reg .f16 h<4>; tex.1d.v4.f16.f32 {h0,h1,h2,h3}|%p, [%t, {%r0}]; mov.b32 %o0, {h0,h1}; "
    text += "mov.b32 %o1, {h2,h3}; } selp.b32 %o2, 1, 0, %p"
    case = {"text": text, "kind": "array", "extent": (1, 0, 0), "flags": 0, "surface": False, "sampler": {}}
    words = replay.run(device, case | {"data": [0], "operands": 1}, [image, at])[0][0]
    assert words[:2].view("f2").tolist() == image.astype("f2").ravel().tolist()
    assert words[2] == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"tex.2d.v4.f32.f32 {RESULTS}, [old, {{%r0,%r1}}]", r"\.texref old"),
        (f"tex.2d.v4.f32.f32 {RESULTS}, [%t, {{%r0,%r1}}], %r2", "depth comparisons"),
        (f"tex.2dms.v4.f32.s32 {RESULTS}, [%t, {{%r0,%r1,%r2,%r2}}]", "2dms"),
    ],
)
def test_what_cuda_no_longer_makes_is_refused_by_name(cpu, text, words):
    source = ptx(text, 3).replace(".entry", ".global .texref old;\n.entry")
    with pytest.raises(cuore.UnsupportedError, match=words):
        cuore.ObjectCode.from_ptx(source.encode()).get_kernel("k")[1, 1](0, 0, 0, 0)
