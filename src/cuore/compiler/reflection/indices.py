"""Which thread and block indices a kernel reads. It scans the PTX, so that a GPU run needs no parser."""

import re
from typing import NamedTuple

from cuore.compiler.images import ptx_texts

_COMMENT_OR_STRING = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
# The head of a function, up to its name. Its body is taken to run to the next one.
_FUNCTION = re.compile(r"\.(?:entry|func)\b\s*(?:\.attribute\s*\([^{;]*?\)+\s*)?(?:\([^()]*\))?\s*([\w$%]+)")
_INDEX = re.compile(r"%(tid|ctaid|clusterid|cluster_ctaid)\b(?:\.([xyzrgb]))?")
_INDIRECT_CALL = re.compile(r"\.call(?:prototype|targets)\b|\bcall(?:\.uni)?\s*(?:\([^()]*\)\s*,)?\s*%")
_AXES = {"": "xyz", "r": "x", "g": "y", "b": "z"}


class IndicesRead(NamedTuple):
    """The axes, of "xyz", along which a kernel can tell its threads apart, and its blocks."""

    threads: frozenset[str]
    blocks: frozenset[str]


ALL_INDICES = IndicesRead(frozenset("xyz"), frozenset("xyz"))


def indices_read(code: bytes, symbol: str) -> IndicesRead:
    """Those of the kernel and of all that it may call. Without its PTX, it may read any."""
    bodies: dict[str, str] = {}
    for text in ptx_texts(code):
        _, *parts = _FUNCTION.split(_COMMENT_OR_STRING.sub(" ", text))
        for name, body in zip(parts[::2], parts[1::2], strict=True):
            bodies[name] = bodies.get(name, "") + body
    if symbol not in bodies:
        return ALL_INDICES
    reached, pending = {symbol}, [symbol]
    threads: set[str] = set()
    blocks: set[str] = set()
    while pending:
        body = bodies[pending.pop()]
        for register, axis in _INDEX.findall(body):
            (threads if register == "tid" else blocks).update(_AXES.get(axis, axis))
        named = bodies.keys() if _INDIRECT_CALL.search(body) else bodies.keys() & re.findall(r"[\w$%]+", body)
        pending += named - reached
        reached |= named
    return IndicesRead(frozenset(threads), frozenset(blocks))
