"""Rebuilding code so that it imports the variables of a module that is already loaded."""

from collections.abc import Sequence

from cuore import cache
from cuore.compiler.images import extract_ptx
from cuore.compiler.source import Source, Target
from cuore.compiler.text import encode

ADDRESS_SUFFIX = "$address"

_ASSEMBLER_FLAGS = {"--maxrregcount": "-maxrregcount", "--ptxas-options": "-Xptxas"}


def import_symbols(
    code: bytes, source: Source | None, symbols: Sequence[str], arch: str, target: Target
) -> bytes | None:
    """Return code that reads the address of each of `symbols` from a constant, or None if it uses none."""
    key = cache.make_key("import symbols", code, list(symbols))
    text = cache.read(key)
    if text is None:
        from cuore import ptx

        text = encode(ptx.import_variables(extract_ptx(code) or "", symbols, ADDRESS_SUFFIX) or "")
        cache.write(key, text)
    if not text or target == "ptx":
        return text or None
    options = [flag.partition("=") for flag in (source.flags if source else ())]
    flags = tuple(
        f"{_ASSEMBLER_FLAGS[name]}={value}" for name, _, value in options if name in _ASSEMBLER_FLAGS
    )
    from cuore.compiler.pipeline import compile_source

    return compile_source(
        Source(text.decode(errors="replace"), language="ptx", flags=flags), arch, target
    ).code
