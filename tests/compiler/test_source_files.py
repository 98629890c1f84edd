"""Real .cu and .ptx files: their includes, their host code, and the ways in which people save them."""

import codecs

import numpy as np
import pytest

import cuore
from cuore.compiler import nvcc, text

C_HEADERS = """stdio.h stdint.h math.h float.h assert.h limits.h stddef.h stdlib.h string.h stdbool.h
inttypes.h time.h cstdint cassert cstdio cmath cstdlib cstring cfloat climits cstddef cinttypes ctime new
cuda.h cuda_runtime.h device_launch_parameters.h cuda_fp16.h cooperative_groups.h"""


def results(module, count=1, name="k"):
    out = np.zeros(count)
    module[name][1, 1](out)
    return out.tolist()


def including(headers):
    return "".join(f"#include <{name}>\n" for name in headers.split())


def test_the_c_librarys_headers_work(device, monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    source = """
    using namespace std;
    struct S { char c; int64_t n; };
    static_assert(offsetof(S, n) == 8 && INT32_MAX == INT_MAX && sizeof(std::uint16_t) == 2, "");
    typedef decltype(&cudaGraphSetConditional) Setter;
    __constant__ float lowest = -INFINITY;
    __global__ void k(double* out) {
        assert(FLT_MAX > 1e38f && DBL_EPSILON < 1e-15);
        if (*out) std::printf("%" PRId64, int64_t(1));
        out[0] = std::sqrt(16) + std::pow(2.f, 3) + std::abs(-0.5) + fmaxf(lowest, 1) + std::floor(2.5f);
        out[1] = M_PI;
        out[2] = std::isnan(NAN) + isinf(HUGE_VAL) + sizeof(std::exp(1.f));
    }"""
    assert results(cuore.compile(including(C_HEADERS) + source), 3) == [15.5, np.pi, 6]


def test_the_cxx_librarys_headers_work(device, monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    source = """
    static_assert(std::is_same<std::make_unsigned<int32_t>::type, unsigned>::value, "");
    __global__ void k(double* out) {
        std::array<int, 2> pair = {1, 2};
        std::swap(pair[0], pair[1]);
        *out = std::numeric_limits<int8_t>::max() + std::move(pair[0]) + std::abs(std::complex<float>(3, 4));
    }"""
    module = cuore.compile(including("cstdint cmath type_traits limits utility array complex") + source)
    assert results(module) == [134]


def test_all_of_cub_can_be_included(device, monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    source = """#include <cub/cub.cuh>
    __global__ void k(double* out) { *out = cub::BlockReduce<int, 1>().Sum(5); }"""
    assert results(cuore.compile(source)) == [5]


def write_tree(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def test_headers_are_found_beside_whatever_includes_them(device, tmp_path):
    files = {
        "src/k.cu": '#include "a/v.h"\n#include "../lib/v.h"\n// #include "absent.h"\n#include "m/first.h"\n'
        '#if __has_include("a/common.h")\n__global__ void k(double* out) { *out = A + B + M; }\n#endif',
        "src/a/v.h": '#include "common.h"\n#include "../a/common.h"',
        "src/a/common.h": "#pragma once\nenum { A = 1 };".encode("utf-16"),
        "lib/v.h": '#include "common.h"',
        "lib/common.h": "enum { B = 20 };",
    }
    path = write_tree(tmp_path / "my földer", files)
    memory = {"m/first.h": '#include "second.h"', "m/second.h": "enum { M = 300 };"}
    assert results(cuore.compile(path, headers=memory)) == [321]
    assert results(cuore.compile(str(path), headers=memory, name="other")) == [321]


def test_an_error_names_the_header_and_its_line(device, tmp_path):
    path = write_tree(tmp_path, {"k.cu": '#include "bad.h"', "bad.h": "\r\n\r\n__device__ int x = nonsense;"})
    with pytest.raises(cuore.NVRTCError, match=r"bad\.h\(3\)"):
        cuore.compile(path)


CLEAN = {
    "cu": '// café\n#define TWO \\\n 2\nextern "C" __global__ void k(double* out) { *out = TWO; } // end\n',
    "ptx": "// café\n.version 8.0\n.target sm_75\n.address_size 64\n.visible .entry k(.param .u64 p) {\n"
    ".reg .b64 a; // an address\nld.param.u64 a, [p];\nst.f64 [a], 2.0;\n} // the end\n",
}
SAVED = {
    "bom": lambda clean: clean.encode("utf-8-sig"),
    "crlf": lambda clean: clean.replace("\n", "\r\n").encode(),
    "cr": lambda clean: clean.replace("\n", "\r").encode(),
    "utf-16": lambda clean: clean.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda clean: codecs.BOM_UTF16_BE + clean.encode("utf-16-be"),
    "utf-16 without a mark": lambda clean: clean.encode("utf-16-le"),
    "latin-1": lambda clean: clean.encode("latin-1"),
    "trailing nul": lambda clean: clean.encode() + b"\0",
    "no final newline": lambda clean: clean.rstrip().encode(),
}


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("way", SAVED)
def test_files_read_the_same_however_they_were_saved(device, tmp_path, kind, way):
    path = write_tree(tmp_path / "naïve folder", {f"k 1.{kind}": SAVED[way](CLEAN[kind])})
    assert results(cuore.compile(path)) == results(cuore.compile(path, lineinfo=True)) == [2]
    if kind == "ptx":
        assert results(cuore.Module(cuore.ObjectCode.from_ptx(path))) == [2]


HOST_PROGRAM = """
#include <iostream>
#include <vector>
#include "value.h"
__constant__ short bias[2];
template <class T> __global__ void scaled(T* out) { *out = FACTOR * VALUE + bias[1]; }
extern "C" __global__ void k(double* out) { *out = sizeof(LABEL); }
int main() { std::vector<double> v(1); k<<<1, 1>>>(v.data()); std::cout << v[0]; }
"""


@pytest.mark.usefixtures("nvcc_path")
def test_a_file_with_host_code_goes_through_nvcc(device, tmp_path):
    path = write_tree(tmp_path / "a $b, 'c'", {"my k.cu": HOST_PROGRAM, "value.h": "#define VALUE 7"})
    module = cuore.compile(path, define_macro=[("FACTOR", "(1, 3)"), ("LABEL", '"$x `y`"')])
    assert (repr(module.k), results(module)) == ("<Kernel k(double*)>", [7])
    module.globals["bias"] = [0, -1]
    assert results(module, name="scaled<double>") == [20]
    with pytest.raises(cuore.NVRTCError, match=r"my k\.cu\(\d\): error.*undefined"):
        cuore.compile(path)


def test_without_nvcc_the_error_says_how_to_get_it(device, monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    for source in ("#include <vector>", "int main() {}"):
        with pytest.raises(cuore.NVRTCError, match=r"host code.*(pip install nvidia-cuda-nvcc|MSVC)"):
            cuore.compile(source)


def test_source_beyond_the_limits_is_refused(device, tmp_path):
    with (tmp_path / "huge.cu").open("wb") as file:
        file.truncate(text.MAX_SOURCE_BYTES + 1)
    with pytest.raises(cuore.InvalidValueError, match="64 MiB"):
        cuore.compile(tmp_path / "huge.cu")
    with pytest.raises(cuore.InvalidValueError, match="nests"):
        cuore.compile("__device__ int a = " + "(" * 10**6 + "1" + ")" * 10**6 + ";")


@pytest.mark.parametrize(
    "name", ['a"b\\c.cu', "é %s {x}.cu", "--option", "two\nlines", "latin\udce9.cu"], ids=ascii
)
def test_a_programs_name_stays_text(device, name):
    assert results(cuore.compile(CLEAN["cu"], name=name, lineinfo=True)) == [2]
