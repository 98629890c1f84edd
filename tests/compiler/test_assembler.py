"""What NVIDIA's assembler refuses is refused on every device, and its options reach PTX."""

import numpy as np
import pytest

import cuore
from cuore.compiler import nvjitlink

INLINE = '__global__ void k(int* x) {{ asm volatile("{}" : "=r"(x[1]) : "r"(x[0])); }}'


def ptx_of(source, **options):
    return cuore.Program(source, "c++", {"arch": "sm_90", **options}).compile("ptx").code.decode()


@pytest.mark.parametrize("line", ["add.s64 %0, %1, %1;", "add.f32 %0, %1, 1;", "shfl.idx.b32 %0, %1, 0, 31;"])
def test_inline_ptx_is_assembled(device, line):
    with pytest.raises(cuore.NVRTCError, match="ptxas"):
        cuore.compile(INLINE.format(line))


MODULE = """.version {}
.target sm_90
.address_size 64
.visible .entry k(.param .u64 p) {{
    .reg .b64 a; .reg .b32 r;
    ld.param.u64 a, [p];
    {}
    st.u32 [a], r;
}}"""


@pytest.mark.parametrize(
    ("version", "line"),
    [
        ("8.0", "add.s64 r, r, r;"),
        ("8.0", "shfl.idx.b32 r, r, 0, 31;"),
        ("7.0", "mov.b32 r, 1;"),
    ],
)
def test_a_ptx_module_is_assembled(device, version, line):
    with pytest.raises(cuore.CUDAError):
        cuore.compile(MODULE.format(version, line)).k[1, 1](np.zeros(1, "i4"))


def test_static_shared_memory_is_held_to_the_assemblers_limit(cpu):
    """A driver that assembles the PTX itself is more lenient."""
    line = ".shared .b32 big[20000]; ld.volatile.shared.b32 r, [big];"
    with pytest.raises(cuore.CUDAError):
        cuore.compile(MODULE.format("8.0", line)).k[1, 1](np.zeros(1, "i4"))


def test_a_module_is_assembled_once(cpu, monkeypatch):
    text, x = MODULE.format("8.0", "mov.b32 r, 7;"), np.zeros(1, "i4")
    cuore.compile(text).k[1, 1](np.zeros(1, "i4"))
    monkeypatch.setattr(nvjitlink, "link", None)
    cuore.compile(text).k[1, 1](x)
    assert x[0] == 7


def test_a_call_of_an_undefined_function_fails_to_compile(device):
    with pytest.raises(cuore.NVRTCError, match="Unresolved"):
        cuore.compile("__device__ int f(int); __global__ void k(int* x) { *x = f(*x); }")


ARITHMETIC = """__global__ void k(float* x) {
    x[0] = x[0] * x[1], x[2] = x[2] / x[3], x[4] = sqrtf(x[4]), x[5] = 1 / x[5];
    x[6] = fmaxf(x[6], x[7]) < fabsf(x[8]) ? (int)x[9] : (float)((double*)x)[5];
    x[7] = __saturatef(fmaf(x[7], x[8], -x[9])), ((double*)x)[5] = x[8], x[9] = floorf(x[9]);
}"""


@pytest.mark.parametrize("options", [{"ftz": True}, {"prec_div": False}, {"prec_sqrt": False}], ids=str)
def test_arithmetic_options_change_ptx_as_they_change_cxx(options):
    def opcodes(text):
        words = {line.split()[0] for line in text.splitlines() if line.startswith("\t") and line.strip()}
        return {word for word in words if "f32" in word}

    plain, settings = ptx_of(ARITHMETIC), {"arch": "sm_90", **options}
    changed = cuore.Program(plain, "ptx", settings).compile("ptx").code.decode()
    assert opcodes(changed) == opcodes(ptx_of(ARITHMETIC, **options)) != opcodes(plain)
    linked = cuore.Linker(cuore.ObjectCode.from_ptx(plain.encode()), options=settings).link("ptx")
    assert all(word in linked.code.decode() for word in opcodes(changed) - opcodes(plain))


def test_ftz_flushes_in_a_ptx_module(device):
    x = np.ones(12, "f4")
    x[0] = 1e-40
    cuore.compile(ptx_of(ARITHMETIC), ftz=True).k[1, 1](x)
    assert x[0] == 0


def test_a_register_limit_stays_with_ptx(device):
    source = "__global__ void k(int* x) { *x = 1; } __global__ __launch_bounds__(64) void own() {}"
    text = ptx_of(source, max_register_count=32)
    assert text.count(".maxnreg 32") == 1
    x = np.zeros(1, "i4")
    cuore.compile(text).k[1, 1](x)
    assert x[0] == 1


def test_options_for_the_assembler_are_refused_for_assembled_inputs():
    options = {"arch": "sm_90", "relocatable_device_code": True}
    cubin = cuore.Program(ARITHMETIC, "c++", options).compile("cubin")
    with pytest.raises(cuore.InvalidValueError, match="ftz"):
        cuore.Linker(cubin, options={"arch": "sm_90", "ftz": True})


SUM = "{ .reg .pred p; setp.eq.u32 p, 0, 0; selp.u32 RESULT, 7, 9, p+1; }"


def test_a_sum_on_which_the_assembler_would_hang_never_reaches_it(device):
    ptx = MODULE.format("8.0", SUM.replace("RESULT", "r"))
    for attempt in (
        lambda: cuore.compile(INLINE.format(SUM.replace("RESULT", "%0"))),
        lambda: cuore.compile(ptx).k,
        lambda: cuore.Program(ptx, "ptx").compile("cubin"),
        lambda: cuore.Linker(cuore.ObjectCode.from_ptx(ptx.encode())).link("cubin"),
    ):
        with pytest.raises(cuore.PTXError, match="only an integer register"):
            attempt()


def test_ptx_that_is_older_than_linking_runs(cpu):
    x = np.zeros(1, "i4")
    cuore.compile(MODULE.format("3.0", "mov.b32 r, 7;").replace("sm_90", "sm_20")).k[1, 1](x)
    assert x[0] == 7
