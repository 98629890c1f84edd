import sys
from dataclasses import replace

import pytest

from cuore.compiler import nvcc, nvrtc
from cuore.compiler.pipeline import compile_source
from cuore.compiler.reflection.layout import layout_named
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
    "size_t": Parameter("unsigned long" + " long" * (sys.platform == "win32"), "number", "uint64", False),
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
    assert [replace(each, layout=None) for each in kernel.parameters] == list(PARAMETERS.values())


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


LAYOUTS = r"""
enum class Small : unsigned char { A };
enum class Signed : signed char { B };
struct Base { int id; };
struct Incomplete;
template <class T, int N> struct Box { T values[N][2]; };
namespace shapes {
struct alignas(32) Node : Base {
    float3 position;
    const float* weights;
    union { int count; float mass; };
    unsigned low : 3, high : 20;
    Box<short, 2> box;
    Node* next;
#ifdef __CUDACC_DEBUG__
    double only_when_debugging[4];
#endif
};
__constant__ Node nodes[2];
}
extern "C" __global__ void flat(const shapes::Node*, Small, Signed, Incomplete*) {}
__global__ void twin(Box<float, 1>*) {}
__global__ void twin(Box<double, 3>) {}
class Secret { struct Inner { char a; double b; }; public: using Type = Inner; };
namespace { template <class T> __global__ void hidden(typename T::Type) {} }
"""


@pytest.fixture(scope="module", params=["NVRTC", "nvcc"])
def described(request):
    if request.param == "nvcc" and not nvcc.find():
        pytest.skip("needs nvcc")
    text = LAYOUTS + "int main() {}" * (request.param == "nvcc")
    source = Source(text, name_expressions=("hidden<Secret>",), allows_host_code=True)
    compiled = compile_source(source, "sm_90", "ptx")
    layouts = {each.signature: [one.known_layout for one in each.parameters] for each in compiled.kernels}
    return layouts, compiled.variables


def test_a_struct_s_layout_comes_from_the_compiler(described):
    layouts, (variable,) = described
    pointer, small, signed, incomplete = layouts["flat(const shapes::Node*, Small, Signed, Incomplete*)"]
    node = pointer.element
    assert (pointer.const, node.name, node.size) == (True, "shapes::Node", 64)
    assert [(each.name, each.offset, each.first_bit, each.bit_count) for each in node.members()] == [
        ("id", 0, 0, 0), ("position", 4, 0, 0), ("weights", 16, 0, 0), ("count", 24, 0, 0),
        ("mass", 24, 0, 0), ("low", 28, 0, 3), ("high", 28, 3, 20), ("box", 32, 0, 0), ("next", 40, 0, 0),
    ]  # fmt: skip
    fields = {each.name: each.layout for each in node.members()}
    assert fields["weights"] == layout_named("float const*")
    assert fields["position"] == layout_named("float3")
    assert fields["box"].fields[0].layout == layout_named("short [2][2]")
    assert fields["next"].element.size == 64
    assert (small.dtype, signed.dtype, incomplete.element.kind) == ("uint8", "int8", "opaque")
    assert (variable.layout.shape, variable.layout.item) == ((2,), node)
    assert sorted(variable.layout.pointer_offsets()) == [16, 40, 80, 104]


def test_overloads_and_private_types_have_layouts(described):
    layouts, _ = described
    assert layouts["twin(Box<float, 1>*)"][0].element.size == 8
    assert layouts["twin(Box<double, 3>)"][0].size == 48
    assert layouts["hidden<Secret>(Secret::Type)"][0].size == 16


def test_types_that_names_describe_cost_no_second_compilation(monkeypatch):
    runs, run = [], nvrtc.run
    monkeypatch.setattr(nvrtc, "run", lambda source, flags: runs.append(flags) or run(source, flags))
    kernels_of("__global__ void k(const float4*, char*, void*, int, float**) {}", flags=("--no-cache",))
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("spelling", "kinds", "const", "size"),
    [
        ("float const* const*", "pointer pointer number", True, 8),
        ("float const**", "pointer pointer number", False, 8),
        ("float2 const (*) [2][3]", "pointer array array vector", True, 48),
        ("int* (&) [4]", "pointer array pointer number", False, 32),
        ("float (* (*) [4])(int)", "pointer array pointer opaque", False, 32),
        ("Pair<int const*, float (*) [2]> const&", "pointer opaque", True, 0),
    ],
)
def test_a_spelling_gives_what_it_can(spelling, kinds, const, size):
    chain = [layout_named(spelling)]
    while chain[-1].element:
        chain.append(chain[-1].element)
    assert (" ".join(each.kind for each in chain), chain[0].const, chain[1].size) == (kinds, const, size)


