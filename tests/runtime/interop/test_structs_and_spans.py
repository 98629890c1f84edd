"""Dicts fill structs, and arrays fill spans and mdspans, by the rules of any other argument."""

import array
import functools
import gc
import pickle
import weakref

import numpy as np
import pytest

import cuore
from cuore import ArgumentError, LaunchConfig, launch

STRUCTS = r"""
struct Base { short id; };
struct Inner { float3 at; const int* offsets; };
struct Params { const float* x; float* y; float a; int n; };
struct Rich : Base {
    Inner inner;
    union { int count; float mass; };
    unsigned low : 3; int high : 7; bool flag;
    float weights[2][2];
    const float* planes[2];
    Inner more[2];
    char name[4];
    const float* const* table;
};
struct One { int* only; };
__constant__ Params constants;

__global__ void saxpy(Params p) { if (threadIdx.x < p.n) p.y[threadIdx.x] += p.a * p.x[threadIdx.x]; }
__global__ void from_constants() { constants.y[threadIdx.x] = constants.a * constants.x[threadIdx.x]; }
__global__ void one(One o) { o.only[threadIdx.x] = 7; }
__global__ void rich(const __grid_constant__ Rich r, double* out) {
    double all[] = {(double)r.id, r.inner.at.z, (double)r.inner.offsets[1], r.mass, (double)r.low,
                    (double)r.high, (double)r.flag, r.weights[1][0], *r.planes[1], r.more[1].at.y,
                    (double)r.name[1], (double)r.name[3], *r.table[1]};
    for (double each : all) *out++ = each;
}
"""
SPANS = r"""
#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <cuda/std/span>
using namespace cuda::std;
template <class T, class L = layout_right, class I = int> using Matrix = mdspan<T, dextents<I, 2>, L>;
using Columns = layout_left;
using TwoByThree = extents<int, 2, 3>;
struct Views { span<const float> in; mdspan<float, TwoByThree, layout_left> out; };
struct Aliased { mdspan<double, TwoByThree, Columns> m; };
__global__ void aliased(Aliased, Matrix<float>) {}

#define COPY(name, From, To) __global__ void name(From from, To to) {       \
    for (int i = 0; i < from.extent(0); ++i)                                \
        for (int j = 0; j < from.extent(1); ++j) to(i, j) = from(i, j) + 1; }
typedef Matrix<const float, layout_stride, long> AnyIn;
typedef Matrix<float, layout_stride> AnyOut;
typedef Matrix<const float, layout_left> Left;
typedef Matrix<const float, layout_stride, signed char> Tiny;
typedef mdspan<const float, extents<size_t, dynamic_extent, 3>> RowsOf3;
COPY(strided, AnyIn, AnyOut)
COPY(right, Matrix<const float>, Matrix<float>)
COPY(left, Left, AnyOut)
COPY(tiny, Tiny, AnyOut)
COPY(rows_of_3, RowsOf3, AnyOut)
__global__ void ys(mdspan<const float3, dextents<int, 1>, layout_stride> points, span<float> out) {
    for (int i = 0; i < out.size(); ++i) out[i] = i < points.extent(0) ? points(i).y : -1;
}
__global__ void sizes(span<const float2> pairs, span<int, 2> out) { out[0] = pairs.size(); out[1] = 5; }
__global__ void views(Views v) { for (int i = 0; i < 6; ++i) v.out(i / 3, i % 3) = v.in[i]; }
__global__ void arrays(array<short, 2> values, array<float*, 2> to) { *to[1] = values[1]; }
__global__ void beyond(AnyOut m) { m.data_handle()[m.mapping().required_span_size()] = 1; }
"""


@functools.cache
def compiled(source, backend):
    return cuore.compile(source)


@pytest.fixture
def structs(device):
    return compiled(STRUCTS, device.backend)


@pytest.fixture
def spans(device):
    return compiled(SPANS, device.backend)


def params(**changes):
    return {"x": np.arange(4, dtype="f4"), "y": np.ones(4, "f4"), "a": 2, "n": 3} | changes


