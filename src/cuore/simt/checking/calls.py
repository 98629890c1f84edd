"""Lowers the accesses and synchronisations of a checked kernel to calls of the checker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from cuore.ptx import ir
from cuore.simt import abi
from cuore.simt.abi import AccessKind
from cuore.simt.builder import WARP, Value
from cuore.simt.checking.tables import ORIGINS_OFFSET, Event, Flag, Order, Scope, Site, Tables
from cuore.simt.machine import context_field
from cuore.simt.table import Form, declare, lanewise

if TYPE_CHECKING:
    from cuore.simt.emit.warp import Warp
    from cuore.simt.memory.access import Access, Addresses

SEEDS_ATOMIC = 1 << 8
EVENTS = {AccessKind.LOAD: Event.LOAD, AccessKind.STORE: Event.STORE, AccessKind.ATOMIC: Event.ATOMIC}
_ORDERS = {
    "relaxed": Order.RELAXED,
    "acquire": Order.ACQUIRE,
    "release": Order.RELEASE,
    "acq_rel": Order.ACQ_REL,
}
_SCOPES = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER}
# Code older than the memory model goes past the first cache to see what other blocks write.
_VOLATILE = frozenset({"volatile", "cv", "cg", "wt"})


class Checker:
    def __init__(self, warp: Warp, tables: Tables) -> None:
        self._warp, self.tables = warp, tables
        self._described: tuple[int, int] | None = None
        self._hints = 0
        self._origins: Sequence[Value] = ()

    def describe_next(self, hints: int, origins: Sequence[Value]) -> None:
        self._described = self._warp.flow.block.index, self._warp.position + 1
        self._hints, self._origins = hints, origins

    def origin(self, index: int = 0) -> Value:
        """That of one of the present instruction's addresses, or of its last."""
        if self._described != (self._warp.flow.block.index, self._warp.position):
            return self._warp.builder.constant("i64", 0)
        return self._origins[min(index, len(self._origins) - 1)]

    def load(
        self, access: Access, addresses: Addresses, read: Callable[[], Sequence[Value]]
    ) -> Sequence[Value]:
        """`read()` makes the load for all the running lanes."""
        warp, count, is_scalar = self._warp, access.count, addresses.is_uniform
        site = self._site(access, Flag.SCALAR * is_scalar)
        is_own = site.order is Order.WEAK
        admitted = self._judge(access, addresses, site._replace(flags=site.flags | Flag.OWN_LOAD * is_own))

        def delivered() -> Sequence[Value]:
            data, size = warp.machine.context("data"), access.element_bytes
            if is_scalar:
                return [data.offset(part * size).load(access.element) for part in range(count)]
            whole = data.load(access.element, WARP * count, align=64)
            return [whole.shuffle(range(part, WARP * count, count)) for part in range(count)]

        def made() -> Sequence[Value]:
            return [value if is_scalar else value.splat() for value in read()]

        if not is_own:
            return delivered()
        return warp.builder.choose(admitted.compare("eq", warp.mask), made, delivered, likely=True)

    def store(self, access: Access, addresses: Addresses, values: Sequence[Value]) -> None:
        warp = self._warp
        whole = warp.builder.concatenate([value.splat().as_integer() for value in values])
        by_lane = whole.shuffle([part * WARP + lane for lane in range(WARP) for part in range(len(values))])
        warp.machine.context("data").store(by_lane, align=64)
        self._judge(access, addresses, self._site(access, Flag.NONE))

    def update(
        self,
        access: Access,
        addresses: Addresses,
        perform: Callable[[Value], Sequence[Value]],
        *,
        returns: bool,
    ) -> Sequence[Value]:
        """`perform(mask)` makes the update for some lanes, at least one."""
        builder, overwrites = self._warp.builder, "exch" in access.instruction.modifiers
        site = self._site(access, Flag.RETURNS * returns | Flag.OVERWRITES * overwrites)
        admitted = self._judge(access, addresses, site)

        def performed() -> Sequence[Value]:
            results = perform(admitted)
            self.notify(access.instruction, site._replace(event=Event.ATOMIC_DONE), admitted)
            return results

        zeros = [builder.constant(access.element, 0, WARP)] * (access.count * returns)
        return builder.choose(admitted.compare("ne", 0), performed, lambda: zeros)

    def meet(self, form: Form, members: Value) -> None:
        self._warp.machine.context("data").store(members.splat(), align=64)
        self.notify(form.instruction, Site(Event.WARP_SYNC), self._warp.mask)

    def notify(self, instruction: ir.Instruction, site: Site, lanes: Value) -> Value:
        machine = self._warp.machine
        index = lanes.like(self.tables.add(instruction, site))
        return call(machine.context_pointer, index, machine.warp_number, lanes)

    def finish(self) -> str:
        """Writes the tables, and returns their name."""
        warp, waits = self._warp, []
        for instruction in warp.flow.suspended_at:
            aligned = instruction.opcode == "bar" or "aligned" in instruction.modifiers
            waits.append(self.tables.add(instruction, Site(Event.WAIT, flags=Flag(Flag.ALIGNED * aligned))))
        return self.tables.write(warp.builder.unit, waits)

    def _site(self, access: Access, flags: int) -> Site:
        is_described = self._described == (self._warp.flow.block.index, self._warp.position)
        hints = self._hints * is_described
        order = _order_of(access) or (Order.RELAXED if hints & SEEDS_ATOMIC else Order.WEAK)
        flags |= Flag.ORIGIN_VARIES * (self.origin().lanes > 1)
        flags |= Flag.READS_SLACK * _is_in_cub(access.instruction.source)
        scope = _scope_of(access.instruction)
        event = EVENTS[access.kind]
        return Site(
            event, access.space, access.size, access.element_bytes, order, scope, Flag(flags), hints & 255
        )

    def _judge(self, access: Access, addresses: Addresses, site: Site) -> Value:
        warp = self._warp
        aim(warp.machine.context_pointer, addresses.pattern.pointers(addresses.operands), self.origin())
        return self.notify(access.instruction, site, warp.mask)


