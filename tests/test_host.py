"""What differs between operating systems."""

import ast
import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cuore
from cuore import cache

SOURCES = Path(cuore.__file__).parent
ACCENTED = "Zoë Łoś"
only_windows = pytest.mark.skipif(sys.platform != "win32", reason="is about Windows")


def interface(name):
    tree = ast.parse((SOURCES / "host" / name).read_text(encoding="utf-8"))
    found = {}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = ast.unparse(node.args)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            found[ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)] = None
    return {name: arguments for name, arguments in found.items() if not name.startswith("_")}


def test_both_systems_have_one_interface():
    assert interface("windows.py") == interface("posix.py")


def test_nothing_else_makes_the_systems_own_calls():
    """The stand-in libraries, the compiled programs that use them and Arm are only for Linux."""
    linux_only = "host/", "capi/", "cli/programs.py", "cli/nvcc.py", "simt/target.py"
    calls = re.compile(
        r"sys\.platform|platform\.machine|os\.name\b|import (fcntl|resource|pwd|msvcrt)\b|CDLL\(None"
        r"|os\.(sysconf|sched_\w+|gete?uid|exec\w+|register_at_fork|pread|pwrite|uname)\("
    )
    found = [
        f"{name}: {match[0]}"
        for path in SOURCES.rglob("*.py")
        if not (name := path.relative_to(SOURCES).as_posix()).startswith(linux_only)
        for match in calls.finditer(path.read_text(encoding="utf-8"))
    ]
    assert not found


def test_types_whose_size_is_the_hosts(device, capsys):
    module = cuore.compile(r"""
        #include <limits.h>
        #include <stdint.h>
        #include <inttypes.h>
        __global__ void sizes(long* a, long x, ulong2 pair, int64_t* b, size_t n) {
            a[0] = x, a[1] = pair.y, a[2] = LONG_MAX;
            b[0] = INT64_MAX, b[1] = n, b[2] = sizeof(intptr_t);
            printf("%ld %d %" PRId64 "\n", x, 7, b[1]);
        }""")
    a, b = np.zeros(3, ctypes.c_long), np.zeros(3, np.int64)
    module.sizes[1, 1](a, -5, (1, 2), b, 2**40)
    assert a.tolist() == [-5, 2, np.iinfo(a.dtype).max]
    assert b.tolist() == [2**63 - 1, 2**40, 8]
    assert device.backend == "gpu" or capsys.readouterr().out == f"-5 7 {2**40}\n"
    with pytest.raises(cuore.ArgumentError):
        module.sizes[1, 1](a, np.iinfo(a.dtype).max + 1, (1, 2), b, 0)
    with pytest.raises(cuore.ArgumentError):
        module.sizes[1, 1](np.zeros(3, "i4" if a.itemsize == 8 else "i8"), 0, (1, 2), b, 0)


@pytest.mark.parametrize("name", ["char", "signed char", "wchar_t"])
def test_a_character_takes_the_range_that_the_compiler_gives_it(device, name):
    """Plain `char` is unsigned on Arm."""
    module = cuore.compile(f"""
        struct Boxed {{ {name} value; }};
        __global__ void k(long long* out, {name} c, Boxed b) {{ out[0] = c, out[1] = b.value; }}""")
    limits, out = np.iinfo(module.dtype("Boxed")["value"]), np.zeros(2, "i8")
    for value in (limits.min, limits.max):
        module.k[1, 1](out, value, {"value": value})
        assert out.tolist() == [value, value]
    with pytest.raises(cuore.ArgumentError):
        module.k[1, 1](out, limits.min - 1, {"value": 0})


@pytest.mark.parametrize("line", ['#include "value.h"', '#define NAME "value.h"\n#include NAME'])
def test_paths_with_spaces_and_accents(device, tmp_path, monkeypatch, line):
    """cuore reads the headers itself, unless a macro names one."""
    folder = tmp_path / ACCENTED
    (folder / "thé rest").mkdir(parents=True)
    (folder / "thé rest" / "other.h").write_text("#define OTHER 2\n")
    (folder / "value.h").write_text("#include <other.h>\n#define VALUE 40\n")
    (folder / "é.cu").write_text(f"{line}\n__global__ void k(int* out) {{ *out = VALUE + OTHER; }}")
    monkeypatch.setenv("CUORE_CACHE_DIR", str(folder / "caché"))
    monkeypatch.chdir(folder)
    out = np.zeros(1, "i4")
    cuore.compile(folder / "é.cu", include_path=folder / "thé rest").k[1, 1](out)
    assert out[0] == 42
    assert cache.info().problem is None


def test_errors_and_findings_name_files_with_accents(cpu, tmp_path):
    header, program = tmp_path / f"{ACCENTED}.h", tmp_path / "é.cu"
    program.write_text(f'#include "{header.name}"\n__global__ void k(int* p) {{ put(p); }}', encoding="utf-8")
    header.write_text("\n__device__ void put(int* p) { nothing; }")
    with pytest.raises(cuore.NVRTCError, match=rf"{ACCENTED}\.h\(2\): error"):
        cuore.compile(program)
    header.write_text("\n__device__ void put(int* p) { *p = threadIdx.x; }")
    with (
        pytest.raises(cuore.KernelCheckError, match=rf"(?s){ACCENTED}\.h:2.*\*p = threadIdx"),
        cuore.check(),
    ):
        cuore.compile(program).k[1, 64](np.zeros(1, "i4"))


@only_windows
def test_a_folder_that_others_can_write_is_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUORE_CACHE_DIR", str(tmp_path))
    cache.write(b"key", b"value")
    assert cache.read(b"key") == b"value"
    api, descriptor, access_list = ctypes.WinDLL("advapi32"), ctypes.c_void_p(), 4
    everyone_may_do_all = "D:(A;;FA;;;WD)"
    api.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        everyone_may_do_all, 1, ctypes.byref(descriptor), None
    )
    assert api.SetFileSecurityW(str(tmp_path / "code"), access_list, descriptor)
    assert cache.read(b"key") is None
    assert "other users" in cache.info().problem


@only_windows
def test_host_code_says_that_it_needs_msvc(tmp_path):
    program = tmp_path / "main.cu"
    program.write_text("#include <vector>\n__global__ void k() {}\nint main() { k<<<1, 1>>>(); }")
    with pytest.raises(cuore.CUDAError, match="MSVC"):
        cuore.compile(program)
    for command in ("run", "check", "nvcc"):
        done = subprocess.run(
            [sys.executable, "-m", "cuore", command, program], capture_output=True, check=False
        )
        assert done.returncode == 1
        assert re.fullmatch(rb"cuore: [^\n]*MSVC[^\n]*\n", done.stderr)


@only_windows
def test_faults_of_the_host_reach_other_handlers_and_those_of_kernels_do_not():
    program = """if True:
        import ctypes, faulthandler, sys, time, cuore, pytest
        kernel = cuore.compile("__global__ void k(int* p) { *p = *(volatile int*)8; }").k
        for _ in range(3):
            faulthandler.disable(), faulthandler.enable(), time.sleep(0.05)
            with pytest.raises(cuore.KernelFaultError, match="0x8"):
                kernel[1, 1](cuore.zeros(1, "i4")), cuore.Device().sync()
            cuore.Device().reset()
        print("host", file=sys.stderr, flush=True)
        with pytest.raises(OSError, match="access violation"):
            ctypes.string_at(8)
    """
    environment = os.environ | {"CUORE_BACKEND": "cpu"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True)
    assert done.stderr.split()[:4] == [b"host", b"Windows", b"fatal", b"exception:"]
