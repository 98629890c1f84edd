import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cuore
from cuore import cache
from cuore.compiler import libraries, nvcc, nvrtc
from cuore.simt import module as simt_module
from cuore.simt.translation import Translation
from cuore.utils import FileStreamProgramCache, InMemoryProgramCache, make_program_cache_key

SOURCE = '#include "value.h"\ntemplate <class T> __global__ void k(T* out) { *out = VALUE; }'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUORE_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "k.cu").write_text(SOURCE)
    (tmp_path / "value.h").write_text('#include "inner.h"')
    (tmp_path / "inner.h").write_text("#define VALUE 1")
    return tmp_path / "cache" / "code"


@pytest.fixture
def work(monkeypatch):
    """Lists the runs of NVRTC and of the CPU's code generator."""
    done = []

    def record(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: done.append(name) or original(*arguments))

    record(nvrtc, "run")
    record(Translation, "generate")
    return done


@pytest.fixture
def value(tmp_path):
    def run(**options):
        out = np.zeros(1, "i4")
        cuore.compile(tmp_path / "k.cu", **options)["k<int>"][1, 1](out)
        return out[0]

    return run


def program(tmp_path):
    return f"""
        import sys, numpy as np, cuore
        from cuore import host
        out = np.zeros(1, "i4")
        cuore.compile({str(tmp_path / "k.cu")!r})["k<int>"][1, 1](out)
        heavy = [name for name in ("llvmlite", "cuore.ptx", "cuore.simt.pipeline") if name in sys.modules]
        print(out[0], heavy, bool(host.loaded_file("nvrtc")))
    """


def test_a_warm_start_loads_no_compiler(backend, tmp_path, run_python):
    if not libraries.choose_wheel("nvrtc", 13, list(map(Path, sys.path))):
        pytest.skip("an NVRTC that is not in a wheel is loaded to be identified")
    assert run_python(program(tmp_path), CUORE_BACKEND=backend).endswith("True\n")
    assert run_python(program(tmp_path), CUORE_BACKEND=backend) == "1 [] False\n"


def test_the_key_covers_headers_and_options(device, tmp_path, value, work):
    assert value() == 1
    work.clear()
    assert (value(), work) == (1, [])
    header = tmp_path / "inner.h"
    before = header.stat()
    header.write_text("#define VALUE N")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (value(define_macro="N=2"), value(define_macro="N=3")) == (2, 3)


def test_a_header_that_comes_to_hide_another_is_noticed(device, tmp_path, value):
    (tmp_path / "far").mkdir()
    (tmp_path / "inner.h").rename(tmp_path / "far/inner.h")
    assert value(include_path=tmp_path / "far") == 1
    (tmp_path / "inner.h").write_text("#define VALUE 2")
    assert value(include_path=tmp_path / "far") == 2


def test_a_header_named_by_a_macro_is_never_stale(device, tmp_path, value):
    (tmp_path / "value.h").write_text('#define NAME "inner.h"\n#include NAME')
    assert value() == 1
    (tmp_path / "inner.h").write_text("#define VALUE 2")
    assert value() == 2


def test_a_change_to_cudas_headers_is_noticed(device, tmp_path, value, monkeypatch):
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda/outer.h").write_text("#include <theirs.h>")
    (tmp_path / "inner.h").write_text("#include <outer.h>")
    monkeypatch.setattr(nvrtc, "include_paths", lambda: (tmp_path / "cuda",))
    for number in (5, 66):
        (tmp_path / "cuda/theirs.h").write_text(f"#define VALUE {number}")
        assert value() == number


@pytest.mark.parametrize(
    ("owner", "name", "other", "redone"),
    [
        (simt_module, "_code_generator", lambda: "fewer features", {"generate"}),
        (libraries, "identify", lambda _: "another NVRTC", {"run"}),
        (cache, "_fingerprint", lambda _: b"another cuore", {"run", "generate"}),
        (
            cache,
            "_fingerprint",
            lambda name, real=cache._fingerprint: real(name) * (name != "simt"),
            {"generate"},
        ),
    ],
)
def test_another_processor_or_compiler_misses(cpu, value, work, monkeypatch, owner, name, other, redone):
    value()
    work.clear()
    monkeypatch.setattr(owner, name, other)
    assert (value(), set(work)) == (1, redone)


def test_a_key_survives_a_reinstall(tmp_path, monkeypatch):
    fingerprint = cache._fingerprint.__wrapped__
    before = fingerprint("compiler")
    copy = shutil.copytree(
        Path(cache.__file__).with_name("compiler"), tmp_path / "compiler", copy_function=shutil.copyfile
    )
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "cache.py"))
    assert fingerprint("compiler") == before
    (copy / "cxx/include/limits.h").write_text("")
    assert fingerprint("compiler") != before


