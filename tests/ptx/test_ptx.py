"""The PTX parser and printer."""

import random
import shutil
import struct
import subprocess
from dataclasses import replace

import pytest

from cuore.errors import PTXError
from cuore.ptx import format_instruction, format_module, parse
from cuore.ptx.ir import (
    Address,
    Float,
    Group,
    Instruction,
    Integer,
    Label,
    Register,
    Relocation,
    Sink,
    SourceLine,
    Special,
    Symbol,
)

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"

EVERYTHING = (
    HEADER
    + r"""
.extern .func (.param .b32 status) vprintf (.param .b64 format, .param .b64 arguments);
.extern .shared .align 16 .b8 dynamic[];
.func (.reg .u32 r) twice (.reg .u32 x) { add.u32 r, x, x; ret; }
.func (.reg .u32 r) double (.reg .u32 x);
.alias double, twice;
.visible .global .attribute(.managed) .s32 grid[3][2] = {{1, -2}, {3}};
.const .f32 weights[] = {0.5, 0f3F800000, -2e1};
.global .v2 .f64 point = {1.0, 0d4000000000000000};
.global .u64 pointers[3] = {generic(grid)+8, weights, twice};
.global .u8 packed[3] = {0xFF(generic(grid)), 0xFF00(grid+4), 0xFF00(0x1234)};

.visible .entry k(.param .u64 .ptr .global .align 16 out, .param .align 8 .b8 blob[24])
.maxntid 128, 1, 1 .minnctapersm 2
{
    .reg .b32 %r<9>; .reg .b64 %rd<3>; .reg .pred %p<3>; .reg .v2 .f32 pair;
    .local .align 8 .b8 depot[16];
    .loc 1 10 3
    ld.param.u64 %rd1, [out];   // a comment; with "a quote
    mov.u32 %r1, %tid.x;        /* and one over
                                   two lines */
    .loc 2 77 1, function_name $L__info_string0, inlined_at 1 10 3
    ld.shared::cta.v2.f32 pair, [dynamic+8];
    setp.lt.and.f32 %p1|%p2, pair.x, pair.y, !%p0;
    { .reg .b32 %r1; AGAIN: mov.b32 %r1, WARP_SZ; @!%p1 bra AGAIN; }
    { .reg .b32 %r1; @%p2 bra AGAIN; mov.b64 {%r1, _}, %rd1; AGAIN: }
    vmad.s32.s32.s32 %r2, -%r1.h1, %r1.b0, %r1;
    .pragma "nounroll";
    call (%r3), twice, (%r2);
    shape: .callprototype (.reg .u32 _) _ (.reg .u32 _);
    ld.global.u64 %rd2, pointers[2];
    call (%r4), %rd2, (%r3), shape;
    table: .branchtargets DONE, DONE;
    brx.idx %r4, table;
DONE:
    st.global.u32 [%rd1+-4], %r4;
    ret;
}
.align 8 .global .u32 late;  # 7 "marker.cu"
.attribute(.managed) .global .u32 later;
.entry rare(.align 8 .param .u32 x[4]) .maxntid WARP_SZ
{
    .target sm_90
    .extern .func free(.param .b64 address);
    .align 8 .shared .u32 tile[4]; .reg .b32 %r<3>; .reg .b8 byte; .reg .v2 .b32 pair;
    mov.u32 %r01, %tid .g;
    ld.param.u32 pair .x, x[%r1 + 1];
    @!%is_explicit_cluster st.u32 tile[%laneid], %r1 + 2 * 3;
    cvt.u32.u8 %r2, byte + 1;
    mov.u32 %r2, tile[%r2];
    bar.sync %r2 + 1, pair.y;
}
.file 3 "C:\folder\"
.file 1 "main.cu"
.file 2 "dir//header.h", 1700000000, 42
.section .debug_str { $L__info_string0: .b8 102,0 }
"""
)


def kernel(body):
    return parse(f"{HEADER}.entry k() {{\n{body}\n}}").functions["k"]