def rich(**changes):
    inner = {"at": (1, 2, 3), "offsets": np.array([4, 5], "i4")}
    planes = [np.array([6], "f4"), cuore.to_device(np.array([7], "f4"))]
    values = {"id": -8, "inner": inner, "mass": 0.5, "low": 5, "high": -60, "flag": True}
    more = [inner, {"at": {"z": 0, "y": 9, "x": 0}, "offsets": None}]
    values |= {"weights": np.array([[1.0, 2], [3, 4]]), "planes": planes, "more": more, "name": b"ab"}
    return {name: value for name, value in (values | {"table": planes} | changes).items() if value is not ...}


def test_a_dict_fills_a_struct_on_every_route(device, structs):
    x, y = cuore.to_device(np.arange(4, dtype="f4")), cuore.zeros(4, "f4")
    values, config, stream = params(x=x, y=y), LaunchConfig(grid=1, block=4), device.create_stream()
    structs.saxpy[1, 4](dict(reversed(values.items())))
    structs.saxpy.over(4)(values)
    launch(stream, config, structs.saxpy, values)
    cuore.capture(structs.saxpy[1, 4], values).launch(stream)
    definition = cuore.graph.GraphDefinition()
    definition.launch(config, structs.saxpy, values)
    definition.instantiate().launch(stream)
    assert y.to_numpy().tolist() == [0, 10, 20, 0]


def test_host_arrays_in_a_dict_have_their_results_on_return(structs):
    values, only = params(), np.zeros(2, "i4")
    structs.saxpy[1, 4](values)
    structs.one[1, 2]({"only": only})
    assert (values["y"].tolist(), only.tolist()) == ([1, 3, 5, 1], [7, 7])


def test_every_kind_of_field_arrives(structs):
    out = np.zeros(13)
    structs.rich[1, 1](rich(), out)
    assert out.tolist() == [-8, 3, 5, 0.5, 5, -60, 1, 3, 7, 9, ord("b"), 0, 7]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flag": ..., "id": ...}, r"argument 1 \(Rich\) got a dict that lacks the fields 'id', 'flag'"),
        ({"flag": ..., "flags": 1}, "unknown field 'flags'; did you mean 'flag'"),
        ({"mass": ...}, "lacks the field 'count' or 'mass'"),
        ({"count": 1}, "'count', 'mass', which share a union"),
        ({"id": 1 << 15}, r"field id \(short\) got 32768, which is out of range"),
        ({"id": 0.5}, "not a whole number"),
        ({"low": 8}, "field low .* out of range for 3 bits"),
        ({"high": -65}, "field high .* out of range for 7 bits"),
        ({"inner": {"at": (1, 2, 3)}}, r"field inner \(Inner\) got a dict that lacks the field 'offsets'"),
        ({"inner": {"at": (1, 2), "offsets": None}}, r"field inner.at \(float3\) got 2 numbers, not 3"),
        (
            {"inner": {"at": (1, 2, 3), "offsets": np.zeros(2)}},
            r"inner.offsets \(const int\*\) got a float64",
        ),
        ({"inner": [1, 2]}, "got a list; pass a dict of its fields"),
        ({"weights": [1, 2, 3, 4]}, r"field weights \(float\[2\]\[2\]\) got 4 items, not 2"),
        ({"weights": np.ma.masked_equal(np.eye(2), 0)}, "masked array"),
        (
            {"planes": [None, np.zeros(4, "f4")[::2]]},
            "field planes .* item 1 is an array that is not C-contig",
        ),
        ({"planes": np.zeros((2, 1), "f4")}, "field planes .* got an array; pass a list of 2 items"),
        ({"name": b"hello"}, "field name .* 5 bytes, not 4"),
    ],
)
def test_a_dict_that_does_not_fit_is_refused_by_field(structs, changes, message):
    with pytest.raises(ArgumentError, match=message):
        structs.rich[1, 1](rich(**changes), np.zeros(13))


def test_arrays_in_a_dict_are_ordered_and_kept(device, structs, gate):
    first, second = device.create_stream(), device.create_stream()
    x, y = cuore.to_device(np.ones(4, "f4")), cuore.zeros(4, "f4")
    structs.saxpy[1, 4](params(x=x, y=y, n=0))
    device.sync()
    gate.hold(first)
    structs.saxpy[1, 4, first](params(x=x, y=y))
    del x
    gc.collect()
    z = cuore.zeros(4, "f4", stream=second)
    structs.saxpy[1, 4, second](params(x=y, y=z))
    assert not second.record().is_done
    gate.open()
    assert z.to_numpy().tolist() == [4, 4, 4, 0]


