"""A program for numba-cuda, which test_numba.py runs. It prints a line for each part that has passed."""

import pickle
import sys

import numpy as np

# numba-cuda 0.30 needs this name, which NumPy 2.5 has removed.
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda, float32  # noqa: E402
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32  # noqa: E402


@cuda.jit(cache=True)
def reverse(data, is_careful):
    tile = cuda.shared.array(64, float32)
    i = cuda.threadIdx.x
    tile[i] = data[i]
    if is_careful:
        cuda.syncthreads()
    data[i] = tile[63 - i]


@cuda.jit
def normalise(rows, scale, total):
    i = cuda.grid(1)
    value = rows[i, 1]
    for step in (16, 8, 4, 2, 1):
        value += cuda.shfl_down_sync(0xFFFFFFFF, value, step)
    if cuda.laneid == 0:
        cuda.atomic.add(total, 0, value)
    cuda.cg.this_grid().sync()
    rows[i, 0] = rows[i, 1] * float32(scale) / total[0]


@cuda.jit
def draw(states, out):
    i = cuda.grid(1)
    out[i] = xoroshiro128p_uniform_float32(states, i)


def check_arrays():
    data = np.arange(64, dtype="f4")
    reverse[1, 64](data, True)
    assert data.tolist() == list(range(63, -1, -1))
    print("cache hits:", sum(reverse.stats.cache_hits.values()))


def check_grid():
    stream = cuda.stream()
    rows = cuda.to_device(np.ones((256, 2), "f4", order="F"), stream)
    normalise[4, 64, stream](rows, np.float16(512), cuda.to_device(np.zeros(1, "f4"), stream))
    result = rows.copy_to_host(stream=stream)
    stream.synchronize()
    assert (result == [2, 1]).all()


def check_random():
    out = cuda.managed_array(256, "f4")
    draw[4, 64](create_xoroshiro128p_states(256, seed=1), out)
    cuda.synchronize()
    assert len(set(out)) == 256
    assert 0.4 < out.mean() < 0.6


def check_handles():
    @cuda.jit(debug=True, opt=False)
    def insist(is_true):
        assert is_true

    launch = pickle.loads(pickle.dumps(insist[1, 1]))
    launch(True)
    np.testing.assert_raises(AssertionError, launch, False)
    cuda.close()


def check_opt_in():
    from cuda.bindings import driver

    @cuda.jit("(i4[:],)")
    def last(out):
        shared = cuda.shared.array(0, np.int32)
        shared[16383] = 7
        out[0] = shared[16383]

    out = cuda.to_device(np.zeros(1, "i4"))
    np.testing.assert_raises_regex(Exception, "not 65536", last[1, 1, 0, 65536], out)
    [kernel] = last.overloads.values()
    attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    handle = driver.CUkernel(int(kernel.library.get_cufunc().kernel.handle))
    assert driver.cuKernelSetAttribute(attribute, 65536, handle, 0) == (0,)
    last[1, 1, 0, 65536](out)
    assert out[0] == 7


def commit_faults():
    reverse[1, 64](cuda.to_device(np.zeros(100, "f4"))[:63], False)


for name in sys.argv[1:]:
    globals()[name]()
