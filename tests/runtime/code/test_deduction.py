"""A template that is launched by its bare name takes its arguments from the launch's."""

import ctypes
import functools
import pickle

import numpy as np
import pytest

import cuore
from cuore import ArgumentError, LaunchConfig, launch
from cuore.compiler.reflection.templates import read_templates
from cuore.runtime.code.template import KernelTemplate
from cuore.runtime.interop.deduction import Vocabulary, spellings_for

SOURCE = r"""
template <class To, class From>
__global__ void cast(const From* __restrict__ x, To* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
}
namespace blas { template <typename T> __global__ void scale(T a, T* x) { x[threadIdx.x] *= a; } }
template <int N, class T> __global__ void add(T* x) { x[threadIdx.x] += N; }
struct Pair { int a; float b; };
template <class T> __global__ void swap(T* x) { T first = x[0]; x[0] = x[1]; x[1] = first; }
"""
f4, f8, i4 = (np.zeros(2, dtype) for dtype in ("f4", "f8", "i4"))


@functools.cache
def compiled(backend):
    return cuore.compile(SOURCE)


@pytest.fixture
def module(device):
    return compiled(device.backend)


def test_the_arrays_choose_the_instance(module):
    y = np.zeros(2, "i4")
    module.cast[1, 2](np.array([1.5, 2.5]), y, 2)
    assert y.tolist() == [1, 2]
    assert module.cast.deduce(f8, y, 2) is module["cast<int, double>"]
    assert module.cast.deduce(y, f8, 2).name == "cast<double, int>"
    module["add<3>"][1, 2](y)
    assert y.tolist() == [4, 5]
    assert module["cast<auto, double>"].deduce(f8, y, 2) is module["cast<int, double>"]
    with pytest.raises(ArgumentError, match=r'no argument tells N; .* module\["add<N, int>"\]'):
        module["add<auto, int>"][1, 2](y)
    with pytest.raises(ArgumentError, match="auto stands for one parameter"):
        module["swap<auto, auto>"][1, 1](y)


def test_every_route_deduces(device, module):
    x, config, stream = (
        cuore.to_device(np.ones(2, "f4")),
        LaunchConfig(grid=1, block=2),
        device.create_stream(),
    )
    module.scale[1, 2](2, x)
    launch(stream, config, module["blas::scale"], 2.0, x)
    cuore.capture(module.scale[1, 2], 2, x).launch(stream)
    definition = cuore.graph.GraphDefinition()
    definition.launch(config, module.scale, 2, x)
    definition.instantiate().launch(stream)
    pickle.loads(pickle.dumps(module.scale))[1, 2](2, x)
    module.cast.over(2)(x, y := np.zeros(2), 2)
    assert y.tolist() == [32, 32]


def test_records_and_types_whose_header_the_source_lacks(module):
    pairs, halves = np.array([(1, 2), (3, 4)], module.dtype("Pair")), np.array([1, 2], "f2")
    module.swap[1, 1](pairs)
    module.swap[1, 1](halves)
    assert (pairs.tolist(), halves.tolist()) == ([(3, 4), (1, 2)], [2, 1])


def test_the_instance_checks_the_arguments_as_any_kernel_does(module):
    with pytest.raises(ArgumentError, match=r"cast<int, double>: argument 3 \(int\) got 2.5"):
        module.cast[1, 2](f8, i4, 2.5)


def test_a_template_has_no_code_of_its_own(module):
    assert (repr(module["add<3>"]), "cast" in dir(module)) == ("<Kernel add<3, ...>>", True)
    with pytest.raises(cuore.InvalidValueError, match=r'is a template; .* module\["cast<To, From>"\]'):
        module.cast.attributes.num_regs  # noqa: B018


def deduced(text, *args):
    """The name of the instance, with no compiler."""
    templates = read_templates([text])
    kernels = [each for each in templates if each.parameters is not None]
    structs = [each for each in templates if each.parameters is None]
    vocabulary = Vocabulary(structs, spellings_for([text]), lambda dtype: None)
    template = KernelTemplate._declared(kernels, (), vocabulary, lambda name: name)
    assert template.deduce(*args) == template.deduce(*args)
    return template.deduce(*args)


