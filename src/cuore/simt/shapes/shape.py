"""How a value varies across the 32 lanes of a warp.

Most integers in a kernel are not arbitrary vectors. Their lanes fall into a few groups, such as the rows
of a block, and within a group they differ by constants. Such a value is kept as one scalar for each
group, which is the value of the group's first lane, its *leader*. A uniform value is one group with no
offsets. Anything else is *varying*, and is kept as a vector.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import NamedTuple

from cuore.simt.builder import WARP
from cuore.simt.shapes.facts import Facts

MAX_GROUPS = 4
ZEROS = (0,) * WARP


class Wrap(NamedTuple):
    """The trace of a 32-bit value that was widened, and may have wrapped around between its lanes.

    Each group has a second scalar, its *origin*: the 32 bits that its leader had. Lanes whose `distance` from
    that takes them past `edge`, the last value before the wraparound, are off by `error`.
    """

    distances: tuple[int, ...]
    error: int
    edge: int


@dataclass(frozen=True, slots=True)
class Shape:
    """Lane `l` holds the value of lane `leaders[l]` plus `offsets[l]`; `facts` hold for the leaders.

    A varying shape has no leaders, and its facts hold for the lanes that are running.
    """

    facts: Facts
    leaders: tuple[int, ...] = ()
    offsets: tuple[int, ...] = ZEROS
    wrap: Wrap | None = None
    groups: tuple[int, ...] = field(init=False, compare=False)
    is_uniform: bool = field(init=False, compare=False)
    _hash: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", tuple(sorted(set(self.leaders))))
        object.__setattr__(self, "is_uniform", self.leaders == self.offsets == ZEROS and not self.wrap)
        object.__setattr__(self, "_hash", hash((self.facts, self.leaders, self.offsets, self.wrap)))

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        if self.is_varying or self.is_uniform:
            pattern = "varying" if self.is_varying else "uniform"
        else:
            pattern = f"groups {self.groups} + {self.offsets}{' wrapping' * bool(self.wrap)}"
        return (
            f"{pattern}, {self.facts.low}..{self.facts.high}, {self.facts.residue} mod 2^{self.facts.known}"
        )

    @property
    def is_varying(self) -> bool:
        return not self.leaders

    @property
    def constant(self) -> int | None:
        """The unsigned value, if it is known and the same in all lanes."""
        return self.facts.value if self.is_uniform else None

    @property
    def is_known(self) -> bool:
        """Whether every lane's value is a constant."""
        return not self.is_varying and not self.wrap and self.facts.value is not None

    def known_lanes(self) -> list[int]:
        return [(self.facts.residue + offset) % (1 << self.facts.bits) for offset in self.offsets]

    def facts_at(self, lane: int) -> Facts:
        facts = self.facts.moved(self.offsets[lane])
        if self.wrap and self.wrap.distances[lane]:
            return Facts.anything(facts.bits, min(facts.known, 32), facts.residue)
        return facts


@lru_cache(maxsize=4096)
def lane_facts(shape: Shape) -> Facts:
    """What holds for every lane."""
    if shape.is_varying or shape.is_uniform:
        return shape.facts
    return reduce(Facts.join, map(shape.facts_at, range(WARP)))


def uniform(facts: Facts) -> Shape:
    return Shape(facts, ZEROS)


def constant(bits: int, value: int) -> Shape:
    return uniform(Facts.exactly(bits, value))


def varying(shape: Shape) -> Shape:
    return shape if shape.is_varying else Shape(lane_facts(shape))


def known_vector(bits: int, values: Sequence[int]) -> Shape:
    return Shape(Facts.exactly(bits, values[0]), ZEROS, _relative(bits, ZEROS, values))


def _relative(bits: int, leaders: Sequence[int], terms: Sequence[int]) -> tuple[int, ...]:
    half = 1 << (bits - 1)
    return tuple(
        (term - terms[leader] + half) % (2 * half) - half for term, leader in zip(terms, leaders, strict=True)
    )


def structured(
    keys: Iterable[Hashable], terms: Sequence[int], facts_at: Callable[[int], Facts], wrap: Wrap | None = None
) -> Shape:
    """The shape in which lanes with equal `keys` differ as their `terms` do."""
    first: dict[Hashable, int] = {}
    leaders = tuple(first.setdefault(key, lane) for lane, key in enumerate(keys))
    if len(first) > MAX_GROUPS or (wrap and any(wrap.distances[leader] for leader in first.values())):
        return Shape(reduce(Facts.join, map(facts_at, range(WARP))))
    joined = reduce(Facts.join, map(facts_at, first.values()))
    return Shape(joined, leaders, _relative(joined.bits, leaders, terms), wrap)


@lru_cache(maxsize=4096)
def join(a: Shape, b: Shape) -> Shape:
    """The most exact shape that describes both."""
    if a == b:
        return a
    if a.is_varying or b.is_varying or (a.wrap and b.wrap and a.wrap != b.wrap):
        return Shape(lane_facts(a).join(lane_facts(b)))
    differences = (x - y for x, y in zip(a.offsets, b.offsets, strict=True))
    keys = zip(a.leaders, b.leaders, differences, strict=True)
    return structured(keys, a.offsets, lambda lane: a.facts_at(lane).join(b.facts_at(lane)), a.wrap or b.wrap)
