"""Makes every loop that may be waiting for another thread yield now and then."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from cuore.simt.graph import Block, Graph, Writer, reads, writes
from cuore.simt.table import Form, Trait

# A warp yields once its turns have used up this much. A compare-and-swap loop that all 32 lanes contend
# in makes progress on each turn, and ends within the allowance.
ALLOWANCE = 64
_SYNCHRONISING = frozenset({"volatile", "relaxed", "acquire", "mmio", "cv", "cg"})


def insert_yields(graph: Graph) -> None:
    """Needs ordered blocks."""
    writer = Writer(Graph())
    for loop in graph.loops:
        blocks = graph.blocks[loop.head : loop.latch + 1]
        forms = [form for block in blocks for form in block.forms]
        polls = [form for form in forms if _polls(form)]
        if polls and _steers(polls, forms, blocks):
            waits = any(form.has(Trait.WAITS) for form in forms)
            writer.origin = polls[0].instruction
            blocks[-1].forms = [writer.form("cuore_yield", ALLOWANCE // 4 if waits else 1)]


def _polls(form: Form) -> bool:
    if form.opcode == "ld":
        return not _SYNCHRONISING.isdisjoint(form.instruction.modifiers)
    return form.has(Trait.POLLS)


def _steers(polls: list[Form], forms: list[Form], blocks: Sequence[Block]) -> bool:
    """Whether what was polled can reach a branch of the loop, through registers or a thread's own memory."""
    users: defaultdict[str, list[Form]] = defaultdict(list)
    for form in forms:
        for name in reads(form):
            users[name].append(form)
    reached: set[str] = set()
    work = [name for form in polls for name in writes(form)]
    while work:
        name = work.pop()
        if name in reached:
            continue
        reached.add(name)
        for form in users[name]:
            if form.opcode == "st" and "global" not in form and name in reads(form)[-len(form.sources) + 1 :]:
                return True
            work += writes(form)
    return any(block.condition in reached for block in blocks)
