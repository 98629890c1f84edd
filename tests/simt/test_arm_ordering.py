"""Each memory order and scope, in Arm's machine code. An emulator on x86 would not show a missing fence.

Data is moved as bytes and flags as halfwords, which tells them from the executor's own words.
"""

import re

import pytest

from cuore.simt.target import Target

ARMV8_0, LSE, LSE2 = Target.arm(), Target.arm("lse"), Target.arm("lse", "lse2")
NARROW, WIDE = ("cta", "cluster"), ("gpu", "sys")
KERNEL = """
.version 8.6 .target sm_90 .address_size 64
.entry k(.param .u64 first, .param .u64 second, .param .u64 third) {{
    .shared .align 16 .b8 near[16];
    .reg .b64 before, flag, after, own, x, y; .reg .b32 t, w; .reg .b16 h, g; .reg .b128 q; .reg .f32 f;
    ld.param.u64 before, [first]; ld.param.u64 flag, [second]; ld.param.u64 after, [third];
    mov.u32 t, %tid.x; mad.wide.u32 own, t, 16, flag; mov.u32 w, %ctaid.x; cvt.u16.u32 h, w; not.b16 g, h;
    {body}
}}"""


def usual_path(lines):
    """Follows the kernel's body past each conditional branch, as those lead to slow paths."""
    at, seen = lines.index("k.cpu:"), {}
    while at not in seen and lines[at] != "ret":
        seen[at] = lines[at]
        at = lines.index(f"{lines[at][2:]}:") if lines[at].startswith("b .L") else at + 1
    return seen.values()


@pytest.fixture
def instructions(assembly_for):
    """Gives the starts of those instructions that match a pattern: all, or those along a `path`."""

    def matching(body, pattern, target=LSE, path=iter):
        lines = [
            " ".join(line.split()) for line in assembly_for(KERNEL.format(body=body), target).splitlines()
        ]
        return [match[0] for line in path(lines) if (match := re.match(rf"({pattern})\b", line))]

    return matching


def cases(form, scopes, wanted):
    return [(form.format(scope), wanted) for scope in scopes]


@pytest.mark.parametrize(
    ("access", "wanted"),
    [
        *cases("ld.relaxed.{}.global.u16 h, [flag]", NARROW + WIDE, "ldrh"),
        *cases("st.relaxed.{}.global.u16 [flag], g", NARROW + WIDE, "strh"),
        *cases("ld.acquire.{}.global.u16 h, [flag]", NARROW, "ldrh"),
        *cases("st.release.{}.global.u16 [flag], g", NARROW, "strh"),
        *cases("ld.acquire.{}.global.u16 h, [flag]", WIDE, "ldrh, dmb ishld"),
        *cases("st.release.{}.global.u16 [flag], g", WIDE, "dmb ish, strh"),
        ("ld.acquire.gpu.u16 h, [flag]", "ldrh, dmb ishld"),
        ("st.release.gpu.u16 [flag], g", "dmb ish, strh"),
        ("ld.acquire.gpu.shared.u16 h, [near]", "ldrh"),
        ("st.release.gpu.shared.u16 [near], g", "strh"),
        *cases(
            "ld.{}.u16 h, [flag]",
            ("volatile", "volatile.global", "global.cv", "global.cg"),
            "ldrh, dmb ishld",
        ),
        ("ld.volatile.shared.u16 h, [near]", "ldrh"),
        ("st.volatile.global.u16 [flag], g", "strh"),
        *cases("membar.{}", ("gl", "sys"), "dmb ish"),
        ("membar.cta", ""),
        *(
            case
            for order in ("sc", "acq_rel", "acquire", "release")
            for case in cases(f"fence.{order}.{{}}", WIDE, "dmb ish")
            + cases(f"fence.{order}.{{}}", NARROW, "")
        ),
    ],
)
def test_barriers_stand_between_a_flag_and_the_data_around_it(instructions, access, wanted):
    before, after = "st.global.u8 [before], h", "ld.global.s8 w, [after]; cvt.u32.u16 t, h"
    body = f"{before}; {access}; {after}; add.u32 w, w, t; st.global.u32 [before], w;"
    found = instructions(body, r"strb|ldrsb|ldrh|strh|dmb \w+", path=usual_path)
    assert found == ["strb", *filter(None, wanted.split(", ")), "ldrsb"]


