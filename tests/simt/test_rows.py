"""A thread for each row: accesses that are joined after a test, replayed gathers, and ragged loops."""

import itertools

import numpy as np
import pytest

import cuore

SOURCE = r"""
__global__ void running_sum(const int* in, int* out, int shift, int n, int rows) {
    int row = threadIdx.x, total = 0;
    out += row % 3 == 1 ? shift : 0;
    if (row < rows)
        for (int j = 0; j < n; j++) out[row * (n + 4) + j] = total += in[row * (n + 4) + j];
}
__global__ void products(const int* x, const int* weights, int* y, int n, int outputs, int pitch) {
    int row = threadIdx.x;
    for (int o = 0; o < outputs; o++) {
        int sum = 0;
        if ((row + o) % 5)
            for (int j = 0; j < n; j++) sum += weights[o * n + j] * x[row * n + j];
        y[row * pitch + o] = sum;
    }
}
__global__ void ragged(const int* start, const int* column, const float* value, const float* x, float2* out,
                       int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0, count = 0;
    for (int j = start[row]; j < start[row + 1] && sum <= 99; j++) sum += value[j] + x[column[j]], count++;
    out[row] = {sum, count};
}
__global__ void wrapping(const unsigned char* data, unsigned first, unsigned pitch, unsigned* out) {
    unsigned i = first + threadIdx.x * pitch;
    out[threadIdx.x] = data[i] + 3 * data[i + 1] + 5 * data[i + 2] + 7 * data[i + 3];
}"""


@pytest.fixture
def module(device, isa):
    return cuore.compile(SOURCE)


def test_a_row_that_overlaps_another_in_some_lanes_is_taken_in_order(module):
    rows, n = 45, 11
    for shift in range(5):
        memory = np.random.default_rng(shift).integers(0, 99, (rows, n + 4), "i4")
        on_device = cuore.to_device(memory)
        module.running_sum[1, 64](on_device, on_device, shift, n, rows)
        for number, row in enumerate(memory):
            total = 0
            for j in range(n):
                row[j + shift * (number % 3 == 1)] = total = total + row[j]
        np.testing.assert_array_equal(on_device.to_numpy(), memory)
        source, out = memory % 7, np.zeros_like(memory)
        module.running_sum[1, 64](source, out, 0, n, rows)
        np.testing.assert_array_equal(out[:, :n], source[:, :n].cumsum(1))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_row_that_is_read_again_has_its_latest_values(module, in_place):
    """The longest rows do not fit on the tape."""
    rng, rows, outputs = np.random.default_rng(0), 40, 7
    for n in (7, 8, 701):
        x, weights = rng.integers(0, 9, (rows, n), "i4"), rng.integers(0, 9, (outputs, n), "i4")
        y = x if in_place else np.zeros_like(x)
        source = cuore.to_device(x)
        result = source if in_place else cuore.to_device(y)
        module.products[1, rows](source, weights, result, n, outputs, n)
        for o in range(outputs):
            y[:, o] = x @ weights[o] * ((np.arange(rows) + o) % 5 != 0)
        np.testing.assert_array_equal(result.to_numpy(), y)


def test_an_index_may_wrap_around_within_a_row(cpu):
    try:
        data = np.zeros((1 << 32) + 8, "u1")
    except MemoryError:
        pytest.skip("it needs 4 GiB of addresses")
    data[:999], data[-999:] = np.random.default_rng(0).integers(0, 256, (2, 999))
    kernel, out = cuore.compile(SOURCE).wrapping, np.zeros(32, "u4")
    for first in range((1 << 32) - 31 * 9 - 5, (1 << 32) - 31 * 9 + 1):
        kernel[1, 32](data, np.uint32(first), 9, out)
        places = (first + 9 * np.arange(32)[:, None] + np.arange(4)) % (1 << 32)
        np.testing.assert_array_equal(out, data[places] @ [1, 3, 5, 7])


def test_the_guard_covers_the_end_of_each_row(cpu):
    kernel, memory = cuore.compile(SOURCE).running_sum, np.zeros(32 * 12, "i4")
    with pytest.raises(cuore.KernelFaultError, match=rf"4-byte store.* offset {4 * (31 * 12 + 6)} "):
        kernel[1, 32](np.ones(32 * 12, "i4"), memory[: 31 * 12 + 6], 0, 8, 32)
    assert not memory[31 * 12 + 6 :].any()


def test_the_last_lanes_of_a_ragged_loop_keep_their_order_of_rounding(module):
    rng, rows = np.random.default_rng(0), 150
    starts = np.r_[0, np.minimum(rng.zipf(1.5, rows) - 1, 300).cumsum()].astype("i4")
    columns, x = rng.integers(0, rows, starts[-1], "i4"), rng.random(rows, "f4")
    values, expected = rng.random(starts[-1], "f4"), np.zeros((rows, 2), "f4")
    for row, (first, stop) in enumerate(itertools.pairwise(starts)):
        for term in values[first:stop] + x[columns[first:stop]]:
            if expected[row, 0] > 99:
                break
            expected[row] += term, np.float32(1)
    out = np.full_like(expected, -1)
    module.ragged[3, 64](starts, columns, values, x, out, rows)
    np.testing.assert_array_equal(out, expected)


def test_a_store_through_an_alias_reaches_a_gather_that_is_replayed(device, isa):
    """The store's index may wrap around, so it has a slow path and a fast one."""
    kernel = cuore.compile("""
        __global__ void k(const int* x, const int* order, int* y, int first, int turns) {
            int i = first + threadIdx.x, from = order[threadIdx.x];
            #pragma unroll 1
            for (int turn = 0; turn < turns; turn++) y[i] = 2 * x[from] + turn;
        }""").k
    data = cuore.to_device(np.arange(40, dtype="i4"))
    kernel[1, 32](data, np.arange(5, 37, dtype="i4"), data, 5, 3)
    np.testing.assert_array_equal(data.to_numpy()[5:37], 8 * np.arange(5, 37) + 4)


@pytest.mark.parametrize("index", [-1, 64, -(1 << 31), (1 << 31) - 1])
def test_the_guard_finds_the_one_scattered_store_that_is_outside(cpu, index):
    kernel = cuore.compile("__global__ void k(int* out, const int* at) { out[at[threadIdx.x]] = 1; }").k
    memory, places = np.zeros(66, "i4"), np.r_[0, 63, 2:32].astype("i4")
    kernel[1, 32](memory[1:65], places)
    places[19] = index
    with pytest.raises(cuore.KernelFaultError, match=r"thread \[19,0,0\]"):
        kernel[1, 32](memory[1:65], places)
    assert (memory[0], memory[65], memory.sum()) == (0, 0, 32)
