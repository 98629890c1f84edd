"""The processor that code is made for, as the capabilities and costs that the compiler asks about.

Only this file knows LLVM's names for processors and their features. Another architecture is another function
like `_x86`.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

_X86_LEVELS = {
    "baseline": ("x86-64", "sse2"),
    "avx2": ("x86-64-v3", "sse2 sse3 ssse3 sse4.1 sse4.2 popcnt avx avx2 fma f16c bmi bmi2 lzcnt"),
}
_AVX512 = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"})
_X86_LEVELS["avx512"] = ("x86-64-v4", " ".join([_X86_LEVELS["avx2"][1], *sorted(_AVX512)]))
LEVELS = tuple(_X86_LEVELS)
# These cores do not cache decoded jumps that touch a 32-byte boundary (Intel's JCC erratum).
_SKYLAKES = ("skylake", "skylake-avx512", "cascadelake", "cooperlake")

_ARM_TRIPLE = "aarch64-unknown-linux-gnu"
# The extensions of Armv8.0 that code gains by, each with its bit in Linux's AT_HWCAP.
_AT_HWCAP, _ARM_EXTENSIONS = 16, {"lse": 8, "lse2": 25}


@dataclass(frozen=True, slots=True)
class Target:
    """The defaults describe a plain vector processor, for which LLVM's portable operations are enough."""

    triple: str
    cpu: str
    llvm_features: str

    # The register file that code is planned for.
    vector_bits: int = 256
    vector_registers: int = 16

    # Predicates have registers of their own, so a blend or a masked access of any element size is free.
    mask_registers: bool = False
    # Contiguous loads and stores of 32- and 64-bit elements can be masked, perhaps slowly.
    masked_moves: bool = False
    # A predicate is the signs of eight words. One instruction collects them, and one shift sets them.
    sign_masks: bool = False
    # Masked gathers and scatters of 32- and 64-bit elements are instructions.
    gathers: bool = False
    # Any shuffle of two whole registers is cheap.
    wide_shuffles: bool = False
    # Multiply-adds outrun stores, so the sums of a register tile are worth keeping from being spilt.
    costly_spills: bool = False

    # Each of these operations is a vector instruction, rather than a library call or a loop over lanes.
    fma: bool = True
    round_to_integral: bool = True
    half_conversions: bool = True
    int64_conversions: bool = False
    saturating_conversions: bool = False
    ieee_min_max: bool = False
    # An instruction can name its own rounding mode.
    embedded_rounding: bool = False
    # Lowerings may call the `llvm.x86.avx512.*` intrinsics that have no portable spelling.
    avx512_intrinsics: bool = False

    # A load may overtake an earlier one, and only integers are sure to be moved in one piece.
    weak_ordering: bool = False
    # An atomic load of 16 bytes writes them back, so it is slow, and faults on a read-only page.
    wide_loads_write: bool = False

    # LLVM's scheduler that watches register pressure works. For AArch64 it crashes.
    pressure_scheduler: bool = False
    # LLVM is to keep the order in which the code was written. The pipeline decides that for each kernel.
    keeps_order: bool = False
    # Jumps must be kept clear of 32-byte boundaries.
    aligns_branches: bool = False
    function_attributes: str = ""

    @staticmethod
    def describe(triple: str, cpu: str, llvm_features: str) -> Target:
        """The target for a processor as LLVM reports it."""
        if triple.startswith("aarch64"):
            return Target.this_arm()
        if triple.startswith("x86_64"):
            return _x86(triple, cpu, llvm_features)
        return Target(triple, cpu, llvm_features, weak_ordering=True)

    @staticmethod
    def x86_level(level: str, triple: str = "x86_64-unknown-linux-gnu") -> Target:
        """One of `LEVELS`. Code can be generated for it on any x86-64 host."""
        cpu, features = _X86_LEVELS[level]
        return _x86(triple, cpu, ",".join(f"+{feature}" for feature in [*features.split(), "cx16"]))

    @staticmethod
    def arm(*extensions: str) -> Target:
        """Armv8.0 and these extensions. Code can be generated for it on any host.

        The core goes unnamed: LLVM would take a name as leave to use SVE, which a virtual machine may hide.
        """
        return Target(
            _ARM_TRIPLE,
            "generic",
            ",".join(f"+{feature}" for feature in ("neon", *extensions)),
            vector_bits=128,
            vector_registers=32,
            int64_conversions=True,
            saturating_conversions=True,
            ieee_min_max=True,
            weak_ordering=True,
            wide_loads_write="lse2" not in extensions,
        )

    @staticmethod
    def this_arm() -> Target:
        """Asks the kernel, which needs no LLVM and, unlike /proc/cpuinfo, is right under an emulator."""
        present = ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP))
        return Target.arm(*(name for name, bit in _ARM_EXTENSIONS.items() if present >> bit & 1))

    def level(self, name: str) -> Target:
        """One of `LEVELS`, for this processor's system. Only `baseline` means anything on Arm."""
        if self.triple == _ARM_TRIPLE and name == "baseline":
            return Target.arm()
        return Target.x86_level(name, self.triple)

    def lacks(self, other: Target) -> list[str]:
        """The features that code made for `other` may use, and this processor does not have."""
        return sorted(_enabled(other.llvm_features) - _enabled(self.llvm_features))


def _enabled(llvm_features: str) -> frozenset[str]:
    return frozenset(feature[1:] for feature in llvm_features.split(",") if feature.startswith("+"))


def _x86(triple: str, cpu: str, llvm_features: str) -> Target:
    features = _enabled(llvm_features)
    avx2, avx512 = "avx2" in features, features >= _AVX512
    return Target(
        triple,
        cpu,
        llvm_features,
        vector_bits=512 if avx512 else 256,  # SSE2 is planned for as if it were AVX2
        vector_registers=32 if avx512 else 16,
        mask_registers=avx512,
        masked_moves=avx2,
        sign_masks=avx2 and not avx512,
        gathers=avx512,
        wide_shuffles=avx2,
        costly_spills=avx2,
        fma="fma" in features,
        round_to_integral="sse4.1" in features,
        half_conversions="f16c" in features,
        int64_conversions=avx512,
        embedded_rounding=avx512,
        avx512_intrinsics=avx512,
        pressure_scheduler=True,
        aligns_branches=cpu in _SKYLAKES,
        function_attributes='"min-legal-vector-width"="512" "prefer-vector-width"="512"',
    )
