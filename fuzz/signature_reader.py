"""Symbols, demangled types, the names that users ask for, and #include lines."""

from harness import fuzz

from cuore.compiler import images, signature, variables
from cuore.compiler.cxx import includes
from cuore.compiler.source import Source
from cuore.compiler.text import decode

SYMBOLS = ["_Z5scaleIfEvPKT_S0_", "_ZN4blas4fillEPA3_fPFviE", "_ZN12_GLOBAL__N_11kEN4cuda3std7complexIdEE"]
KERNELS = [signature.parse_symbol(symbol) for symbol in SYMBOLS]


def read(data):
    text = decode(data)
    kernel = signature.parse_symbol(text)
    signature.parse_parameter(text)
    if variable := variables.name_variable(images.Declaration(text, "global", "u32", ())):
        variables.with_type(variable, text)
    includes.rename_includes(text, lambda name, _: name)
    includes.stamp_headers(Source(text), [])
    signature.find_kernel([*KERNELS, kernel], text[::-1] if len(data) % 2 else text, "the program")


TEXTS = [
    *SYMBOLS,
    *(kernel.signature for kernel in KERNELS),
    "float4 const (*) [2][3]",
    '#include "a.h" /**/',
]
fuzz(read, [text.encode() for text in TEXTS])
