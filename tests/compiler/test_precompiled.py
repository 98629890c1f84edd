import os

import numpy as np
import pytest

import cuore
from cuore.compiler import nvrtc
from cuore.compiler.assembly import pruning, resources
from cuore.compiler.cxx import precompiled
from cuore.errors import CompilerWarning, NVRTCError

SOURCE = """// What comes before the headers does not matter.
#define SCALE {scale}
#include <library.h>
#include "own.h"
__global__ void k(int* out) {{ {body} *out = library::value * OWN + __LINE__; }}"""


@pytest.fixture
def uses(monkeypatch, tmp_path):
    """Says how each run of NVRTC treated a precompiled header. The library's folder looks like CUDA's."""
    if nvrtc.version() < (12, 8) or os.name != "posix":
        pytest.skip("there are no precompiled headers here")
    done, run = [], nvrtc.run

    def record(source, flags):
        done.append(next((flag[2:].partition("-")[0] for flag in flags if "-pch=" in flag), "none"))
        return run(source, flags)

    monkeypatch.setenv("CUORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(nvrtc, "run", record)
    monkeypatch.setattr(precompiled, "_FEWEST_FILES", 1)
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda/cuda_runtime_api.h").touch()
    (tmp_path / "cuda/library.h").write_text("namespace library { enum { value = 100 * SCALE }; }")
    (tmp_path / "own.h").write_text("#define OWN 1")
    return done


@pytest.fixture
def result(device, tmp_path):
    def run(body="", scale=1, **options):
        (tmp_path / "k.cu").write_text(SOURCE.format(scale=scale, body=body))
        out = np.zeros(1, "i4")
        cuore.compile(tmp_path / "k.cu", include_path=tmp_path / "cuda", **options).k[1, 1](out)
        return out[0]

    return run


def test_headers_are_parsed_once_for_all_edits_and_never_go_stale(uses, result, tmp_path):
    assert [result(f"/* edit {count} */") for count in range(3)] == [105] * 3
    (tmp_path / "own.h").write_text("#define OWN 2")
    assert result() == 205
    assert uses == ["none", "create", "use", "use"]
    assert result(scale=3) == 605
    (tmp_path / "cuda/library.h").write_text("namespace library { enum { value = 7 }; }")
    assert result() == 19
    assert uses[4:] == ["none", "none"]


@pytest.mark.parametrize("cache", ["cache", "own.h/cache"], ids=["cached", "unwritable"])
def test_other_options_get_other_headers(uses, result, tmp_path, monkeypatch, cache):
    monkeypatch.setenv("CUORE_CACHE_DIR", str(tmp_path / cache))
    (tmp_path / "cuda/library.h").write_text("namespace library { enum { value = GIVEN }; }")
    edits = [(f"/* edit {count} */", given) for count in range(3) for given in (10, 20)]
    assert [result(body, define_macro=f"GIVEN={given}") for body, given in edits] == [15, 25] * 3
    assert uses == ["none", "none", "create", "create", "use", "use"]


def test_messages_are_those_of_a_plain_compilation(uses, result):
    messages = []
    for name in "abc":
        with pytest.warns(CompilerWarning) as caught:
            result(f"int {name};")
        messages.append(
            [str(each.message).replace(f'"{name}"', "").replace(f" {name};", "") for each in caught]
        )
    assert messages[0] == messages[1] == messages[2]
    with pytest.raises(NVRTCError, match=r'k\.cu\(5\): error: identifier "oops"') as failure:
        result("oops;")
    assert "precompiled" not in str(failure.value)
    assert uses == ["none", "create", "use", "use"]


def test_a_warning_in_the_headers_is_given_every_time(uses, result, tmp_path):
    with (tmp_path / "cuda/library.h").open("a") as header:
        header.write("\n#warning take care\n")
    for count in range(3):
        with pytest.warns(CompilerWarning, match="take care"):
            assert result(f"/* edit {count} */") == 105


def test_the_files_are_bounded_and_a_lost_one_costs_only_time(uses, result, monkeypatch):
    assert result("/**/") == result("/* */") == 105
    os.truncate(f"/dev/fd/{list(precompiled._known.values())[-1]}", 0)
    assert result() == 105
    monkeypatch.setattr(precompiled, "_MOST_BYTES", 1000)
    assert [result(f"/* edit {count} */", scale=2) for count in range(2)] == [205] * 2
    assert set(precompiled._known.values()) <= {None}


def test_only_the_unused_constants_of_libraries_are_left_out():
    source = """#include <limits>
        namespace cuda { __device__ int unused = 3; }
        __global__ void k(const int** out) { *out = &cuda::std::numeric_limits<short>::digits10; }"""
    named = "&cuda::std::numeric_limits<int>::digits"
    code = cuore.Program(source, "c++", {"arch": "sm_90"}).compile("ptx", [named]).code.decode()
    variables = [line for line in code.splitlines() if line.startswith(".global")]
    assert sorted(line.rpartition("= ")[2] for line in variables) == ["31;", "3;", "4;"]


def test_a_kernel_is_cut_out_whole_whatever_braces_it_has():
    source = r"""extern "C" __global__ void a(int* x) { asm volatile("{\n// }\n}\n"); *x = 1; }
        extern "C" __global__ void b(int* x) { *x = 2; }"""
    ptx = cuore.Program(source, "c++", {"arch": "sm_90"}).compile("ptx").code.decode()
    alone = pruning.with_one_kernel(ptx, "b")
    assert alone.count("st.global") == alone.count("{") == alone.count("}") == 1
    assert resources.plainly_fits(ptx, "b", 64)
