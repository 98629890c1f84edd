"""`cuore.trace`."""

import numpy as np
import pytest

import cuore

SOURCE = """\
__device__ int calls;
__global__ void total(const float* x, const int* lengths, float* y) {
    __shared__ float sums[64];
    int t = threadIdx.y * 16 + threadIdx.x;
    float sum = 0;
#pragma unroll 1
    for (int j = 0; j < lengths[t]; ++j)
        sum += x[blockIdx.x + j];
    sums[t] = sum;
    __syncthreads();
    if (t == 37 && blockIdx.x == 1)
        atomicAdd(&calls, 5);
    y[t] = sums[63 - t];
}
__global__ void __cluster_dims__(2) greet() {
    __shared__ int box[32];
    *(volatile int*)__cluster_map_shared_rank(box + threadIdx.x, 1 - blockIdx.x) = 7 + blockIdx.x;
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;");
}"""


@pytest.fixture
def module(cpu):
    return cuore.compile(SOURCE, name="total.cu")


def run(module, y=None):
    x, lengths = np.arange(8, dtype="f4") + 0.5, np.arange(64, dtype="i4") % 5
    module.total[3, (16, 4)](x, lengths, np.zeros(64, "f4") if y is None else y)


def test_it_lists_one_threads_lines_and_accesses(module, capsys):
    with cuore.trace(block=1, thread=(5, 2)) as traced:
        run(module)
    (launch,) = traced.launches
    assert [(line.line, str(each)) for line in launch.lines for each in line.accesses] == [
        (7, "load   global lengths[37] = 2"),
        (8, "load   global x[1] = 1.5"),
        (8, "load   global x[2] = 2.5"),
        (9, "store  shared sums[37] = 4.0"),
        (12, "atomic global calls with 5, was 0"),
        (13, "load   shared sums[26] = 1.5"),
        (13, "store  global y[37] = 1.5"),
    ]
    assert (launch.lines[0].file, launch.lines[0].line, launch.note) == ("total.cu", 4, None)
    assert capsys.readouterr().out == f"{traced}\n"
    assert "8  sum += x[blockIdx.x + j];\n           load   global x[1] = 1.5\n" in str(traced)


def test_lines_that_the_thread_skips_are_left_out(module, capsys):
    with cuore.trace(show=False) as traced:
        run(module)
    assert {7, 9, 10, 13} <= {line.line for line in traced.launches[0].lines} <= {*range(15)} - {8, 12}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("block", [0, 1])
def test_it_follows_a_thread_of_a_cluster(module, block):
    with cuore.trace(block=block, thread=3) as traced:
        module.greet[2, 32]()
    assert [str(each) for line in traced.launches[0].lines for each in line.accesses] == [
        f"store  shared box[3] in the cluster's block {1 - block} = {7 + block}"
    ]


def test_it_names_the_member_of_an_arguments_element(cpu):
    source = """struct Body { double mass; short ages[2]; };
    __global__ void fill(Body* bodies, float2* points, int (*table)[4]) {
        bodies[2].ages[1] = -3;
        points[1] = {1, 2};
        points[3].y = 4;
        table[1][2] = 5;
    }"""
    module = cuore.compile(source)
    with cuore.trace() as traced:
        module.fill[1, 1](np.zeros(3, module.dtype("Body")), np.zeros(8, "f4"), np.zeros(8, "i4"))
    assert [(each.target, each.stored) for line in traced.launches[0].lines for each in line.accesses] == [
        ("bodies[2].ages[1]", (-3,)),
        ("points[1]", (1, 2)),
        ("points[3].y", (4,)),
        ("table[1][2]", (5,)),
    ]


def test_it_ends_at_the_access_that_faults(module):
    with pytest.raises(cuore.KernelFaultError), cuore.trace() as traced:
        run(module, y=0)
    (launch,) = traced.launches
    assert (str(launch.lines[-1].accesses[-1]), launch.note[:17]) == (
        "store  global 0x0 (4 bytes)",
        "the launch failed",
    )


@pytest.mark.parametrize(
    ("options", "note"),
    [({"block": 3}, "no such thread"), ({"thread": 16}, "no such thread"), ({"limit": 2}, "raise `limit`")],
)
def test_it_says_why_a_trace_is_short(module, options, note):
    with cuore.trace(**options) as traced:
        run(module)
    assert len(traced.launches[0].lines) <= 2
    assert note in traced.launches[0].note


@pytest.mark.parametrize("options", [{"block": -1}, {"thread": "a"}, {"thread": (1, 2, 3, 4)}, {"limit": 0}])
def test_a_bad_request_is_refused_by_name(options):
    with (
        pytest.raises(cuore.InvalidValueError, match=f"^{next(iter(options))} must be"),
        cuore.trace(**options),
    ):
        pass


def test_traces_do_not_nest(cpu):
    with cuore.trace(), pytest.raises(cuore.InvalidValueError, match="already open"), cuore.trace():
        pass
