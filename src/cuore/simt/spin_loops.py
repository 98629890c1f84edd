"""Makes every loop that may be waiting for another thread yield now and then."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from cuore.ptx import ir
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
        fenced = any(form.opcode in ("membar", "fence", "nanosleep") or "warp" in form for form in forms)
        polls = [form for form in forms if _polls(form, fenced=fenced)]
        if polls and _steers(polls, forms, blocks):
            waits = any(form.has(Trait.WAITS) for form in forms)
            writer.origin = polls[0].instruction
            blocks[-1].forms = [writer.form("cuore_yield", ALLOWANCE // 4 if waits else 1)]


def waits_on_memory(graph: Graph) -> bool:
    """Whether the kernel may have a lock or a flag, other than an mbarrier."""
    spins = any(form.opcode == "cuore_yield" for form in graph.forms())
    return spins and any(form.opcode in ("atom", "ld") and _polls(form) for form in graph.forms())


def _polls(form: Form, *, fenced: bool = False) -> bool:
    """In a loop that is `fenced`, a plain load is made anew on each turn, and so can serve too."""
    if form.opcode == "ld":
        if fenced and not form.which("local|const|param|nc"):
            return True
        return not _SYNCHRONISING.isdisjoint(form.instruction.modifiers)
    return form.has(Trait.POLLS)


def _steers(polls: list[Form], forms: list[Form], blocks: Sequence[Block]) -> bool:
    """Whether what was polled can reach a branch of the loop, through registers or memory."""
    reached, shares = reached_from(polls, forms), any(form.has(Trait.BLOCKS) for form in forms)
    stores = (form for form in forms if form.opcode == "st" and (shares or "global" not in form))
    stored = (source for form in stores for source in form.sources)
    if any(isinstance(source, ir.Register) and source.name in reached for source in stored):
        return True
    return any(block.condition in reached for block in blocks)


def reached_from(origins: Sequence[Form], forms: Sequence[Form]) -> set[str]:
    """The registers whose values, through `forms`, depend on the results of `origins`."""
    users: defaultdict[str, list[Form]] = defaultdict(list)
    for form in forms:
        for name in reads(form):
            users[name].append(form)
    reached: set[str] = set()
    work = [name for form in origins for name in writes(form)]
    while work:
        name = work.pop()
        if name not in reached:
            reached.add(name)
            work += (result for form in users[name] for result in writes(form))
    return reached
