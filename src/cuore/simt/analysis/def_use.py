"""Where each register is written and where it is read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from cuore.simt.analysis.cache import cached_by, contents
from cuore.simt.ir.cfg import Block, Graph, Phi
from cuore.simt.ir.table import Op

Node = Op | Phi


class DefUse:
    """In SSA form the chains are exact. Otherwise each definition is taken to reach every use.

    `users` has a node once for each operand that names the register. Branches read `conditions`.
    """

    def __init__(self, graph: Graph) -> None:
        self.definitions: defaultdict[str, list[Node]] = defaultdict(list)
        self.users: defaultdict[str, list[Node]] = defaultdict(list)
        self.block_of: dict[Node, Block] = {}
        self.conditions = {block.condition for block in graph.blocks if block.condition}
        for block in graph.blocks:
            nodes: list[Node] = [*block.phis, *block.ops]
            for node in nodes:
                self.block_of[node] = block
                for name in node.writes:
                    self.definitions[name].append(node)
                for name in node.reads:
                    self.users[name].append(node)

    def definition(self, name: str) -> Node:
        """Needs SSA form."""
        [node] = self.definitions[name]
        return node

    def home(self, name: str) -> Block:
        """The block that defines a register. Needs SSA form."""
        return self.block_of[self.definition(name)]

    def dependents(self, names: Iterable[str], within: Container[Block] | None = None) -> set[str]:
        """These registers, and all that are computed from them in the blocks `within`."""
        return self._closure(names, within, forward=True)

    def dependencies(self, names: Iterable[str], within: Container[Block] | None = None) -> set[str]:
        """These registers, and all that they are computed from in the blocks `within`."""
        return self._closure(names, within, forward=False)

    def _closure(self, names: Iterable[str], within: Container[Block] | None, *, forward: bool) -> set[str]:
        reached, work = set[str](), list(names)
        while work:
            if (name := work.pop()) not in reached:
                reached.add(name)
                for node in (self.users if forward else self.definitions)[name]:
                    if within is None or self.block_of[node] in within:
                        work += node.writes if forward else node.reads
        return reached


@cached_by(contents)
def find_def_use(graph: Graph) -> DefUse:
    return DefUse(graph)
