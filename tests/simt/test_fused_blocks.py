"""Neighbouring blocks run as one only where no thread can tell, and faults still name the real thread."""

import numpy as np
import pytest

import cuore
from cuore.simt import pipeline

PLACE = """
    [[maybe_unused]] int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    [[maybe_unused]] int z = blockIdx.z * blockDim.z + threadIdx.z;"""
INDICES = {0: "(z * h + y) * w + x", 1: "(z * w + x) * h + y", 2: "(y * w + x) * d + z"}


def kernel(body, attribute=""):
    return cuore.compile(
        f"__global__ void {attribute} k(int* out, int w, int h, int d) {{ {PLACE} {body} }}"
    ).k


@pytest.fixture
def axes(cpu, monkeypatch):
    """The fused axis of each kernel that is compiled, or None."""
    chosen, choose = [], pipeline.choose_fusion

    def watch(*arguments):
        fusion = choose(*arguments)
        chosen.append(fusion and fusion.axis)
        return fusion

    monkeypatch.setenv("CUORE_CACHE_MAX_MB", "0")
    monkeypatch.setattr(pipeline, "choose_fusion", watch)
    return chosen


@pytest.mark.parametrize(
    ("axis", "block", "grid"),
    [
        (0, (4, 4, 4), (11, 3, 2)),
        (0, (10, 10, 1), (907, 2, 1)),
        (0, (100, 1, 1), (5, 1, 3)),
        (0, (1, 1, 1), (77, 2, 2)),
        (0, (64, 2, 1), (1, 5, 1)),
        (1, (16, 16, 1), (3, 301, 2)),
        (2, (3, 2, 7), (2, 3, 9)),
    ],
)
def test_every_thread_runs_once(axes, axis, block, grid):
    w, h, d = np.multiply(block, grid).tolist()
    index, out = INDICES[axis], np.zeros(w * h * d, "i4")
    kernel(f"atomicAdd(&out[{index}], x + 10007 * y + 1000003 * z + 1);")[grid, block](out, w, h, d)
    x, y, z = np.indices((w, h, d))
    np.testing.assert_array_equal(out[eval(index)], x + 10007 * y + 1000003 * z + 1)
    assert axes == [axis]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("threadIdx.x", "x % 8"),
        ("blockIdx.x", "x // 8"),
        ("blockIdx.x * 4 + threadIdx.x", "x // 8 * 4 + x % 8"),
        ("__shfl_sync(~0u, x, 1)", "x // 8 * 8 + 1"),
    ],
)
def test_a_kernel_that_can_tell_its_block_is_not_fused(axes, value, expected):
    out = np.zeros((8, 40), "i4")
    kernel(f"out[y * w + x] = {value};")[(5, 2), (8, 4)](out, 40, 8, 1)
    assert (out == eval(expected, {"x": np.arange(40)})).all()
    assert axes == [None]


def test_a_long_index_and_the_other_axes_indices_are_no_obstacle(axes):
    out = np.zeros((8, 40), "i4")
    kernel("out[y * w + ((size_t)blockIdx.x * 8 + threadIdx.x)] = blockIdx.y + 9 * threadIdx.y;")[
        (5, 2), (8, 4)
    ](out, 40, 8, 1)
    assert (np.arange(8) // 4 + 9 * (np.arange(8) % 4) == out.T).all()
    assert axes == [0]


def test_a_launch_in_clusters_runs_each_block_by_itself(axes):
    out = np.zeros((48, 20), "i4")
    kernel("out[x * h + y] += x - y;", "__cluster_dims__(2, 1, 1)")[(4, 2), (12, 10)](out, 48, 20, 1)
    np.testing.assert_array_equal(out, np.subtract(*np.indices(out.shape)))
    assert axes == [1]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_fault_names_the_block_and_the_thread(axes, axis):
    body = f"out[{INDICES[axis]} + (x == 37 && y == 29 ? d : 0)] = 1;"
    with pytest.raises(
        cuore.KernelFaultError,
        match=r"block \[3,4,0\], thread \[7,5,0\]",
    ):
        kernel(body)[(5, 7), (10, 6)](np.zeros(50 * 42, "i4"), 50, 42, 1 << 28)
    assert axes == [axis]


REVERSE = """
    __shared__ int tile[1024];
    int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int size = blockDim.x * blockDim.y * blockDim.z, *own = out + blockIdx.x * size + t, kept = *own;
    tile[t] = kept;
    __syncthreads();
    own[blockIdx.x == w && t == h ? d : 0] = tile[size - 1 - t] + 1000 * kept;"""


@pytest.mark.parametrize("attribute", ["", "__cluster_dims__(2, 1, 1)"])
@pytest.mark.parametrize("block", [(10, 10, 1), (20, 3, 2), (33, 31, 1)])
def test_threads_of_padded_rows_keep_their_registers_over_a_barrier(cpu, block, attribute):
    start = np.arange(4 * np.prod(block), dtype="i4").reshape(4, -1)
    out = start.copy()
    kernel(REVERSE, attribute)[4, block](out, 0, 0, 0)
    np.testing.assert_array_equal(out, start[:, ::-1] + 1000 * start)


def test_a_fault_in_a_padded_row_names_the_thread(cpu):
    with pytest.raises(cuore.KernelFaultError, match=r"block \[2,0,0\], thread \[7,5,0\]"):
        kernel(REVERSE)[4, (10, 10)](np.zeros(400, "i4"), 2, 57, 1 << 28)
