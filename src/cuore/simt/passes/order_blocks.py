"""Puts blocks in the order in which a warp runs them.

Afterwards every edge goes forward, except from a loop's latch, its last block, to its head. So lanes
that part meet again at the first block they share, and all take a loop's next iteration together.
Irreducible flow needs nothing more: a second way into a loop is a forward edge like any other.
"""

from __future__ import annotations

from collections.abc import Iterator

from cuore.simt.ir.cfg import Block, Graph, Stage

# Lanes may be pending at each block that is ready, and every such mask costs code and time in all the blocks
# that run meanwhile. Beyond this many, as in a large switch, the smallest branches are finished first.
_MOST_READY = 8


def order_blocks(graph: Graph) -> None:
    """Drops unreachable blocks and adds an empty latch to each loop. Not for SSA form."""
    ordered: list[Block] = []
    work: list[list[Block] | Block] = [*reversed(_sorted_components(graph.blocks[0], None))]
    while work:
        item = work.pop()
        if isinstance(item, Block):
            ordered.append(item)
        elif len(item) == 1 and item[0] not in item[0].successors:
            ordered.append(item[0])
        else:
            head = item[0]
            latch = Block(successors=[head])
            for block in item:
                block.redirect(head, latch)
            work += [latch, *reversed(_sorted_components(head, set(item)))]
    graph.place(ordered)
    graph.stage = Stage.ORDERED


def _sorted_components(entry: Block, within: set[Block] | None) -> list[list[Block]]:
    """Strongly connected components in topological order, as near to program order as that allows."""
    components = _components(entry, within)
    owner = {block: number for number, component in enumerate(components) for block in component}
    edges = [
        [owner[target] for block in component for target in block.successors if owner.get(target, n) != n]
        for n, component in enumerate(components)
    ]
    unmet = [0] * len(components)
    for targets in edges:
        for target in targets:
            unmet[target] += 1
    # How many components each alone leads to, as a tree. `components` has those before it.
    sizes: list[int] = []
    for targets in edges:
        sizes.append(1 + sum(sizes[target] for target in targets if unmet[target] == 1))
    ready, result = [(entry.index, owner[entry])], []
    while ready:
        chosen = min(ready, key=lambda each: (sizes[each[1]] * (len(ready) > _MOST_READY), each))
        ready.remove(chosen)
        number = chosen[1]
        result.append(components[number])
        for target in edges[number]:
            unmet[target] -= 1
            if not unmet[target]:
                ready.append((components[target][0].index, target))
    return result


def _components(entry: Block, within: set[Block] | None) -> list[list[Block]]:
    """Gabow's algorithm, without recursion. Each component starts with the block it was entered by."""
    position = {entry: 0}
    done: set[Block] = set()
    path, roots, components = [entry], [0], []
    visits: list[tuple[Block, Iterator[Block]]] = [(entry, iter(entry.successors))]
    while visits:
        block, targets = visits[-1]
        target = next(targets, None)
        if target is None:
            visits.pop()
            if roots[-1] == position[block]:
                start = roots.pop()
                components.append(path[start:])
                done.update(path[start:])
                del path[start:]
        elif target in done or (within is not None and target not in within):
            continue
        elif target in position:
            while roots[-1] > position[target]:
                roots.pop()
        else:
            position[target] = len(path)
            roots.append(len(path))
            path.append(target)
            visits.append((target, iter(target.successors)))
    return components
