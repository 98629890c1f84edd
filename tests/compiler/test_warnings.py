"""The compiler's warnings arrive through `warnings`."""

import io
import warnings

import pytest

import cuore

UNSET = "__global__ void k(int* x) {\n int unset;\n *x = unset;\n}"


def caught(call):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        call()
    return [each for each in found if each.category is cuore.CompilerWarning]


def test_a_warning_names_both_lines_and_comes_from_the_cache_too(device):
    for _ in range(2):
        [warning] = caught(lambda: cuore.compile(UNSET, name="unset.cu"))
        assert str(warning.message).startswith("unset.cu(3): warning")
        assert '"unset" is used before its value is set' in str(warning.message)
        assert "Remark" not in str(warning.message)
        assert warning.filename == __file__


def test_clean_code_and_silenced_code_give_none(device):
    assert not caught(lambda: cuore.compile("__global__ void k(int* x) { *x = 1; }"))
    assert not caught(lambda: cuore.compile(UNSET, disable_warnings=True))


def test_an_instance_gives_only_its_own(device):
    with pytest.warns(cuore.CompilerWarning, match="unset"):
        module = cuore.compile(UNSET + "template <class T> __global__ void set(T* x) { *x = 300; }")
    assert not caught(lambda: module["set<int>"])
    [warning] = caught(lambda: module["set<unsigned char>"])
    assert "truncation" in str(warning.message)


def test_a_program_warns_unless_it_is_given_a_log():
    program, log = cuore.Program(UNSET, "c++", {"arch": "sm_90"}), io.StringIO()
    assert len(caught(lambda: program.compile("ptx"))) == 1
    assert not caught(lambda: program.compile("ptx", logs=log))
    assert "unset" in log.getvalue()


def test_the_assembler_warns_too():
    source = "__global__ void __launch_bounds__(1024, 64) k() {}"
    [warning] = caught(lambda: cuore.Program(source, "c++", {"arch": "sm_90"}).compile("cubin"))
    assert str(warning.message).startswith("ptxas")
