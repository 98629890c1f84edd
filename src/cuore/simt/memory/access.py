"""What an instruction does to memory, and where its lanes' addresses are in the host's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cuore.ptx import ir
from cuore.simt.abi import RANK_SHIFT, AccessKind, Space
from cuore.simt.builder import WARP, Value, bits_of
from cuore.simt.emit.registers import Indexed, expand, wraps_within
from cuore.simt.emit.warp import Warp, fit
from cuore.simt.shapes import algebra
from cuore.simt.shapes.facts import Facts
from cuore.simt.shapes.shape import ZEROS, Shape, Wrap, constant, lane_facts
from cuore.simt.table import Form, element_of

_SPACES = {
    "global": Space.GLOBAL, "local": Space.LOCAL, "const": Space.CONST,
    "shared": Space.SHARED, "shared::cta": Space.SHARED, "shared::cluster": Space.SHARED_CLUSTER,
    "param": Space.PARAM, "param::entry": Space.PARAM,
}  # fmt: skip
_KINDS = {"ld": AccessKind.LOAD, "ldu": AccessKind.LOAD, "st": AccessKind.STORE}
_WINDOW_STARTS = {
    Space.SHARED: "shared",
    Space.SHARED_CLUSTER: "shared",
    Space.CONST: "module_data",
    Space.PARAM: "parameters",
}


@dataclass(frozen=True, slots=True)
class Access:
    """Each lane moves `count` consecutive `element`s; if `indivisible`, no other thread sees half of that.

    One with `members` stands for those accesses, which lie end to end.
    """

    instruction: ir.Instruction
    address: ir.Address
    space: Space
    kind: AccessKind
    element: str
    count: int = 1
    indivisible: bool = False
    members: tuple[Access, ...] = ()

    @property
    def element_bytes(self) -> int:
        return bits_of(self.element) // 8

    @property
    def size(self) -> int:
        return self.element_bytes * self.count

    @property
    def alignment(self) -> int:
        return self.members[0].size if self.members else self.size

    @property
    def register(self) -> str | None:
        return self.address.base.name if isinstance(self.address.base, ir.Register) else None

    @property
    def is_windowed(self) -> bool:
        """Whether its addresses are 32-bit offsets into one stretch of memory, rather than the host's own."""
        return self.space not in (Space.GLOBAL, Space.GENERIC)


def space_of(form: Form) -> Space:
    return next(
        (_SPACES[modifier] for modifier in form.instruction.modifiers if modifier in _SPACES), Space.GENERIC
    )


def access_of(form: Form) -> Access:
    """For `ld`, `ldu`, `st`, `atom` and `red`."""
    address, count = form.sources[0], int(form.which("v2|v4|v8", "v1")[1])
    assert isinstance(address, ir.Address)
    kind, ordered = (
        _KINDS.get(form.opcode, AccessKind.ATOMIC),
        form.which("volatile|relaxed|acquire|release|cg|cv"),
    )
    indivisible = (bool(ordered) and count > 1) or form.type == "b128"
    return Access(form.instruction, address, space_of(form), kind, element_of(form.type), count, indivisible)


class Pattern(NamedTuple):
    """The part of 32 addresses that is known when compiling. The rest are `Addresses.operands`.

    With `leaders`, the operands are a pointer for each group and then, with a `wrap`, each origin. With a
    `scale`, they are a pointer and a vector of indices. Otherwise the one operand is a vector of pointers.
    Each lane's address is further moved by its entry of `offsets`.
    """

    leaders: tuple[int, ...] = ()
    offsets: tuple[int, ...] = ZEROS
    wrap: Wrap | None = None
    scale: int = 0

    def pointers(self, operands: Sequence[Value], distance: int = 0) -> Value:
        """The vector of addresses, moved by `distance` bytes."""
        builder, first = operands[0].builder, operands[0]
        groups, near = len(set(self.leaders)), max(map(abs, self.offsets)) < 1 << 30
        if groups == 1 and near and not self.wrap:
            return first.offset(distance).offset(builder.vector("i32", self.offsets))
        if groups:
            parts = [pointer.convert("ptrtoint", "i64") + distance for pointer in operands[:groups]]
            return expand(self.leaders, self.offsets, self.wrap, [*parts, *operands[groups:]]).convert(
                "inttoptr", "ptr"
            )
        if not self.scale:
            return first.offset(distance)
        index = operands[1] + builder.vector("i32", self.offsets) if any(self.offsets) else operands[1]
        return builder.assign(
            f"getelementptr [{self.scale} x i8], {first.offset(distance)}, {index}", "ptr", WARP
        )