HIDDEN_INCLUDES = {
    "raw string": 'const char* const a = R"({"glob": "src/*.cu"})";\n#include "inner.h"',
    "delimited raw string": 'const char* const a = u8R"x(a)y" /* )x";\n#include "inner.h"',
    "digit separator": 'enum { a = 1\'0\'0 }; const char* const b = "\'/*";\n#include "inner.h"',
    "two characters": "enum { a = '/*' };\n#include \"inner.h\"",
    "digraph": '%:include "inner.h"',
    "split directive": '#inc\\\nlude "inner.h"',
    "split comment": '/* *\\\n/\n#include "inner.h"',
    "absolute path": "#include <FOLDER/inner.h>",
}


@pytest.mark.parametrize("way", HIDDEN_INCLUDES)
def test_an_edited_header_is_noticed_however_it_is_included(tmp_path, way):
    text = HIDDEN_INCLUDES[way].replace("FOLDER", str(tmp_path)) + "\n__device__ int value = VALUE;"
    program = cuore.Program(text, "c++", {"name": str(tmp_path / "k.cu"), "arch": "sm_90"})
    for number in (5, 66):
        (tmp_path / "inner.h").write_text(f"#define VALUE {number}")
        assert f"value = {number};" in program.compile("ptx").code.decode()


@pytest.mark.usefixtures("nvcc_path")
def test_nvccs_flags_from_the_environment_are_part_of_the_key(cpu, monkeypatch):
    out = np.zeros(1, "i4")
    for number in (16, 32):
        monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-DTILE={number}")
        cuore.compile("__global__ void k(int* out) { *out = TILE; }\nint main() {}").k[1, 1](out)
        assert out[0] == number
    monkeypatch.setattr(nvcc, "run", None)
    cuore.compile("__global__ void k(int* out) { *out = TILE; }\nint main() {}")


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + b"?"])
def test_damaged_entries_are_rebuilt(device, folder, value, work, damage):
    value()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert value() == 1
    work.clear()
    assert (value(), work) == (1, [])


def test_threads_and_processes_share_a_cold_cache(backend, device, tmp_path, value, run_python):
    def in_thread(_):
        device.set_current()
        return value()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(in_thread, range(8))) == [1] * 8
        entries = cache.clear().entries
        outputs = pool.map(lambda _: run_python(program(tmp_path), CUORE_BACKEND=backend)[0], range(8))
        assert list(outputs) == ["1"] * 8
    assert cache.info().entries == entries


@pytest.mark.skip_on("windows", reason="is about modes; test_host.py has access lists")
def test_the_cache_is_private(device, folder, value, work):
    value()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())} == {0o700, 0o600}
    folder.chmod(0o777)
    work.clear()
    assert value() == 1
    assert "run" in work
    assert "other users" in cache.info().problem


def test_a_cache_that_cannot_be_written_is_skipped(device, tmp_path, value, monkeypatch):
    monkeypatch.setenv("CUORE_CACHE_DIR", str(tmp_path / "k.cu" / "below a file"))
    assert value() == 1
    assert "CUORE_CACHE_DIR" in cache.clear().problem


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setenv("CUORE_CACHE_MAX_MB", "0.1")
    for number in range(30):
        cache.write(b"%d" % number, bytes(10_000))
        for path in folder.iterdir():  # Time passes.
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cache.read(b"0")
        assert cache.info().size_bytes <= cache.info().limit_bytes
    assert (cache.read(b"1"), cache.read(b"29")) == (None, bytes(10_000))
    (folder / "notes.txt").touch()
    assert (cache.clear().entries > 5, cache.info().entries) == (True, 0)
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("kind", ["memory", "files"])
def test_a_program_takes_a_cache_of_the_callers(device, tmp_path, work, kind):
    def make(**limit):
        return (
            InMemoryProgramCache(**limit) if kind == "memory" else FileStreamProgramCache(tmp_path, **limit)
        )

    source = 'extern "C" __global__ void k(float* x) {}'
    with make() as own:
        first = cuore.Program(source, "c++").compile("cubin", cache=own)
        work.clear()
        second = cuore.Program(source, "c++").compile("cubin", cache=own)
        assert (work, second.code, len(own), cache.info().entries) == ([], first.code, 1, 0)
        assert repr(second.get_kernel("k")) == "<Kernel k(float*)>"
        key = make_program_cache_key(code=source, code_type="c++", options=None, target_type="cubin")
        own.update({key: first})
        assert own.get(key) == first.code
        del own[key]
        assert own.get(key) is None
        own.clear()
    small = make(max_size_bytes=250)
    small.update((str(number), bytes(100)) for number in range(5))
    assert len(small) <= 2
    assert small["4"] == bytes(100)


@pytest.mark.parametrize("loader", ["own", "llvm"])
def test_either_loader_finds_the_c_library(cpu, monkeypatch, loader):
    monkeypatch.setenv("CUORE_CPU_ISA", "baseline")  # which calls out for fused and rounding operations
    if loader == "own":
        monkeypatch.delattr("cuore.simt.llvm.jit.load_object")
    else:
        monkeypatch.setattr(simt_module.elf_loader, "load", lambda *_: None)
    x = np.float32([2.5, 3.5])
    cuore.compile("__global__ void k(float* x) { x += threadIdx.x; *x = floorf(fmaf(*x, *x, 1)); }").k[1, 2](
        x
    )
    assert x.tolist() == [7, 13]
