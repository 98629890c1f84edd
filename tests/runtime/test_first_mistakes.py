"""What newcomers try first either works or says what to write instead."""

import numpy as np
import pytest

import cuore
from cuore.compiler import nvjitlink

EMPTY = "__global__ void f() {}"
VECTORS = {
    "float2": ("f4", 2), "float3": ("f4", 3), "double4": ("f8", 4), "int2": ("i4", 2), "uchar4": ("u1", 4),
    "longlong2": ("i8", 2), "dim3": ("u4", 3), "half2": ("f2", 2),
}  # fmt: skip


@pytest.fixture
def module(device):
    echoes = (
        f"__global__ void echo_{t}({t} value, {t}* __restrict__ out) {{ *out = value; }}" for t in VECTORS
    )
    return cuore.compile(f"""
        #include <cuda_fp16.h>
        __device__ int counter;
        __global__ void fill(int*, int) {{}}
        __global__ void fill(float*, float) {{}}
        {" ".join(echoes)}""")


@pytest.mark.parametrize("name", VECTORS)
def test_a_vector_takes_a_tuple_or_a_list(module, name):
    dtype, count = VECTORS[name]
    numbers = (1, 2.0, np.int64(3), np.float32(4))[:count]
    for value in (numbers, list(numbers)):
        out = np.zeros(count, dtype)
        module[f"echo_{name}"][1, 1](value, out)
        assert out.tolist() == list(numbers)
    with pytest.raises(cuore.ArgumentError, match="pass a tuple"):
        module[f"echo_{name}"][1, 1](np.array(numbers, dtype), out)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ((1, 2, 3), "3 numbers, not 4"),
        ((1, 2, 3, 256), "256, which is out of range"),
        ((1, 2, 3, 0.5), "0.5, which is not a whole number"),
        ((1, 2, 3, (4,)), "a tuple; pass a number"),
        (1.5, "a float; pass a tuple of 4 numbers"),
    ],
)
def test_a_vector_refuses_other_numbers(module, value, complaint):
    with pytest.raises(cuore.ArgumentError, match=rf"argument 1 \(uchar4\) got {complaint}"):
        module.echo_uchar4[1, 1](value, np.zeros(4, "u1"))


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        ("float3", float, "float32"),
        ("half2", float, "float16"),
        ("float2", complex, "complex64"),
        ("int2", int, "int32"),
        ("uchar4", int, "uint8"),
    ],
)
def test_a_pointer_to_narrow_vectors_refuses_numpys_default_dtypes(module, name, given, wanted):
    launch, value = module[f"echo_{name}"][1, 1], (1,) * VECTORS[name][1]
    with pytest.raises(cuore.ArgumentError, match=rf'argument 2 .* \.astype\("{wanted}"\)'):
        launch(value, np.zeros(16, given))
    with pytest.raises(cuore.ArgumentError, match="argument 2"):
        launch(value, np.zeros(12, "u4"))
    launch(value, out := np.zeros(12, wanted))
    assert out.view("u1").any()


@pytest.mark.parametrize(
    ("header", "name", "dtype"),
    [
        ("cuComplex.h", "cuFloatComplex", "c8"),
        ("cuComplex.h", "cuDoubleComplex", "c16"),
        ("thrust/complex.h", "thrust::complex<float>", "c8"),
        ("complex", "std::complex<double>", "c16"),
    ],
)
def test_every_complex_type_takes_a_python_complex(device, header, name, dtype):
    module = cuore.compile(f"#include <{header}>\n__global__ void f({name} z, {name}* out) {{ *out = z; }}")
    module.f[1, 1](1 + 2j, out := np.zeros(1, dtype))
    assert out[0] == 1 + 2j


def test_names_that_nvcc_knows_need_no_header(device):
    source = """__global__ void f(double* out) {
        uint i = 0; uint8_t small = UCHAR_MAX;
        out[i] = M_PI, out[1] = -INFINITY, out[2] = FLT_MAX, out[3] = INT_MAX, out[4] = small;
    }
    __global__ void first(uint32_t* out) { *out = std::max(std::sqrt(16.f), 3.f); }
    template <class T> __global__ void g(T* out) { *out = M_E; }"""
    module, out = cuore.compile(source), np.zeros(6)
    module.f[1, 1](out)
    module["g<double>"][1, 1](out[5:])
    assert out.tolist() == [np.pi, -np.inf, np.finfo("f4").max, 2**31 - 1, 255, np.e]
    module.first[1, 1](root := np.zeros(1, "u4"))
    assert root[0] == 4
    with pytest.raises(cuore.NVRTCError, match='"mine" is undefined') as caught:
        cuore.compile("__global__ void f(float* x) { *x = M_PI * mine; }")
    assert '"M_PI"' not in str(caught.value)


