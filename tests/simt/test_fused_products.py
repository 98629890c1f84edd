"""Where PTX lets a multiply and an add be fused, both backends fuse the same ones."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import cuore

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
COUNT = 64

# PTX that leaves a result in r, and perhaps another in s; and those results before their last rounding.
# rn rounds to the type.
CASES = {
    "sum": ("mul.T p, a, b; add.T r, c, p;", lambda a, b, c, d, rn: [a * b + c]),
    "product less": ("mul.T p, a, b; sub.T r, p, c;", lambda a, b, c, d, rn: [a * b - c]),
    "less product": ("mul.T p, a, b; sub.T r, c, p;", lambda a, b, c, d, rn: [c - a * b]),
    "negated copy": (
        "mul.T p, a, b; neg.T q, p; mov.B p, q; sub.T r, c, p;",
        lambda a, b, c, d, rn: [a * b + c],
    ),
    "in place": ("mul.T a, a, b; mov.B b, d; sub.T r, a, b;", lambda a, b, c, d, rn: [a * b - d]),
    "past a barrier": ("mul.T p, a, b; bar.sync 0; sub.T r, p, c;", lambda a, b, c, d, rn: [a * b - c]),
    "two products": (
        "mul.T q, c, d; mul.T p, a, b; sub.T r, p, q;",
        lambda a, b, c, d, rn: [a * b - rn(c * d)],
    ),
    "two uses": (
        "mul.T p, a, b; sub.T r, p, c; sub.T s, d, p;",
        lambda a, b, c, d, rn: [a * b - c, d - a * b],
    ),
    "fewer uses win": (
        "mul.T p, a, b; mul.T q, c, d; sub.T s, p, c; sub.T r, p, q;",
        lambda a, b, c, d, rn: [rn(a * b) - c * d, rn(a * b) - c],
    ),
    "also stored": ("mul.T s, a, b; sub.T r, s, c;", lambda a, b, c, d, rn: [rn(a * b) - c, a * b]),
    "rounded multiply": ("mul.rn.T p, a, b; sub.T r, p, c;", lambda a, b, c, d, rn: [rn(a * b) - c]),
    "rounded add": ("mul.T p, a, b; sub.rn.T r, p, c;", lambda a, b, c, d, rn: [rn(a * b) - c]),
    "past a join": (
        "mul.T p, a, b; @never bra join; st.global.B [at+56], a; bar.sync 0; join: sub.T r, p, c;",
        lambda a, b, c, d, rn: [rn(a * b) - c],
    ),
}


def kernel_text(body, ptx_type):
    bits = f"b{8 * np.dtype(TYPES[ptx_type]).itemsize}"
    text = f"""
        .version 8.0
        .target sm_90
        .address_size 64
        .visible .entry k(.param .u64 rows) {{
            .reg .B a, b, c, d, p, q, r, s;
            .reg .b64 at;
            .reg .b32 lane;
            .reg .pred never;
            ld.param.u64 at, [rows]; setp.eq.u64 never, at, 1;
            mov.u32 lane, %tid.x; mad.wide.u32 at, lane, 64, at;
            ld.global.B a, [at]; ld.global.B b, [at+8]; ld.global.B c, [at+16]; ld.global.B d, [at+24];
            mov.B s, a;
            {body}
            st.global.B [at+32], r; st.global.B [at+40], s;
            ret;
        }}"""
    return text.replace(".T", f".{ptx_type}").replace(".B", f".{bits}")


def check(kernel, dtype, exact):
    """Every input is between 1 and 2, so that only a double's sums are ever rounded on the way to a float."""
    rows = np.zeros((COUNT, 8, 8 // np.dtype(dtype).itemsize), dtype)
    rows[:, :4, 0] = np.random.default_rng(0).uniform(1, 2, (COUNT, 4))
    inputs = [[Fraction(float(value)) for value in row] for row in rows[:, :4, 0]]
    kernel[1, COUNT](rows)

    def rounded(number):
        return Fraction(float(dtype(float(number))))

    expected = [[float(rounded(result)) for result in exact(*row, rounded)] for row in inputs]
    assert rows[:, 4 : 4 + len(expected[0]), 0].astype("f8").tolist() == expected


@pytest.mark.parametrize("ptx_type", TYPES)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("device")
def test_products_are_fused_as_ptxas_fuses_them(case, ptx_type):
    body, exact = CASES[case]
    kernel = cuore.ObjectCode.from_ptx(kernel_text(body, ptx_type).encode()).get_kernel("k")
    check(kernel, TYPES[ptx_type], exact)


SOURCE = """
#include <cuda_fp16.h>
__device__ __noinline__ __half times(__half a, __half b) { return a * b; }
__global__ void inlined(__half* x) { x += 32 * threadIdx.x; x[16] = x[0] * x[4] - x[8]; }
__global__ void called(__half* x) { x += 32 * threadIdx.x; x[16] = times(x[0], x[4]) - x[8]; }
"""
FUSED, UNFUSED = CASES["product less"][1], CASES["rounded add"][1]


@pytest.mark.usefixtures("device")
def test_halves_are_fused_but_not_across_a_call():
    module = cuore.compile(SOURCE)
    check(module.inlined, np.float16, FUSED)
    check(module.called, np.float16, UNFUSED)


def test_the_checker_rounds_alike(cpu):
    with cuore.check():
        check(cuore.compile(SOURCE).inlined, np.float16, FUSED)


@pytest.mark.parametrize("options", [{"fma": False}, {"debug": True}, {"ptxas_options": "-O0"}], ids=str)
def test_options_that_stop_the_assembler_fusing_hold_everywhere(device, options):
    check(cuore.compile(SOURCE, **options).inlined, np.float16, UNFUSED)
    text, options = kernel_text(CASES["product less"][0], "f32"), options | {"arch": f"sm_{device.arch}"}
    assembled = cuore.Program(text, "ptx", cuore.ProgramOptions(**options)).compile("cubin")
    check(assembled.get_kernel("k"), np.float32, UNFUSED)
    linker = cuore.Linker(cuore.ObjectCode.from_ptx(text.encode()), options=cuore.LinkerOptions(**options))
    check(linker.link("cubin").get_kernel("k"), np.float32, UNFUSED)