def kernel(own, parameters):
    return f"template <{own}> __global__ void k({parameters}) {{}}"


@pytest.mark.parametrize(
    ("own", "parameters", "args", "expected"),
    [
        ("class T", "T a, T const *const x", (np.float64(2), f4), "float"),
        ("class T", "T a, T b", (1, 2.5), "double"),
        ("class T", "T a, T b", (2.5, np.float32(1)), "float"),
        ("class T", "T a, T b", (True, 1 << 40), "long long"),
        ("class T", "T a", (ctypes.c_ushort(1),), "unsigned short"),
        ("class T", "T a", (np.array(1, "f4"),), "float"),
        ("class T", "T* x, T a", (4096, np.int8(1)), "signed char"),
        ("class T", "T* x, T* y", (None, memoryview(i4)), "int"),
        ("class T", "T x[], T (*y)[2], T** z", (f8, f8, [None, f8]), "double"),
        ("class T", "T* const* z", ([f4],), "float"),
        ("class In, class Out", "In x, Out y", (np.broadcast_to(f4, 2), f8), "const float*, double*"),
        ("class T", "cuda::std::complex<T>* z", (np.zeros(1, "c8"),), "float"),
        ("class T", "cuda::std::span<const T> x, Matrix<T> y", (f8, f8), "double"),
        ("class T", "typename Wider<T>::type* y, T* x", (f8, f4), "float"),
        ("class T, int N = (3 > 2), class = void", "T* x, int n = 1", (f4, 1), "float"),
        ("int N = 1 << 3, class T", "T* x", (f4,), "1 << 3, float"),
        ("class T, class S = T", "T* x, S a", (f4, 1), "float, int"),
        ("class T, class... Ts", "T* x, Ts... rest", (f4, 1, 2.0), "float, int, double"),
        ("class T", "T* x /* int64_t, as in (a, b) */", (np.zeros(1, "i8"),), "int64_t"),
        (
            "class T, class E, class L",
            "mdspan<T, E, L> m",
            (np.zeros((3, 2), "f4").T,),
            "float, cuda::std::dextents<long long, 2>, cuda::std::layout_left",
        ),
    ],
)
def test_what_each_declaration_deduces(device, own, parameters, args, expected):
    assert deduced(kernel(own, parameters), *args) == f"k<{expected}>"


def test_declarations_as_they_are_written(device):
    text = r"""
    #include <template>
    // template <class T> __global__ void k(T unused);
    template <class V> struct alignas(8) Params { int n; const V *x, *y; V a = 1;
        __device__ V f() { return a; } };
    namespace outer::inner { namespace {
    template <typename T, typename I>
    static __global__ std::enable_if_t<(sizeof(T) > 1)> __launch_bounds__(256, 2)
    k(const __grid_constant__ Params<T> p, I* index);
    template <> __global__ void k<char, char>(Params<char> p, char* index) {}
    template <class T> __global__ void k(T* only) {}
    } }"""
    assert deduced(text, {"n": i4, "a": 2, "x": None, "y": f4}, i4) == "outer::inner::k<float, int>"
    assert deduced(text, f8) == "outer::inner::k<double>"


@pytest.mark.parametrize(
    ("own", "parameters", "args", "message"),
    [
        ("class T", "T* x, T* y", (f4, f8), "argument 1 makes T float, and argument 2 makes it double"),
        ("class T", "T* x, T a", (4096, 2.0), r'argument 1 is memory of no type, .* module\["k<T>"\]'),
        ("class T, int N", "T* x", (f4,), r'no argument tells N; .* module\["k<T, N>"\]'),
        ("class T", "T* x", (np.zeros(1, "i4,f4"),), "names no C.. type"),
        ("class T", "T* x", (f4, 1), "k<...>: expected 1 argument, got 2"),
    ],
)
def test_what_cannot_be_deduced_is_refused(device, own, parameters, args, message):
    with pytest.raises(ArgumentError, match=message):
        deduced(kernel(own, parameters), *args)
