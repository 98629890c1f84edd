import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import cuore
from cuore.compiler.assembly.importing import import_symbols
from cuore.compiler.images import for_assembler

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
    readme = (Path(__file__).parents[3] / "README.md").read_text()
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
    for each, expected in ((module, 1), (module, 2), (cuore.compile(SOURCE), 1)):
        each.count[1, 1](out)
        assert out[0] == expected


def test_a_module_shows_its_kernels(module):
    assert "count(int*)" in repr(module)
    assert {"count", "fill", "scale"} <= set(dir(module))
    with pytest.raises(AttributeError, match='did you mean "count"'):
        _ = module.cuont
    with pytest.raises(cuore.InvalidValueError, match="ambiguous"):
        _ = module.fill


def test_kernels_are_listed_with_their_signatures(module):
    module["blas::scale<float>"]
    assert sorted(map(repr, module.kernels)) == [
        "<Kernel blas::scale<double>(double*, double)>",
        "<Kernel blas::scale<float>(float*, float)>",
        "<Kernel count(int*)>",
        "<Kernel fill(float*)>",
        "<Kernel fill(int*)>",
    ]


def test_templates_are_instantiated_on_demand(device):
    module, x = cuore.compile(SOURCE), np.ones(4, "i2")
    module["blas::scale<short>"][1, 4](x, 7)
    assert x.tolist() == [7] * 4
    assert module["scale< short >"] == module["blas::scale<short>"]
    with pytest.raises(KeyError, match=re.escape('did you mean "scale<int>"')):
        module["blas::scael<int>"]
    assert module.scale.deduce(x, 7) == module["scale<short>"]
    assert module["scale<int>"].name == "blas::scale<int>"
    with pytest.raises(cuore.NVRTCError, match="flaot"):
        module["blas::scale<flaot>"]


VARIABLES = """
#include <cuda_fp16.h>
struct Pair { int a; float b; };
__constant__ float weights[2][2] = {{1, 2}, {3, 4}};
__device__ int total = 5, *table;
__managed__ unsigned char small;
__device__ __half half_one;
__device__ float3 point = {1, 2, 3};
namespace deep { __device__ Pair pair; }
__global__ void add(int by) { total += by + deep::pair.a + (table ? table[1] : 0); }
template <class T> __global__ void weigh(T* out) { *out = weights[1][1] * atomicAdd(&total, 1) + point.z; }
"""


@pytest.fixture
def variables(device):
    return cuore.compile(VARIABLES)


def test_variables_are_read_and_written_by_their_types(device, variables):
    values = variables.globals
    assert set(values) == {"weights", "total", "table", "small", "half_one", "point", "deep::pair"}
    assert (values["weights"].tolist(), values["point"].tolist()) == ([[1, 2], [3, 4]], [1, 2, 3])
    table = device.allocate(8)
    table.fill(np.int32(1000), stream=device.default_stream)
    values["total"], values["small"], values["half_one"], values["table"] = -20, 255, 1.5, table
    values["pair"] = np.array((300, 0.5), "i4, f4")
    del table
    variables.add[1, 1](1)
    assert (values["total"], values["small"], values["half_one"]) == (1281, 255, 1.5)
    assert values["total"].dtype == np.int32
    with pytest.raises(ValueError, match="read-only"):
        values["weights"][0, 0] = 9
    values.buffer("total").fill(0, stream=device.default_stream)
    assert values["total"] == 0


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("total", 1.5, "cannot hold 1.5"),
        ("total", 2**40, "cannot hold"),
        ("total", "seven", "cannot hold"),
        ("small", -1, "cannot hold -1"),
        ("half_one", 1e9, "cannot hold"),
        ("weights", [1, 2, 3], "4 elements"),
        ("pair", b"abc", "8 bytes"),
        ("pair", 1.0, "no number type"),
        ("totl", 1, 'did you mean "total"'),
    ],
)
def test_a_variable_refuses_what_it_cannot_hold(variables, name, value, message):
    with pytest.raises(cuore.InvalidValueError, match=message):
        variables.globals[name] = value


def test_a_later_instance_shares_the_modules_variables(variables):
    single, double = np.zeros(1, "f4"), np.zeros(1)
    variables.globals["weights"] = 10
    variables["weigh<float>"][1, 1](single)
    variables.globals["weights"] = 100
    variables.add[1, 1](10)
    variables["weigh<double>"][1, 1](double)
    assert (single[0], double[0]) == (10 * 5 + 3, 100 * 16 + 3)
    variables["weigh<float>"][1, 1](single)
    assert (single[0], variables.globals["total"]) == (100 * 17 + 3, 18)


def test_pickles_run_in_a_process_that_lacks_the_files(device, tmp_path, run_python):
    (tmp_path / "factor.h").write_text("#define FACTOR 3")
    (tmp_path / "k.cu").write_text(
        '#include "factor.h"\ntemplate <class T> __global__ void scale(T* x) { *x *= FACTOR; }'
    )
    module = cuore.compile(tmp_path / "k.cu")
    (tmp_path / "both.pickle").write_bytes(pickle.dumps((module, module["scale<int>"])))
    (tmp_path / "factor.h").unlink()
    program = f"""
        import pickle, numpy as np
        module, kernel = pickle.load(open({str(tmp_path / "both.pickle")!r}, "rb"))
        whole, real = np.ones(1, "i4"), np.ones(1)
        kernel[1, 1](whole)
        module["scale<double>"][1, 1](real)
        print(whole[0], real[0], kernel == module["scale<int>"])
    """
    assert run_python(program, CUORE_BACKEND="cpu" if device.backend == "gpu" else "auto") == "3 3.0 True\n"


@pytest.mark.parametrize("target", ["ptx", "cubin"])
def test_compiled_files_load(device, tmp_path, target):
    path, out = tmp_path / f"mine.{target}", np.zeros(1, "i4")
    path.write_bytes(cuore.Program(SOURCE, "c++").compile(target).code)
    module = cuore.compile(str(path))
    module.globals["calls"] = 41
    module.count[1, 1](out)
    assert out[0] == 42
    with pytest.raises(FileNotFoundError, match=r"absent\.cu"):
        cuore.compile("absent.cu")


def test_code_that_imports_variables_assembles():
    code = cuore.Program(VARIABLES, "c++", {"arch": "sm_90"}).compile("cubin", ["weigh<float>"]).code
    assert b"point$address" in for_assembler(import_symbols(code, None, ["total", "point"], "sm_90", "cubin"))
    assert import_symbols(code, None, ["small"], "sm_90", "cubin") is None


def test_code_that_imports_a_constant_assembles():
    code = cuore.Program(VARIABLES, "c++", {"arch": "sm_90"}).compile("cubin", ["weigh<float>"]).code
    assert b"weights$address" in for_assembler(import_symbols(code, None, ["weights"], "sm_90", "cubin"))


def test_a_pointer_variable_takes_an_array(variables):
    variables.globals["table"] = cuore.to_device(np.int32([0, 0, 70]))[1:]
    variables.add[1, 1](0)
    assert variables.globals["total"] == 75