def aim(context: Value, pointers: Value, origins: Value) -> None:
    context_field(context, "addresses").store(pointers, align=64)
    context_field(context, "data").offset(ORIGINS_OFFSET).store(origins, align=64)


def call(context: Value, site: Value, warp_number: Value, lanes: Value) -> Value:
    service = context.offset(abi.CONTEXT["access"][0]).load("ptr", align=8)
    return context.builder.invoke(service.name, "i32", 1, context, site, warp_number, lanes)


def _order_of(access: Access) -> Order:
    instruction = access.instruction
    if instruction.opcode == "mbarrier":
        return {AccessKind.LOAD: Order.ACQUIRE, AccessKind.ATOMIC: Order.RELEASE}.get(access.kind, Order.WEAK)
    is_volatile = access.kind is AccessKind.ATOMIC or not _VOLATILE.isdisjoint(instruction.modifiers)
    return _named_order(instruction, Order.VOLATILE if is_volatile else Order.WEAK)


def _is_in_cub(source: ir.SourceLine | None) -> bool:
    """Its merges and raking scans read past the items in their temporary storage, by design."""
    return source is not None and ("/cub/" in source.file or _is_in_cub(source.inlined_at))


def _named_order(instruction: ir.Instruction, default: Order) -> Order:
    return next((_ORDERS[each] for each in instruction.modifiers if each in _ORDERS), default)


def _scope_of(instruction: ir.Instruction) -> Scope:
    return next((_SCOPES[each] for each in instruction.modifiers if each in _SCOPES), Scope.DEVICE)


@declare("cuore_origin", "", "= u32 b64 b64?", manual="")
def _origin(warp: Warp, form: Form) -> None:
    """Hints about the next instruction, and the origins of its addresses."""
    assert warp.checker
    origins = [warp.read_narrowly(form, index) for index in range(1, len(form.sources))]
    warp.checker.describe_next(warp.shape(form, 0).constant or 0, origins)


@declare("cuore_ordered", "", "=", manual="")
def _ordered(warp: Warp, form: Form) -> None:
    """Follows a fence or a cluster's wait, whose opcode and modifiers it takes as its own modifiers."""
    assert warp.checker
    order, scope = _named_order(form.instruction, Order.ACQ_REL), _scope_of(form.instruction)
    site = Site(Event.CLUSTER_WAIT if "barrier" in form else Event.FENCE, order=order, scope=scope)
    warp.checker.notify(form.instruction, site, warp.mask)


@lanewise("cuore_variable", "", "b64 = b64 u32 u32", manual="")
def _variable(_form: Form, address: Value, _index: Value, _is_local: Value) -> Value:
    """An address within the variable of that index."""
    return address
