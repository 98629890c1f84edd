"""cuore's own loader, on code that needs each kind of relocation."""

import ctypes
import struct

import pytest

from cuore.simt.llvm import elf_loader, jit
from cuore.simt.target import Target

# The padding puts the constants on another page than the code, and off its start.
SOURCE = """
@padding = internal constant [5000 x i8] zeroinitializer
@byte = internal constant i8 1
@short = internal constant i16 20
@word = internal constant i32 300
@long = internal constant i64 4000
@pair = internal constant <2 x i64> <i64 50000, i64 600000>
declare i32 @abs(i32) nounwind
declare i32 @toupper(i32) nounwind

define internal i32 @tail(i32 %x) noinline nounwind {
  %result = tail call i32 @toupper(i32 %x) nobuiltin
  ret i32 %result
}

define internal void @run(ptr %out, i32 %x) nounwind {
  %a = load volatile i8, ptr @byte
  %b = load volatile i16, ptr @short
  %c = load volatile i32, ptr @word
  %d = load volatile i64, ptr @long
  %e = load volatile <2 x i64>, ptr @pair
  %f = call i32 @abs(i32 %x) nobuiltin
  %g = call i32 @tail(i32 %f)
  %row0 = insertvalue %Out poison, i8 %a, 0
  %row1 = insertvalue %Out %row0, i16 %b, 1
  %row2 = insertvalue %Out %row1, i32 %c, 2
  %row3 = insertvalue %Out %row2, i64 %d, 3
  %row4 = insertvalue %Out %row3, <2 x i64> %e, 4
  %row5 = insertvalue %Out %row4, ptr @abs, 5
  %row6 = insertvalue %Out %row5, ptr @word, 6
  %row7 = insertvalue %Out %row6, i32 %g, 7
  store %Out %row7, ptr %out, align 1
  ret void
}
@entry = constant [2 x ptr] [ptr @run, ptr @padding]
"""
TYPES = "%Out = type { i8, i16, i32, i64, <2 x i64>, ptr, ptr, i32 }"
ABS = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
ORC_ABORTS = pytest.mark.skip_on("windows", reason="ORC cannot take the address of a distant function there")


@pytest.mark.parametrize("load", [elf_loader.load, pytest.param(jit.load_object, marks=ORC_ABORTS)])
def test_loaded_code_finds_its_constants_and_the_c_library(load):
    image = jit.compile_ir(TYPES + SOURCE, jit.choose_target())
    for code in [load(image, "entry") for _ in range(8)]:
        out = ctypes.create_string_buffer(64)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int).from_address(code.address)(out, -ord("q"))
        *constants, function, word, letter = struct.unpack_from("BHIQQQPPI", out)
        assert constants == [1, 20, 300, 4000, 50000, 600000]
        assert (ABS(function)(-7), ctypes.c_int.from_address(word).value, chr(letter)) == (7, 300, "Q")


@pytest.mark.skip_on("windows", reason="needs libgcc_s")
def test_code_for_arm_needs_no_other_loader():
    assert elf_loader.load(jit.compile_ir(TYPES + SOURCE, Target.arm()), "entry")


@pytest.mark.parametrize(
    "more", ["@counter = global i32 0", "declare void @absent() @use = constant ptr @absent"]
)
def test_what_needs_a_linker_is_left_to_one(more):
    assert elf_loader.load(jit.compile_ir(TYPES + SOURCE + more, jit.choose_target()), "entry") is None
