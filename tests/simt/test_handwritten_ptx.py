"""Corners of PTX that compilers rarely visit. Each body has `t`, its lane, and leaves a result in `r`."""

import numpy as np
import pytest

import cuore

KERNEL = """
.version {version}
.target {target}
.address_size 64
{module}
.entry k(.param .u64 .ptr .global .align 4 out, .param .align 8 .b8 record[16]) {{
    .reg .b32 t, r, a, b, c; .reg .b64 d, e; .reg .pred p, q; .reg .b16 h, g; .reg .f32 f;
    mov.u32 t, %tid.x;
    mov.b32 r, 0;
    {body}
    ld.param.u64 d, [out];
    mad.wide.u32 d, t, 4, d;
    st.u32 [d], r;
}}
"""
RECORD = np.array((3, 5, 7, 11), "u4,u4,u4,u4")[()]


def case(name, body, expected, module="", version="6.0", target="sm_70"):
    text = KERNEL.format(body=body, module=module, version=version, target=target)
    return pytest.param(text, expected, id=name)


CASES = [
    case(
        "a register plus a constant, which wraps at the register's width",
        "cvt.u64.u32 e, t + -3; shr.u64 e, e, 1; cvt.u32.u64 a, e; add.u32 r, a + 1 << 2, %laneid + 2;",
        lambda t: (t - 3) % 2**32 // 2 + 4 + t + 2,
    ),
    case(
        "arrays indexed by a register",
        """.shared .u32 tile[33]; .local .u16 own[4]; and.b32 a, t, 3; cvt.u16.u32 h, t;
        st.shared.u32 tile[t + 1], t; st.local.u16 own[a], h; ld.const.u32 b, table[a];
        ld.u32 c, tile[t + 1]; ld.local.u16 g, own[a]; cvt.u32.u16 r, g; mad.lo.u32 r, b, c, r;""",
        lambda t: [2, 3, 5, 7][t % 4] * t + t,
        module=".const .u32 table[4] = {2, 3, 5, 7};",
    ),
    case(
        "a function's static variable points to another",
        ".global .u32 x = 9; .global .u64 y = generic(x); ld.global.u64 e, [y]; ld.u32 r, [e];",
        lambda _: 9,
    ),
    case(
        "variadic arguments in an array without a bound",
        """.param .align 4 .b8 more[8]; st.param.u32 [more], 5; st.param.u32 [more+4], t;
        call (a), pick, (1, more); call (b), pick, (0, more); call (c), pick, (2);
        mad.lo.u32 r, a, b, c;""",
        lambda t: 5 * t + 2,
        module=""".func (.param .u32 out) pick(.param .u32 index, .param .align 4 .b8 rest[]) {
            .reg .b64 at; .reg .u32 i; .reg .pred none; ld.param.u32 i, [index]; setp.eq.u32 none, i, 2;
            mov.u64 at, rest; mad.wide.u32 at, i, 4, at; @!none ld.local.u32 i, [at];
            st.param.u32 [out], i; ret; }""",
    ),
    case(
        "vector registers",
        """.reg .v4 .b32 v, w; .reg .v2 .b32 u;
        mov.v4.b32 v, {t, 1, 2, 3}; mov.v4.b32 w, v; add.u32 w.y, v.x, w.w; mov.v2.b32 u, {w.y, w.b};
        mad.lo.u32 r, u.x, u.y, w.r;""",
        lambda t: (t + 3) * 2 + t,
    ),
    case(
        "a swap in one move",
        "mov.b32 a, t; mov.b32 b, 9; mov.v2.b32 {a, b}, {b, a}; mad.lo.u32 r, a, 100, b;",
        lambda t: 900 + t,
    ),
    case(
        "inner scopes hide outer names",
        """mov.b32 a, 5;
        { .reg .b32 a; mov.b32 a, t; L: { .reg .b32 t; mov.b32 t, 2; add.u32 r, r, t; }
          sub.s32 a, a, 1; setp.gt.s32 p, a, 0; @p bra L; }
        { L: add.u32 r, r, a; setp.lt.u32 p, r, 20; @p bra L; }""",
        lambda t: next(r for r in range(2 * max(t, 1) + 5, 99, 5) if r >= 20),
    ),
    case(
        "a guard that is overwritten under itself",
        """setp.lt.u32 p, t, 16;
        @p add.u32 r, r, 1; @p setp.lt.u32 q|p, t, 8; @p add.u32 r, r, 10; @!p add.u32 r, r, 100;
        @p not.pred p, p; @p add.u32 r, r, 1000;""",
        lambda t: 101 if t < 8 else 11 if t < 16 else 100,
    ),
    case(
        "a guarded carry",
        """add.cc.u32 a, t, 0xfffffff0; and.b32 b, t, 1; setp.eq.u32 p, b, 1;
        @p add.cc.u32 a, t, 0xfffffffc; addc.u32 r, 40, 0; @!p addc.u32 r, r, r;""",
        lambda t: 40 + (t >= 4) if t & 1 else 80 + 3 * (t >= 16),
    ),
    case(
        "a guarded result that is narrower than its register",
        """mov.b32 r, 0x12345678; sub.s32 a, t, 9; setp.lt.u32 p, t, 20; @p cvt.s8.s32 r, a;""",
        lambda t: t - 9 if t < 20 else 0x12345678,
    ),
    case(
        "narrow loads extend to their registers",
        """and.b32 b, t, 3; mov.u64 d, data; cvt.u64.u32 e, b; add.u64 d, d, e;
        ld.const.s8 e, [d]; shr.u64 e, e, 40; cvt.u32.u64 r, e; ld.const.s8 h, [data+1]; cvt.u32.u16 a, h;
        add.u32 r, r, a;""",
        lambda t: 0xFFFFFF * (t & 1) + 0xFFFE,
        module=".const .s8 data[] = {1, -2, 3, -4};",
    ),
    case(
        "constant expressions",
        """add.s32 r, t, (1 << 4) + 010 + 0b11 + (5 > 3 ? -1 : 7) * ~0 + WARP_SZ / 8U;
        mov.f32 f, 0f3FC00000; mul.f32 f, f, 2.0e0; cvt.rzi.s32.f32 a, f; add.s32 r, r, a;""",
        lambda t: t + 35,
    ),
    case(
        "initialisers hold addresses",
        """and.b32 a, t, 1; mov.u64 d, pointers; mad.wide.u32 d, a, 8, d;
        ld.global.u64 d, [d]; ld.u32 r, [d]; ld.global.u32 a, [grid+12]; add.u32 r, r, a;""",
        lambda t: 24 if t & 1 else 11,
        module=""".global .u32 grid[2][2] = {{1, 20}, {3, 4}}; .const .u32 seven = 7;
        .global .u64 pointers[] = {generic(seven), generic(grid) + 4};""",
    ),
    case(
        "a kernel parameter is indexed",
        "mov.u64 d, record; and.b32 a, t, 3; mad.wide.u32 d, a, 4, d; ld.param.u32 r, [d];",
        lambda t: (3, 5, 7, 11)[t & 3],
    ),
    case(
        "registers as parameters",
        "call (a), twice, (t); call (r), twice, (a); call (a), twice, (21); add.u32 r, r, a;",
        lambda t: 4 * t + 42,
        module=".func (.reg .b32 y) twice(.reg .b32 x) { add.u32 y, x, x; }",
    ),
    case(
        "a struct is passed in other pieces than it is read in",
        """{ .param .align 8 .b8 s[16]; .param .align 8 .b8 o[8]; cvt.u16.u32 h, t;
        st.param.v2.b16 [s], {h, 1}; st.param.b8 [s+4], 200; st.param.b8 [s+5], h; st.param.b16 [s+6], 0;
        st.param.f64 [s+8], 0d4000000000000000;
        call (o), mix, (s); ld.param.s8 a, [o+4]; ld.param.b32 r, [o]; add.u32 r, r, a; }""",
        lambda t: t + 0x10000 + 0x40000000 - 56,
        module=""".func (.param .align 8 .b8 o[8]) mix(.param .align 8 .b8 s[16]) {
            .reg .b64 x, y; .reg .b32 z;
            ld.param.b64 x, [s]; ld.param.b32 z, [s+12]; cvt.u64.u32 y, z; add.u64 x, x, y;
            st.param.b64 [o], x;
        }""",
    ),
    case(
        "a parameter's address is taken",
        """{ .param .align 4 .b8 s[8]; .param .b32 i; .param .b32 o;
        st.param.b32 [s], 70; st.param.b32 [s+4], t; and.b32 a, t, 1; st.param.b32 [i], a;
        call (o), pick, (s, i); ld.param.b32 r, [o]; }""",
        lambda t: t if t & 1 else 70,
        module=""".func (.param .b32 o) pick(.param .align 4 .b8 s[8], .param .b32 i) {
            .reg .b64 x; .reg .b32 y;
            ld.param.b32 y, [i]; mov.u64 x, s; mad.wide.u32 x, y, 4, x; ld.local.b32 y, [x];
            st.param.b32 [o], y;
        }""",
    ),
    case(
        "a call through a table of functions",
        """{ .param .b32 x; .param .b32 y; and.b32 a, t, 1; mov.u64 d, table; mad.wide.u32 d, a, 8, d;
        ld.global.u64 d, [d]; st.param.b32 [x], t; call (y), d, (x), table; ld.param.b32 r, [y];
        st.param.b32 [x], r; both: .calltargets up, down; call (y), d, (x), both; ld.param.b32 r, [y]; }""",
        lambda t: t - 2 if t & 1 else t + 2,
        module="".join(
            f""".func (.param .b32 y) {name}(.param .b32 x) {{
                .reg .b32 v; ld.param.b32 v, [x]; add.s32 v, v, {step}; st.param.b32 [y], v;
            }}"""
            for name, step in (("up", 1), ("down", -1))
        )
        + ".global .u64 table[] = {up, down};",
    ),
    case(
        "threads exit inside a call",
        "setp.eq.u32 p, t, t; call leave, (t); vote.sync.ballot.b32 r, p, -1;",
        lambda t: 0 if t & 2 else 0x33333333,
        module=".func leave(.reg .b32 x) { .reg .pred p; and.b32 x, x, 2; setp.ne.u32 p, x, 0; @p exit; }",
    ),
    case(
        "a callee's writes to its parameter stay its own",
        "mov.b32 a, t; call (b), bump, (a); mad.lo.u32 r, a, 100, b;",
        lambda t: 101 * t + 1,
        module=".func (.reg .b32 y) bump(.reg .b32 x) { add.u32 x, x, 1; mov.b32 y, x; }",
    ),
    case(
        "predicates live across recursion",
        "and.b32 a, t, 7; call (r), odd_sum, (a);",
        lambda t: sum(range(1, (t & 7) + 1, 2)),
        module=""".func (.reg .b32 y) odd_sum(.reg .b32 n) {
            .reg .pred odd, done; .reg .b32 m; .reg .b8 small;
            mov.b32 y, 0; setp.eq.u32 done, n, 0; @done ret;
            and.b32 m, n, 1; setp.eq.u32 odd, m, 1; cvt.u8.u32 small, n; sub.u32 m, n, 1;
            call (y), odd_sum, (m); cvt.u32.u8 m, small; @odd add.u32 y, y, m;
        }""",
    ),
    case(
        "a generic pointer reaches a different space in each lane",
        """.local .u32 own; .shared .u32 common[32];
        st.local.u32 [own], 1; cvta.local.u64 d, own; cvta.shared.u64 e, common; mad.wide.u32 e, t, 4, e;
        st.u32 [e], 2; and.b32 a, t, 1; setp.eq.u32 p, a, 1; selp.b64 d, d, e, p;
        setp.gt.u32 p, t, 23; @p cvta.global.u64 d, three; ld.u32 r, [d];
        isspacep.local p, d; @p add.u32 r, r, 10; isspacep.shared p, d; @p add.u32 r, r, 20;
        isspacep.global p, d; @p add.u32 r, r, 30;""",
        lambda t: 33 if t > 23 else 11 if t & 1 else 22,
        module=".global .u32 three = 3;",
    ),
    case(
        "special registers as vectors and in 16 bits",
        """.reg .v4 .u32 v; mov.v4.u32 v, %ntid; mov.u16 h, %tid.x; cvt.u32.u16 a, h;
        mov.u32 b, %lanemask_lt; popc.b32 b, b; mad.lo.u32 r, v.x, a, b; add.u32 r, r, v.z;""",
        lambda t: 33 * t + 1,
    ),
    case(
        "a shuffle tells whether its source was in range",
        "shfl.sync.up.b32 r|p, t, 3, 0x1800, -1; @!p mov.b32 r, 99; shfl.sync.bfly.b32 r, r, 1, 31, -1;",
        lambda t: (t ^ 1) - 3 if (t ^ 1) % 8 >= 3 else 99,
    ),
    case(
        "a jump table with repeated targets",
        """rem.u32 a, t, 5; T: .branchtargets A, B, A, C, B; brx.idx a, T;
        A: add.u32 r, r, 1; B: add.u32 r, r, 10; C: add.u32 r, r, 100;""",
        lambda t: (111, 110, 111, 100, 110)[t % 5],
    ),
]
BEFORE_VOLTA = [
    case(
        "warp operations without masks",
        """setp.lt.u32 p, t, 12; @!p bra skip;
        shfl.bfly.b32 a, t, 1, 31; vote.ballot.b32 r, p; add.u32 r, r, a; skip:""",
        lambda t: 0xFFF + (t ^ 1) if t < 12 else 0,
        target="sm_60",
    ),
]


def check(text, expected):
    out = np.zeros(32, "u4")
    cuore.ObjectCode.from_ptx(text.encode()).get_kernel("k")[1, 32](out, RECORD)
    assert out.tolist() == [expected(t) % 2**32 for t in range(32)]


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_corner(device, text, expected):
    check(text, expected)


@pytest.mark.parametrize(("text", "expected"), BEFORE_VOLTA)
def test_corner_that_newer_gpus_dropped(cpu, text, expected):
    check(text, expected)


@pytest.mark.parametrize("guarded", ["@f bra done;", "@!a st.u32 [d], r;", "@a add.u32 r, r, 1;"])
def test_a_guard_must_be_a_predicate(cpu, guarded):
    text = KERNEL.format(body=f"{guarded} done:", module="", version="6.0", target="sm_70")
    with pytest.raises(cuore.PTXError, match=r"PTX line 10: .*\.pred"):
        check(text, lambda t: 0)