def instructions(function):
    return [statement for statement in function.body if isinstance(statement, Instruction)]


def without_lines(module):
    def clear(items):
        return [item if isinstance(item, Label) else replace(item, line=0) for item in items]

    functions = {
        name: replace(
            function,
            line=0,
            parameters=clear(function.parameters),
            results=clear(function.results),
            variables=clear(function.variables.values()),
            prototypes={label: [*map(clear, shape)] for label, shape in function.prototypes.items()},
            body=function.body and clear(function.body),
        )
        for name, function in module.functions.items()
    }
    return replace(module, variables=clear(module.variables.values()), functions=functions)


def test_operands():
    body = instructions(parse(EVERYTHING).functions["k"])
    x, y = body[2].operands[0].items
    assert body[0].operands == (Register("%rd1"), Address(Symbol("out")))
    assert body[1].operands[1] == Special("%tid.x")
    assert body[2].modifiers == ("shared::cta", "v2", "f32")
    assert body[2].operands[1] == Address(Symbol("dynamic"), 8)
    assert body[3].operands == (Group("|", (Register("%p1"), Register("%p2"))), x, y, Register("%p0", True))
    assert body[5].guard == Register("%p1", negated=True)
    assert body[7].operands[0].items[1] == Sink()
    assert body[8].operands[1] == Register("%r1", True, "h1")
    assert body[9].operands == (
        Group("(", (Register("%r3"),)),
        Symbol("twice"),
        Group("(", (Register("%r2"),)),
    )
    assert body[10].operands[1] == Address(Symbol("pointers"), 16)
    assert format_instruction(body[-2]) == "st.global.u32 [%rd1+-4], %r4;"


def test_declarations():
    module = parse(EVERYTHING)
    function, variables = module.functions["k"], module.variables
    assert [(p.size, p.align) for p in function.parameters] == [(8, 8), (24, 8)]
    assert function.directives == {"maxntid": (128, 1, 1), "minnctapersm": (2,)}
    assert function.targets == {"table": ("DONE", "DONE")}
    assert module.aliases == {"double": "twice"}
    assert module.functions["vprintf"].body is None
    assert (variables["dynamic"].size, variables["dynamic"].linkage) == (0, "extern")
    assert variables["grid"].managed
    assert (variables["grid"].size, variables["grid"].data) == (24, struct.pack("<3i", 1, -2, 3))
    assert (variables["weights"].size, variables["weights"].data) == (12, struct.pack("<3f", 0.5, 1, -20))
    assert variables["pointers"].relocations[0] == Relocation(0, 8, Symbol("grid", 8), generic=True)
    assert variables["packed"].relocations[1] == Relocation(1, 1, Symbol("grid", 4), shift=8)
    assert variables["packed"].data[2] == 0x12


@pytest.mark.parametrize(
    ("declaration", "content"),
    [
        (".u8 x[][3] = {{1}, {2, 3}}", "010203000000"),
        (".u8 x[2][2][2] = {{{1}}, {{2}, {3, 4}}}", "0102030400000000"),
        (".b16 x = 1.1", "9a99"),
        (".f64 x = 0f3F8CCCCD", "cdcc8c3f00000000"),
        (".f32 x = -(0f3F800000)", "00000080"),
        (".b128 x = -5", "fbffffffffffffff0000000000000000"),
        (".u64 x = 18446744073709551621", "0500000000000000"),
        (".u64 x = 1 << 65", "0200000000000000"),
        (".u64 x = -(7 % 3) >> 1", "ffffffffffffff7f"),
    ],
)
def test_initialisers_give_the_bytes_that_ptxas_gives(declaration, content):
    variable = parse(f"{HEADER}.global {declaration};").variables["x"]
    assert variable.data.ljust(variable.size, b"\0").hex() == content


