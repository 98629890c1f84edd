import pytest

from cuore.compiler.pipeline import compile_source
from cuore.compiler.signature import Parameter, find_kernel
from cuore.compiler.source import Source
from cuore.errors import InvalidValueError

PARAMETERS = {
    "const float* __restrict__": Parameter("const float*", "pointer", "float32", True),
    "double* const": Parameter("double*", "pointer", "float64", False),
    "const volatile int*": Parameter("const volatile int*", "pointer", "int32", True),
    "const float**": Parameter("const float**", "pointer", None, False),
    "float* const*": Parameter("float* const*", "pointer", None, True),
    "const void*": Parameter("const void*", "pointer", None, True),
    "char*": Parameter("char*", "pointer", None, False),
    "Row*": Parameter("const float (*) [3]", "pointer", "float32", True),
    "Function*": Parameter("float (*)(int, int)", "pointer", None, False),
    "__nv_bfloat16*": Parameter("__nv_bfloat16*", "pointer", "bfloat16", False),
    "size_t": Parameter("unsigned long", "number", "uint64", False),
    "signed char": Parameter("signed char", "number", "int8", False),
    "bool": Parameter("bool", "number", "bool", False),
    "half": Parameter("__half", "number", "float16", False),
    "float4": Parameter("float4", "bytes", None, False),
    "Pair<int*, float>": Parameter("Pair<int*, float>", "bytes", None, False),
}
NAMES = r"""
__global__ void fill(float*, int) {}
__global__ void fill(const double*, int) {}
namespace outer { namespace inner {
    __global__ void nested(short) {}
    extern "C" __global__ void flat(unsigned*) {}
}}
#if 0
namespace absent {}
#endif
namespace { __global__ void hidden(long long) {} }
__device__ float twin(float a, float b) { return a + b; }
extern "C" __global__ void twin(float*, float*) {}
extern "C" __global__ void nothing() {}
template <class T> struct Wider { using type = double; };
template <class T, int N> __global__ void scale(T*, typename Wider<T>::type) {}
// .entry commented_out("""


def kernels_of(text, **fields):
    return compile_source(Source(text, **fields), "sm_90", "ptx").kernels


@pytest.fixture(scope="module")
def kernels():
    return kernels_of(NAMES, name_expressions=("scale<float, 1 + 1>",))


@pytest.mark.parametrize("linkage", ["", 'extern "C"'])
def test_parameters_are_read_whatever_the_linkage(linkage):
    (kernel,) = kernels_of(f"""
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        template <class A, class B> struct Pair {{ A a; B b; }};
        using Row = const float[3];
        using Function = float(int, int);
        {linkage} __global__ void k({", ".join(PARAMETERS)}) {{}}""")
    assert kernel.parameters == tuple(PARAMETERS.values())


def test_complex_numbers_are_numbers():
    (kernel,) = kernels_of("#include <cuda/std/complex>\n__global__ void k(cuda::std::complex<float>) {}")
    assert (kernel.parameters[0].kind, kernel.parameters[0].dtype) == ("number", "complex64")


@pytest.mark.parametrize("flag", ["--std=c++03", "--relocatable-device-code=true", "--device-debug"])
def test_options_do_not_hide_signatures(flag):
    kernels = kernels_of('extern "C" __global__ void a(int) {} __global__ void b(float) {}', flags=(flag,))
    assert {kernel.signature for kernel in kernels} == {"a(int)", "b(float)"}


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("fill(float *,int)", "fill(float*, int)"),
        ("fill(double const*, int)", "fill(const double*, int)"),
        ("_Z4fillPfi", "fill(float*, int)"),
        ("outer::inner::nested", "outer::inner::nested(short)"),
        ("nested", "outer::inner::nested(short)"),
        ("flat", "flat(unsigned int*)"),
        ("hidden", "hidden(long long)"),
        ("twin", "twin(float*, float*)"),
        ("nothing", "nothing()"),
        ("scale<float,2>", "scale<float, 2>(float*, double)"),
        ("scale", "scale<float, 2>(float*, double)"),
    ],
)
def test_kernels_are_found_by_their_cpp_names(kernels, name, signature):
    assert find_kernel(kernels, name, "k.cu").signature == signature


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fill", r'ambiguous.*"fill\(const double\*, int\)"'),
        ("hiden", 'did you mean "hidden"'),
        ("scale<int, 2>", "name_expressions"),
    ],
)
def test_a_wrong_name_says_what_to_ask_for(kernels, name, message):
    with pytest.raises(InvalidValueError, match=message):
        find_kernel(kernels, name, "k.cu")
