"""A tool that only observes, built on the protocol that the checker uses."""

from collections import Counter

import numpy as np
import pytest

import cuore
from cuore.simt import CompiledModule, abi, translation
from cuore.simt.codegen.instrumentation import Instrumentation

KERNEL = """.version 8.0 .target sm_90 .address_size 64
.entry k(.param .u64 p) {
    .reg .b64 a; .reg .b32 t, s, v; .reg .pred odd; .shared .align 16 .b32 tile[256];
    ld.param.u64 a, [p]; mov.u32 t, %tid.x; mad.wide.u32 a, t, 16, a; mov.u32 s, tile; mad.lo.u32 s, t, 16, s;
    cp.async.ca.shared.global [s], [a], 16; cp.async.wait_all;
    and.b32 v, t, 1; setp.ne.u32 odd, v, 0; @!odd bra DONE;
    ld.shared.u32 v, [s+4]; add.u32 v, v, 1;
    st.global.u32 [a], v;
    red.global.add.u32 [a+8], 7;
DONE:
    ret;
}"""


class LaneCounter(Instrumentation):
    """Counts the lanes that make each access and enter each block, in an array of the test's."""

    name = "counter"

    def __init__(self):
        self.places, self.counts = [], np.zeros(64, "u4")

    def site(self, access, operand):
        return [self._place((access.instruction.line, access.kind.name, access.space.name))]

    def begin(self, warp, variables):
        self.builder = warp.builder

    def enter_block(self, block, mask):
        self._add(
            self._place(("block", *{op.instruction.line for op in block.ops if op.opcode == "st"})), mask
        )

    def observe(self, probe, pointers, mask):
        self._add(probe.site[0], mask)

    def _place(self, what):
        self.places.append(what)
        return self.builder.constant("i64", self.counts.ctypes.data + 4 * (len(self.places) - 1))

    def _add(self, place, mask):
        pointer = place.convert("inttoptr", "ptr")
        pointer.store(pointer.load("i32") + mask.intrinsic("ctpop"))


@pytest.fixture
def counter(monkeypatch):
    """Runs every kernel with a `LaneCounter`, whose code needs no observer in the executor."""
    tool, specialize = LaneCounter(), CompiledModule.specialize
    monkeypatch.setenv("CUORE_CACHE_MAX_MB", "0")
    image = abi.KERNEL_IMAGE.constant
    monkeypatch.setattr(abi.KERNEL_IMAGE, "constant", lambda fields: image(fields | {"tool": "null"}))
    monkeypatch.setitem(translation.TOOLS, tool.name, lambda _: tool)
    monkeypatch.setattr(
        CompiledModule,
        "specialize",
        lambda self, name, block, *_, **__: specialize(self, name, block, tool.name),
    )
    return tool


def test_a_tool_sees_each_access_and_block_with_its_lanes(cpu, counter):
    data = np.arange(160, dtype="u4").reshape(40, 4)
    expected = data.copy()
    expected[1::2, 0], expected[1::2, 2] = expected[1::2, 1] + 1, expected[1::2, 2] + 7
    cuore.compile(KERNEL).k[1, 40](data)
    assert (data == expected).all()
    seen = Counter()
    for place, count in zip(counter.places, counter.counts.tolist(), strict=False):
        seen[place] += count
    assert {place: count for place, count in seen.items() if place != ("block",)} == {
        (4, "LOAD", "PARAM"): 40,
        (5, "STORE", "SHARED"): 40,
        (5, "LOAD", "GLOBAL"): 40,
        (7, "LOAD", "SHARED"): 20,
        (8, "STORE", "GLOBAL"): 20,
        (9, "ATOMIC", "GLOBAL"): 20,
        ("block", 8): 20,
    }