def test_lines_and_sources():
    body = instructions(parse(EVERYTHING).functions["k"])
    assert "ld.shared::cta" in EVERYTHING.split("\n")[body[2].line - 1]
    assert body[0].source == SourceLine("main.cu", 10)
    assert body[2].source == SourceLine("dir//header.h", 77, SourceLine("main.cu", 10))


def test_inner_scopes_get_names_of_their_own():
    function = parse(EVERYTHING).functions["k"]
    body, labels = instructions(function), [s.name for s in function.body if isinstance(s, Label)]
    assert len({body[1].operands[0], body[4].operands[0], body[7].operands[0].items[0]}) == 3
    assert [body[5].operands[0].name, body[6].operands[0].name] == labels[:2]
    assert len(set(labels)) == 3


def test_only_used_registers_are_listed():
    assert kernel(".reg .f32 f<2000000000>; mov.f32 f12, f1999999999;").registers == {
        "f12": "f32",
        "f1999999999": "f32",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * 3 << 1", Integer(14)),
        ("-7 / 2", Integer(-3)),
        ("-8 >> 1", Integer(-4)),
        ("(.u64)-8 >> 60", Integer(15)),
        ("-1 < 1U", Integer(0)),
        ("0x1e+3", Integer(33)),
        ("017 | 0b10000", Integer(31)),
        ("7 % 4 == 3 ? WARP_SZ : 0", Integer(32)),
        ("0xFFFFFFFFFFFFFFFF", Integer(-1)),
        ("-0f3F800000", Float(0xBF800000, 32)),
        ("1.5e+0 * 2.0", Float(0x4008000000000000, 64)),
    ],
)
def test_constant_expressions(text, expected):
    assert kernel(f".reg .b64 r; mov.b64 r, {text};").body[0].operands[1] == expected


def test_printed_text_parses_to_the_same_module():
    module = parse(EVERYTHING)
    assert without_lines(parse(format_module(module))) == without_lines(module)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_ptxas_accepts_printed_text(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # It fails under a sanitizer's runtime.
    (tmp_path / "k.ptx").write_text(format_module(parse(EVERYTHING)))
    subprocess.run(["ptxas", "-arch=sm_90", "k.ptx"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("mov.u32 %r1, 0;", "%r1 is not declared"),
        (".reg .b32 r<2>; mov.u32 r2, 0;", "r2 is not declared"),
        ("{ INNER: } bra INNER;", "INNER is not declared"),
        ("A: A: ret;", "A is declared twice"),
        (".reg .b32 r; mov.u32 r 0;", "expected ',' or ';'"),
        (".reg .b32 r; mov.u32 r, 1 / 0;", "division by zero"),
        (".reg .b32 r; mov.u32 r.x, 0;", "names no part"),
        (".reg .f32 f; mov.f32 f, f + 1;", "only an integer register"),
        (".reg .pred p; not.pred p, p + 1;", "only an integer register"),
        (".reg .b32 r; mov.u32 r + 1, r;", "expected ',' or ';'"),
        (".reg .b33 r;", "unexpected .b33"),
        (".global .u8 a[1] = {1, 2};", "too many values"),
        ("/* ret;", "never closed"),
        pytest.param("{" * 5000, "nested more than", id="blocks"),
        pytest.param(".reg .b32 r; mov.u32 r, " + "(" * 5000, "nested more than", id="parentheses"),
    ],
)
def test_errors_name_the_line_and_the_cause(body, message):
    with pytest.raises(PTXError, match=f"PTX line 5: .*{message}"):
        kernel(body)


def test_damaged_text_raises_only_ptx_errors():
    generator, refused = random.Random(0), 0
    for _ in range(500):
        start, other = generator.randrange(len(EVERYTHING)), generator.randrange(len(EVERYTHING))
        patch = generator.choice(["", "\0", "é", '"', "9" * 5000, EVERYTHING[other : other + 9]])
        rest = generator.choice(["", *[EVERYTHING[start + generator.randrange(6) :]] * 4])
        try:
            format_module(parse(EVERYTHING[:start] + patch + rest))
        except PTXError:
            refused += 1
    assert refused > 250