@pytest.mark.parametrize(("name", "count"), [("k", 1100), ("k" * 1100, 1)], ids=["parameters", "name"])
def test_a_symbol_too_long_for_the_demangler_keeps_its_name_and_types(name, count):
    parameters = ", ".join(["const float*", *["char"] * count])
    kernels = kernels_of(f"namespace outer {{ __global__ void {name}({parameters}) {{}} }}")
    assert find_kernel(kernels, name, "k.cu").signature == f"outer::{name}({parameters})"


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """Lists the runs of NVRTC, from an empty cache."""
    done, run = [], nvrtc.run
    monkeypatch.setenv("CUORE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(nvrtc, "run", lambda source, flags: done.append(flags) or run(source, flags))
    return done


PLAIN = r"""
#define WIDTH 3 * 3
#ifdef NEVER
__device__ int helper() { return 1; }
#endif
__constant__ float weights[WIDTH] = {1, 2}; __device__ const short table[2][3] = {}; __device__ int* where;
static __device__ unsigned long long total = 7;
__device__ float2 points[WIDTH];
extern "C" __global__ void __launch_bounds__(WIDTH) first(
    const float* __restrict__ a, float const* const b,  // a comment, with a ; and a {
    unsigned c, long long int d, const size_t e, unsigned char** f, uint4 g, signed char h, void* i, bool j
) { total += table[c][d]; }
extern "C" { __global__ void second(short unsigned* a, const double4* b) {} }"""
RECORDS = """
struct Pair { float a; int b; }; typedef struct { char c[3]; } Tag; enum class Mode : unsigned char { on };
__device__ Pair pairs[4];
extern "C" __global__ void k(Pair a, const Tag* b, Mode c) {}"""


@pytest.mark.parametrize(("text", "count"), [(PLAIN, 1), (RECORDS, 2)], ids=["numbers", "records"])
def test_plain_declarations_are_read_as_the_compiler_reads_them_in_fewer_passes(passes, text, count):
    read = compile_source(Source(text), "sm_90", "ptx")
    assert len(passes) == count
    asked = compile_source(Source(f"#if 1\n{text}\n#endif"), "sm_90", "ptx")
    assert len(passes) > 2 * count
    assert read.kernels == asked.kernels
    assert [replace(each, symbol="") for each in read.variables] == [
        replace(each, symbol="") for each in asked.variables
    ]


@pytest.mark.parametrize(
    "text",
    [
        '#define float double\nextern "C" __global__ void k(float* x) {}',
        (
            '#if 0\nextern "C" __global__ void k(float* x) {}\n#else\n'
            'extern "C" __global__ void k(double* x) {}\n#endif'
        ),
        'extern "C" __global__ void k(\n#if 0\nfloat\n#else\ndouble\n#endif\n* x) {}',
        'namespace a { using float2 = double; extern "C" __global__ void k(float2* x) {} }',
        '#if 1\nnamespace a {\n#endif\nusing float2 = double; extern "C" __global__ void k(float2* x) {} }',
        (
            '// \\\nextern "C" __global__ void k(float* x) {}\n'
            'typedef double real; extern "C" __global__ void k(real* x) {}'
        ),
        '__global__ void k(float* x);\n#define K k\nextern "C" __global__ void K(double* x) {}',
    ],
)
def test_a_declaration_that_may_mean_something_else_is_left_to_the_compiler(text):
    [kernel] = kernels_of(text)
    assert kernel.signature == "k(double*)"


def test_a_template_instance_asks_nothing_that_its_module_has_asked(passes):
    text = f"{RECORDS}\ntemplate <class T> __global__ void fill(T* x) {{}}"
    base = compile_source(Source(text), "sm_90", "ptx")
    passes.clear()
    instance = compile_source(Source(text, name_expressions=("fill<int>",)), "sm_90", "ptx")
    assert len(passes) == 1
    assert {each.signature for each in set(instance.kernels) - set(base.kernels)} == {"fill<int>(int*)"}
    assert instance.variables == base.variables