def test_a_graph_keeps_the_arrays_of_a_dict_and_refuses_pageable_ones(structs):
    y = cuore.zeros(4, "f4")
    graph = cuore.capture(structs.saxpy[1, 4], params(x=cuore.to_device(np.ones(4, "f4")), y=y))
    others = [cuore.to_device(np.full(4, 9, "f4")) for _ in range(4)]
    graph.launch(y.device.default_stream)
    assert (y.to_numpy().tolist(), len(others)) == ([2, 2, 2, 0], 4)
    with pytest.raises(cuore.InvalidValueError, match="pageable"):
        cuore.capture(structs.saxpy[1, 4], params())


def test_a_dict_fills_a_variable_which_keeps_its_arrays(device):
    module, x, y = cuore.compile(STRUCTS), cuore.to_device(np.arange(4, dtype="f4")), cuore.zeros(4, "f4")
    module.globals["constants"] = params(x=x, y=y)
    alive = weakref.ref(x)
    del x
    module.from_constants[1, 4]()
    assert alive() is not None
    assert y.to_numpy().tolist() == [0, 2, 4, 6]
    with pytest.raises(ArgumentError, match=r"constants \(Params\) got an array in the host's pageable"):
        module.globals["constants"] = params()


def test_autograd_sees_a_write_through_a_dict(structs):
    torch = pytest.importorskip("torch")
    x, y = torch.ones(4), torch.ones(4)
    structs.saxpy[1, 4](params(x=x, y=y))
    assert (x._version, y._version > 0, y.tolist()) == (0, True, [3, 3, 3, 1])


def test_the_store_guard_and_the_checker_see_arrays_in_a_dict(cpu):
    module, whole = compiled(STRUCTS, "cpu"), np.zeros(8, "f4")
    with pytest.raises(cuore.KernelCheckError, match=r"index 2 of argument p\.y \(2 elements"), cuore.check():
        module.saxpy[1, 4](params(y=whole[:2]))
    cpu.reset()
    with pytest.raises(cuore.KernelFaultError):
        module.saxpy[1, 4](params(y=whole[:2]))
    assert not whole[2:].any()


