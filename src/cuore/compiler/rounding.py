"""Writes into PTX what options tell only the assembler: that no multiply is to be fused with an add.

The CPU device, and a driver that compiles the PTX later, then round as the cubin does.
"""

import re
from collections.abc import Sequence

_UNFUSED = re.compile(
    r"-g|-O0|(--?fmad|-fma)=(false|0)"
    r"|(--ptxas-options|-Xptxas)[= ].*(-fmad[= ]false|-O ?0|-opt-level[= ]0)\b.*"
)
_BARE_MULTIPLY = re.compile(rb"\bmul(?=(\.ftz|\.sat)*\.(b?f16(x2)?|f32|f64)\s)")


def as_assembled(ptx: bytes, flags: Sequence[str]) -> bytes:
    """`flags` are NVRTC's or nvJitLink's. Inline assembly is what still has bare multiplies under them."""
    return _BARE_MULTIPLY.sub(b"mul.rn", ptx) if any(map(_UNFUSED.fullmatch, flags)) else ptx