@pytest.mark.parametrize(
    "head", ["__global__ void f(flaot* x)", "__global__ void f(flaot x, int n)", "__device__ int f(flaot* x)"]
)
def test_a_mistyped_parameter_is_not_taken_for_host_code(device, head):
    with pytest.raises(cuore.NVRTCError, match='"flaot" is undefined') as caught:
        cuore.compile(head + " {}")
    assert "nvcc" not in str(caught.value)


@pytest.mark.parametrize("macros", [("N=4", "M=1"), ("N=4", "M"), ("N=4", ("M", 1))])
def test_a_tuple_of_two_macros_is_not_taken_for_a_name_and_a_value(device, macros):
    module = cuore.compile("__global__ void f(int* x) { *x = N + M; }", define_macro=macros)
    module.f[1, 1](out := np.zeros(1, "i4"))
    assert out[0] == 5


def test_a_module_iterates_over_names_that_it_takes(module):
    assert [module[name] for name in module] == module.kernels
    assert {"echo_int2", "fill(int*, int)"} < set(module)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda m: m.counter, r'write module.globals\["counter"\]'),
        (lambda m: setattr(m, "counter", 1), r'write module.globals\["counter"\] ='),
        (lambda m: m.get_function("f"), r"write module.name"),
        (lambda m: m.echo_int2[1, 1, 1024], r"kernel\[grid, block, stream or None, shared bytes\]"),
        (lambda m: m.echo_int2[1, 1](), r"got 0; it takes \(int2, int2\*\)$"),
        (lambda m: m.echo_int2[1, 1](((1, 2), None)), "not in a tuple"),
        (lambda m: cuore.zeros(3) == 0, "to_numpy"),
        (lambda m: cuore.benchmark(None), "takes a function and not its result"),
        (lambda m: cuore.capture(None), "takes a function and not its result"),
        (lambda m: cuore.compile(EMPTY, fast_math=True), 'did you mean "use_fast_math"'),
        (lambda m: cuore.compile(EMPTY, options=["-O3"]), 'no option "options"; give each'),
        (lambda m: cuore.Device().create_stream(cuore.StreamOptions()), r"create_stream\(options="),
        (lambda m: cuore.Buffer.from_handle(256, 4, np.zeros(1)), "owner="),
        (lambda m: cuore.zeros(1).buffer.fill(1.0, stream=cuore.LEGACY_DEFAULT_STREAM), "numpy.float32"),
        (lambda m: cuore.Device().create_stream(options={"priorty": 0}), 'did you mean "priority"'),
        (lambda m: cuore.compile(EMPTY, arch=90), 'look like "sm_90"'),
        (lambda m: cuore.compile(EMPTY, std=17), r'look like "c\+\+17"'),
        (lambda m: cuore.compile('__global__ void f() { printf("\n"); }'), "raw string"),
        (lambda m: cuore.compile("__global__ void f(half*) {}"), "#include <cuda_fp16.h>"),
    ],
)
def test_an_error_says_what_to_write(module, mistake, advice):
    with pytest.raises((AttributeError, TypeError, cuore.CUDAError), match=advice):
        mistake(module)


@pytest.mark.skipif(not nvjitlink.is_available(), reason="the driver's linker words it otherwise")
@pytest.mark.parametrize("target", ["ptx", "cubin"])
def test_an_undefined_reference_names_the_function_and_its_caller(device, target):
    options = {"relocatable_device_code": True, "name": "caller.cu"}
    code = cuore.Program("__device__ int g(int); __global__ void f() { g(1); }", "c++", options).compile(
        target
    )
    with pytest.raises(cuore.NVRTCError, match=r"\(g\(int\)\) in 'caller.cu'"):
        cuore.Linker(code).link("cubin")


def test_forgotten_dynamic_shared_memory_is_named(cpu):
    source = "__global__ void k(int* out) { extern __shared__ int s[]; *out = s[threadIdx.x]; }"
    with pytest.raises(cuore.KernelFaultError, match="gave no dynamic shared memory"):
        cuore.compile(source).k[1, 32](np.zeros(1, "i4"))