@pytest.mark.parametrize("scope", NARROW + WIDE)
@pytest.mark.parametrize("order", ["relaxed", "acquire", "release", "acq_rel"])
def test_every_atomic_acquires_and_releases(instructions, order, scope):
    """The checker counts on this too: it sends a flag's clocks before the update, and receives them after."""
    body = f"atom.{order}.{scope}.global.add.u32 w, [own], t; st.global.u32 [after], w;"
    assert instructions(body, r"ldadd\w*|stadd\w*") == ["ldaddal"]


@pytest.mark.parametrize(
    ("atomic", "with_lse", "without"),
    [
        ("red.global.add.u32 [own], t", "ldaddal", "ldaxr stlxr"),
        ("atom.global.exch.b32 w, [own], t", "swpal", "ldaxr stlxr"),
        ("atom.global.max.u64 x, [own], own", "ldumaxal", "ldaxr stlxr"),
        ("atom.global.add.u32 w, [flag], t", "casal", "ldaxr stlxr"),
        ("atom.global.add.f32 f, [own], 0f3F800000", "casal", "ldaxr stlxr"),
        ("atom.global.cas.b16 h, [own], h, g", "casalh", "ldaxrh stlxrh"),
        ("mov.b128 q, {own, flag}; atom.global.exch.b128 q, [own], q", "caspal", "ldaxp stlxp"),
    ],
)
def test_each_kind_of_atomic_is_ordered_with_or_without_lse(instructions, atomic, with_lse, without):
    pattern = r"(?:ld|st)(?:add|umax|[al]?x[rp])\w*|swp\w*|cas\w*"
    assert set(instructions(f"{atomic};", pattern, LSE)) == {with_lse}
    assert set(instructions(f"{atomic};", pattern, ARMV8_0)) == set(without.split())


@pytest.mark.parametrize("address", ["flag", "own"])
@pytest.mark.parametrize("order", ["volatile", "relaxed.gpu"])
def test_a_pair_of_bytes_is_one_access(instructions, order, address):
    body = f"ld.{order}.global.v2.u8 {{h, g}}, [{address}]; st.{order}.global.v2.u8 [{address}], {{g, h}};"
    assert set(instructions(body, r"(?:ld|st)rh")) == {"ldrh", "strh"}


def test_the_flags_of_neighbouring_lanes_are_not_one_vector(instructions):
    body = (
        "mad.wide.u32 x, t, 2, flag; ld.relaxed.gpu.global.u16 h, [x]; st.relaxed.gpu.global.u16 [x+64], h;"
    )
    assert set(instructions(body, r"(?:ld|st)rh")) == {"ldrh", "strh"}


@pytest.mark.parametrize(
    ("access", "target", "wanted"),
    [
        ("ld.relaxed.gpu.global.b128 q, [flag]", ARMV8_0, {"ldxp", "stxp"}),
        ("ld.volatile.global.v2.u64 {x, y}, [own]", LSE, {"casp"}),
        ("st.relaxed.gpu.global.v2.u64 [flag], {before, after}", LSE, {"casp"}),
        ("st.global.cg.v4.u32 [own], {t, w, t, w}", ARMV8_0, {"ldxp", "stxp"}),
        ("ld.global.cg.v2.u64 {x, y}, [own]", ARMV8_0, set()),  # The memory may be read-only.
        ("ld.relaxed.gpu.global.b128 q, [flag]", LSE2, set()),
    ],
)
def test_sixteen_bytes_are_exclusive_unless_the_processor_moves_them_whole(
    instructions, access, target, wanted
):
    assert set(instructions(f"{access};", r"(?:ld|st)xp|casp", target)) == wanted


def test_sixteen_bytes_are_moved_whole_only_as_a_pair_of_integers(instructions):
    body = "ld.relaxed.gpu.global.v2.u64 {x, y}, [flag]; st.relaxed.gpu.global.v2.u64 [flag], {y, x};"
    assert instructions(body, r"(?:ldr|str) q\d+", LSE2, usual_path) == []
    assert instructions(body, r"stp(?= x\d+, x\d+, \[x)", LSE2, usual_path) == ["stp"]
