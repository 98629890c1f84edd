"""Builds that fail with plain nvcc, and the folder of the stand-ins."""

import shutil
import sys
from pathlib import Path

import pytest

from cuore.capi.generator import libraries
from cuore.cli import builds, programs, run
from cuore.errors import InvalidValueError


def test_names_that_cuda_removed_are_supplied_with_a_note(command):
    done = command("run", Path(__file__).with_name("programs") / "old_book.cu")
    assert (done.stdout, done.returncode) == ("ok\n", 0), done.stderr
    assert done.stderr.count("which cuore supplied; write") == 6
    assert "error" not in done.stderr


def failing_with(log):
    return [sys.executable, "-Sc", f"import sys; sys.exit(0 if '-include' in sys.argv else {log!r})"]


@pytest.mark.parametrize(
    ("words", "is_on_cpu", "status"),
    [
        ("a.cu -o a", True, 0),
        ("a.cu", False, 1),
        ("-c a.cu", True, 1),
        ("a.cu b.cpp", True, 1),
        ("a.cu b.o", True, 1),
    ],
)
def test_properties_are_added_only_to_a_program_of_one_file_for_the_cpu(words, is_on_cpu, status):
    nvcc = failing_with('a.cu(4): error: class "cudaDeviceProp" has no member "clockRate"')
    got, log = builds.run_nvcc([*nvcc, *words.split()], is_on_cpu=is_on_cpu)
    assert got == status
    assert log.endswith("; write cudaDeviceGetAttribute\n")


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("fatal error: cublas_v2.h: No such file or directory", "cublas is one of NVIDIA's closed"),
        ("fatal error: curand_kernel.h: No such file or directory", "[curand]"),
        ("fatal error: helper_cuda.h: No such file or directory", "helper_cuda.h is not part of CUDA"),
        ("error: texture is not a template", "cudaTextureObject_t"),
        ("error: invalid multibyte character sequence", "UTF-8"),
    ],
)
def test_a_usual_failure_gets_advice(error, advice):
    assert advice in builds.run_nvcc(failing_with(error), is_on_cpu=True)[1].splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("add", "did you mean add.cu"),
        ("./absent", "no file or command ./absent"),
        ("ADD.CU", "ends in .cu"),
        ("add.cu.txt", "ends in .cu"),
        ("-O3 add.cu", "NVCC_APPEND_FLAGS"),
    ],
)
def test_a_mistaken_command_is_not_handed_to_python(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    Path("add.cu").touch()
    with pytest.raises(InvalidValueError, match=cause):
        run.command(words.split())
    assert run.command(["-u", "tool.py", "add.cu"]).executable == sys.executable


def test_utf_16_is_named(tmp_path, nvcc_path):
    (tmp_path / "wide.cu").write_text("int main() {}", encoding="utf-16")
    with pytest.raises(InvalidValueError, match="save it as UTF-8"):
        programs.build(tmp_path / "wide.cu", is_on_cpu=True)


def test_stand_ins_keep_their_place_and_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setenv("CUORE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        libraries, "_compile_all", lambda _, to: (to / libraries.TYPES).write_text(sys.version)
    )
    folder = libraries.folder.__wrapped__
    first = folder()
    with monkeypatch.context() as other:
        other.setattr(sys, "executable", shutil.copy(__file__, str(tmp_path / "python")))
        second = folder()
    assert first.exists()
    (tmp_path / "python").unlink()
    monkeypatch.setattr(sys, "version", "upgraded")
    assert (folder(), (first / libraries.TYPES).read_text(), second.exists()) == (first, "upgraded", False)
    for name in ("notes", second.name):
        (first.parent / name).mkdir()
        (first.parent / name / libraries.TYPES).touch()
    assert libraries.remove_orphans() == 1
    assert {each.name for each in first.parent.iterdir()} == {first.name, "notes", "lock"}
