import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import cuore

SOURCE = """
namespace blas { template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by; } }
__global__ void fill(float* x) { x[threadIdx.x] = 1; }
__global__ void fill(int* x) { x[threadIdx.x] = 2; }
__device__ int calls;
extern "C" __global__ void count(int* out) { *out = ++calls; }
"""


@pytest.fixture
def module(device):
    return cuore.compile(SOURCE, name="mine.cu", name_expressions=["blas::scale<double>"])


def test_the_readme_example_runs(device):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert (names["y"] == 3).all()


def test_templates_and_overloads_launch(module):
    doubles, integers = np.ones(4), np.zeros(4, "i4")
    module["blas::scale<double>"][1, 4](doubles, 3)
    module.scale[1, 4](doubles, 0.5)
    module["fill(int*)"][1, 4](integers)
    assert (doubles.tolist(), integers.tolist()) == ([1.5] * 4, [2] * 4)


def test_variables_last_as_long_as_their_module(module):
    out = np.zeros(1, "i4")
    for each, expected in ((module, 1), (module, 2), (pickle.loads(pickle.dumps(module)), 1)):
        each.count[1, 1](out)
        assert out[0] == expected


def test_a_module_shows_its_kernels(module):
    assert "count(int*)" in repr(module)
    assert {"count", "fill", "scale"} <= set(dir(module))
    with pytest.raises(AttributeError, match='did you mean "count"'):
        _ = module.cuont
    with pytest.raises(cuore.InvalidValueError, match="ambiguous"):
        _ = module.fill
