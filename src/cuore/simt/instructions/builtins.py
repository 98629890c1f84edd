"""What the executor does for a kernel: traps, `printf`, `assert` and the device heap."""

from __future__ import annotations

from cuore.simt import abi
from cuore.simt.builder import WARP
from cuore.simt.emit.warp import Warp
from cuore.simt.table import Form, declare


@declare("trap|brkpt", "", "=", manual="miscellaneous-instructions-{}")
@declare("cuore_builtin", "stack_overflow", "=", manual="")
@declare("cuore_builtin", "bad_call|free", "= u64", manual="")
@declare("cuore_builtin", "printf", "u64 = u64 u64", manual="")
@declare("cuore_builtin", "assert_fail", "= u64*5", manual="")
@declare("cuore_builtin", "malloc", "u64 = u64", manual="")
@declare("cuore_builtin", "set_conditional", "= u64 u64", manual="")
def _builtin(warp: Warp, form: Form) -> None:
    modifiers, machine = form.instruction.modifiers, warp.machine
    which = abi.Builtin[modifiers[0].upper()] if modifiers else abi.Builtin.TRAP
    arguments = [warp.read(form, index) for index in range(len(form.sources))]
    results = machine.builtin(which, machine.tables.site(form.instruction), warp.mask, arguments)
    if form.results:
        warp.write(form, 0, results.load("i64", WARP, align=8))