VIEWS = {
    "whole": lambda a: a[:3, :4].copy(),
    "window": lambda a: a[1:4, 2:6],
    "stepped": lambda a: a[::2, 1::2],
    "transposed": lambda a: a[:4, :3].T,
    "row": lambda a: a[2][None],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("place", [np.array, cuore.to_device], ids=["host", "device"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_layout_stride_takes_any_view_and_leaves_the_rest(spans, view, place):
    values = np.arange(48, dtype="f4").reshape(6, 8)
    source, whole = place(values), place(-values)
    to = view(whole)
    spans.strided[1, 1](view(source), to)
    assert np.array_equal(np.asarray(to), view(values) + 1)
    assert (np.asarray(whole) > 0).sum() == (0 if view is VIEWS["whole"] else to.size)


def test_each_layout_and_kind_of_extent(spans):
    values = np.arange(6, dtype="f4").reshape(2, 3)
    for kernel, given in [("right", values), ("left", np.asfortranarray(values)), ("rows_of_3", values)]:
        spans[kernel][1, 1](given, out := np.zeros((2, 3), "f4"))
        assert np.array_equal(out, values + 1)
    spans.strided[1, 1](np.broadcast_to(values[1], (2, 3)), out)
    assert out.tolist() == [[4, 5, 6]] * 2
    spans.views[1, 1]({"in": values, "out": (out := np.zeros((2, 3), "f4", order="F"))})
    assert np.array_equal(out, values)


def test_spans_count_elements_and_not_numbers(spans):
    points, out, sizes = np.arange(12, dtype="f4").reshape(4, 3), np.zeros(3, "f4"), np.zeros(2, "i4")
    spans.ys[1, 1](points[::2], out)
    assert out.tolist() == [1, 7, -1]
    for pairs in (np.zeros((3, 2), "f4"), array.array("f", [0] * 6), cuore.zeros(6, "f4").buffer):
        spans.sizes[1, 1](pairs, sizes)
        assert sizes.tolist() == [3, 5]


def test_tensors_pass_with_their_strides_and_pickles_keep_the_types(spans):
    torch = pytest.importorskip("torch")
    source, out = torch.arange(6.0).reshape(2, 3), torch.zeros(2, 3)
    pickle.loads(pickle.dumps(spans)).strided[1, 1](source.T, out.T)
    assert torch.equal(out, source + 1)
    with pytest.raises(ArgumentError, match="broadcast array, whose elements overlap"):
        spans.strided[1, 1](source, torch.zeros(3).expand(2, 3))


def matrix(*shape):
    return np.zeros(shape or (2, 3), "f4")


@pytest.mark.parametrize(
    ("kernel", "given", "message"),
    [
        (
            "right",
            matrix(6),
            r"\(mdspan<const float, extents<int, dynamic_extent, dynamic_extent>>\) got an ",
        ),
        ("right", matrix(1, 2, 3), r"an array of 3 dimensions \(1, 2, 3\), not 2"),
        ("right", np.zeros((2, 3)), 'a float64 array; convert it with .astype\\("float32"\\)'),
        ("right", np.zeros((2, 3), "i4"), "an int32 array"),
        ("right", matrix(3, 2).T, "not C-contiguous, as layout_right needs"),
        ("right", np.ma.masked_equal(matrix(), 0), "a masked array"),
        ("right", [[1.0]], "got a list; pass an array"),
        ("right", None, "got None; pass an array"),
        ("right", 4096, "got an int; pass an array"),
        ("left", matrix(), "not in Fortran order"),
        ("strided", matrix()[::-1], "negative stride"),
        ("strided", np.zeros((2, 3), "f4,u1")["f0"], "not whole elements"),
        ("tiny", matrix(3, 60), "needs indices up to 180, and its index type ends at 127"),
        ("rows_of_3", matrix(3, 2), "whose axis 1 must be 3 long"),
        ("aliased", {"m": np.zeros((2, 3))}, "its layout is spelled Columns"),
        ("ys", matrix(3), "pass one of 2 dimensions, with the 3 numbers of each float3"),
        ("ys", matrix(3, 4)[:, :3], "strides part the numbers of a float3"),
        ("sizes", matrix(3), "12 bytes are not whole elements of float2"),
        ("sizes", matrix(8)[::2], r"\(span<const float2>\) got an array that is not C-contiguous"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(spans, kernel, given, message):
    with pytest.raises(ArgumentError, match=f"argument 1 .*{message}"):
        spans[kernel][1, 1](given, matrix())


def test_outputs_must_be_writable_and_of_a_fixed_extent(spans):
    with pytest.raises(ArgumentError, match=r"argument 2 .* a read-only array"):
        spans.right[1, 1](matrix(), np.frombuffer(bytes(24), "f4").reshape(2, 3))
    with pytest.raises(ArgumentError, match=r"argument 2 .* has 3 elements, not 2"):
        spans.sizes[1, 1](matrix(2), np.zeros(3, "i4"))


def test_a_strided_array_ends_at_its_last_element(cpu):
    module, whole = compiled(SPANS, "cpu"), matrix(4, 4)
    with pytest.raises(cuore.KernelCheckError, match="index 6 of argument m "), cuore.check():
        module.beyond[1, 1](whole[:2, :2])
    cpu.reset()
    with pytest.raises(cuore.KernelFaultError):
        module.beyond[1, 1](whole[:2, :2])
    assert not whole.any()


def test_a_list_fills_a_std_array(spans):
    out = np.zeros(1, "f4")
    spans.arrays[1, 1]((1, -2), [None, out])
    assert out[0] == -2
    with pytest.raises(ArgumentError, match="3 items, not 2"):
        spans.arrays[1, 1]([1, 2, 3], [None, out])
    with pytest.raises(ArgumentError, match="pass a list of 2 items"):
        spans.arrays[1, 1](1, [None, out])