@dataclass(frozen=True, slots=True)
class Addresses:
    """`shape` and `base` are those of the address's register, before its offset is added."""

    pattern: Pattern
    operands: tuple[Value, ...]
    shape: Shape
    base: tuple[Value, ...]

    @property
    def is_uniform(self) -> bool:
        return self.pattern == Pattern(ZEROS)

    def wraps(self) -> list[Value]:
        """For each group, whether a widened index wrapped around between its lanes, if it can."""
        wrap, origins = self.pattern.wrap, self.operands[len(self.base) :]
        return [wraps_within(wrap, origin, max(wrap.distances)) for origin in origins] if wrap else []

    def unwrapped(self) -> Addresses:
        """The addresses, given that none of `wraps` holds."""
        return replace(
            self, pattern=self.pattern._replace(wrap=None), operands=self.operands[: len(self.base)]
        )

    def moved(self, distance: int) -> Addresses:
        operands = (value.offset(distance) if value.element == "ptr" else value for value in self.operands)
        return replace(self, operands=tuple(operands)) if distance else self


def locate(warp: Warp, access: Access) -> Addresses:
    builder, name = warp.builder, access.register
    shape = warp.analysis.shapes[name] if name else constant(64, 0)
    parts = warp.registers.parts(name) if name else [builder.constant("i64", 0)]
    if name and shape.facts.bits < (32 if access.is_windowed else 64):
        parts = [fit(warp.registers.vector(name), "i64")]
        shape = Shape(lane_facts(shape).resized(64, signed=False))
    if access.is_windowed:
        addresses = in_window(warp, access.space, shape, parts)
    elif shape.is_varying:
        addresses = _scattered(warp.registers.notes[name or ""].indexed, shape, parts[0].as_integer())
    else:
        base = tuple(part.as_integer() for part in parts[: len(shape.groups)])
        operands = *(value.convert("inttoptr", "ptr") for value in base), *parts[len(base) :]
        addresses = Addresses(Pattern(shape.leaders, shape.offsets, shape.wrap), operands, shape, base)
    return addresses.moved(access.address.offset)


def in_window(warp: Warp, space: Space, shape: Shape, parts: Sequence[Value]) -> Addresses:
    spacing = warp.space_bytes[space] if space is Space.LOCAL else 0
    start = (
        warp.machine.local_memory(spacing)
        if space is Space.LOCAL
        else warp.machine.context(_WINDOW_STARTS[space])
    )
    narrow = algebra.resize(shape, 32)
    base = tuple(fit(part, "i32") for part in parts[: len(narrow.groups) or 1])
    offsets = tuple(offset + lane * spacing for lane, offset in enumerate(narrow.offsets))
    within = base
    if warp.analysis.graph.cluster_addresses and space in (Space.SHARED, Space.SHARED_CLUSTER):
        start = warp.machine.context("cluster_shared")
        within = within_blocks(warp.machine.context, space, base)
        narrow = replace(narrow, facts=Facts.anything(32, min(narrow.facts.known, 10), narrow.facts.residue))
    if narrow.is_varying:
        return Addresses(Pattern(offsets=offsets, scale=1), (start, base[0]), narrow, within)
    return Addresses(Pattern(narrow.leaders, offsets), tuple(map(start.offset, base)), narrow, within)


def within_blocks(
    context: Callable[[str], Value], space: Space, addresses: Sequence[Value]
) -> tuple[Value, ...]:
    """For the bounds check: cluster addresses as offsets in their block, or far out if it is a wrong one."""
    if space is Space.SHARED:
        own, first = (context(name).convert("ptrtoint", "i32") for name in ("shared", "cluster_shared"))
        return tuple(address - (own - first).splat(address.lanes) for address in addresses)
    end = (context("cluster.x") * context("cluster.y") * context("cluster.z")) << RANK_SHIFT
    return tuple(
        address.compare("ult", end.splat(address.lanes)).select(address & (1 << RANK_SHIFT) - 1, address)
        for address in addresses
    )


def _scattered(indexed: Indexed | None, shape: Shape, vector: Value) -> Addresses:
    if indexed:
        operands = indexed.base.convert("inttoptr", "ptr"), indexed.indices
        return Addresses(Pattern(scale=indexed.scale), operands, shape, (vector,))
    return Addresses(Pattern(), (vector.convert("inttoptr", "ptr"),), shape, (vector,))
