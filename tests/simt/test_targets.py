"""Code generation for each target, and cuore's share of the process's LLVM."""

import re
import threading
from collections import Counter

import llvmlite.binding as llvm
import pytest

from cuore.simt.llvm import jit
from cuore.simt.llvm.builder import Builder, Unit
from cuore.simt.target import LEVELS, Target

GATHERED = """
.version 8.0 .target sm_90 .address_size 64
.entry k(.param .u64 p) {
    .reg .b64 base, a, b; .reg .b32 t, i; .reg .f32 x, y; .reg .pred q;
    ld.param.u64 base, [p]; mov.u32 t, %tid.x;
    mad.wide.u32 a, t, 4, base; ld.global.u32 i, [a];
    mad.wide.s32 b, i, 4, base; ld.global.f32 x, [b];"""
GATHER = f"""{GATHERED}
    add.rz.f32 y, x, x; ex2.approx.f32 y, y; min.f32 y, y, x; shfl.sync.idx.b32 y, y, i, 31, -1;
    st.global.f32 [a], y;
}}"""

# What another user of LLVM, such as Numba, might compile. Each option that cuore sets bears on its code.
FOREIGN = """
define double @f(ptr %p, i64 %n, double %s) {
start:
  %early = fdiv double %s, 3.0
  br label %loop
loop:
  %i = phi i64 [0, %start], [%next, %loop]
  %sum = phi double [%s, %start], [%total, %loop]
  %at = getelementptr double, ptr %p, i64 %i
  %a = load double, ptr %at
  %b = fdiv double %a, %sum
  %far = getelementptr double, ptr %at, i64 9
  %c = load double, ptr %far
  %d = fmul double %c, %c
  %e = fadd double %d, %a
  %total = fadd double %b, %e
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  %result = fadd double %total, %early
  ret double %result
}"""
COMPILE_FOREIGN = f"""
import llvmlite.binding as llvm
llvm.initialize_native_target(), llvm.initialize_native_asmprinter()

def foreign():
    machine = llvm.Target.from_default_triple().create_target_machine(opt=2)
    return machine.emit_object(llvm.parse_assembly({FOREIGN!r}))
"""


@pytest.mark.parametrize("level", LEVELS)
def test_the_target_decides_the_code_whatever_the_host(level, assembly_for):
    assembly = assembly_for(GATHER, Target.x86_level(level))
    assert [word in assembly for word in ("zmm", "{rz-sae}", "vpermi2")] == [level == "avx512"] * 3
    assert level == "avx512" or ("ymm" in assembly) == (level == "avx2")


def test_arm_gets_neon_and_fuses_only_what_ptx_does(assembly_for):
    body = """
        mul.rn.f32 y, x, x; add.rn.f32 y, y, x; min.f32 y, y, x; cvt.rzi.s32.f32 t, y;
        setp.lt.s32 q, i, t; @q mov.b32 i, t; st.global.u32 [a], i; }"""
    vectors = Counter(re.findall(r"(\w+)\tv\d+\.4s", assembly_for(GATHERED + body, Target.arm())))
    assert [vectors[name] for name in ("fmul", "fadd", "fmla", "fcvtzs", "fcmgt")] == [8, 8, 0, 8, 0]


def test_arm_neither_takes_a_selection_for_a_minimum_nor_unpacks_a_mask_bit_by_bit(assembly_for):
    body = """
        setp.lt.f32 q, x, 0f3F800000; selp.f32 y, x, 0f3F800000, q;
        @q bra join; ld.global.f32 y, [b+4]; join: st.global.f32 [a], y; }"""
    used = set(assembly_for(GATHERED + body, Target.arm()).split())
    assert used & {"fminnm", "fcmgt", "ubfx", "sbfx"} == {"fcmgt"}


def test_another_architecture_gets_no_capability_and_no_ordering_for_free():
    target = Target.describe("riscv64-unknown-linux-gnu", "generic", "+v")
    assert not any((target.avx512_intrinsics, target.mask_registers, target.function_attributes))
    assert target.weak_ordering


def test_arm_has_a_baseline_and_none_of_the_other_levels():
    host = Target.arm("lse", "lse2")
    assert host.level("baseline") == Target.arm()
    assert [bool(host.lacks(host.level(level))) for level in LEVELS] == [False, True, True]


def test_other_users_of_llvm_get_the_same_code_afterwards(run_python):
    script = f"""{COMPILE_FOREIGN}
from dataclasses import replace
from cuore.simt.llvm import jit
before = foreign()
target = jit.choose_target()
target = replace(target, aligns_branches=target.triple.startswith("x86_64"))
with jit._tuned(target):
    assert foreign() != before, "the options no longer bear on this function"
jit.compile_ir({FOREIGN!r}, target)
assert foreign() == before
"""
    run_python(script)


def test_other_users_of_llvm_wait_while_its_options_are_changed(monkeypatch):
    other, waited = threading.Thread(target=llvm.get_process_triple), []
    emit = llvm.TargetMachine.emit_object

    def emit_with_company(machine, module):
        other.start()
        other.join(0.1)
        waited.append(other.is_alive())
        return emit(machine, module)

    monkeypatch.setattr(llvm.TargetMachine, "emit_object", emit_with_company)
    jit.compile_ir(FOREIGN, jit.choose_target())
    other.join()
    assert waited == [True]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda b: b.constant("i32", 1) + b.constant("i64", 1),
        lambda b: b.constant("i32", 1) & b.constant("i32", 1, 32),
        lambda b: b.constant("i32", 1).compare("eq", b.constant("float", 1)),
        lambda b: b.constant("float", 1) & 1,
        lambda b: b.constant("i32", 1) / 2,
    ],
)
def test_the_builder_refuses_operands_of_the_wrong_type(mistake):
    with pytest.raises(TypeError):
        mistake(Builder(Unit(jit.choose_target())))
