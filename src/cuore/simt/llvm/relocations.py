"""The relocations that LLVM leaves in position-independent code, for x86-64 and AArch64.

Their numbers and formulas are those of each processor's ELF supplement.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple


class Route(Enum):
    """How a place refers to its symbol."""

    ABSOLUTE = auto()
    NEAR = auto()  # by its distance, so the symbol must be in the same object
    CALL = auto()  # the same, or else through a veneer
    TABLE = auto()  # by a word that holds the symbol's address


class Relocation(NamedTuple):
    """`bits(target, place)` gives what is ORed into the `size` bytes at the place. It may overflow."""

    route: Route
    size: int
    bits: Callable[[int, int], int]


class Machine(NamedTuple):
    """`veneer` is 8 bytes of code that jump to the address held in the 8 bytes before them."""

    relocations: Mapping[int, Relocation]
    veneer: bytes
    has_coherent_instruction_cache: bool


def _signed(number: int, width: int) -> int:
    if not -(1 << width - 1) <= number < 1 << width - 1:
        raise OverflowError
    return number % (1 << width)


def _distance(route: Route) -> Relocation:
    return Relocation(route, 4, lambda target, place: _signed(target - place, 32))


def _branch(target: int, place: int) -> int:
    return _signed(target - place >> 2, 26)


def _page(target: int, place: int) -> int:
    """`adrp` counts in units of 4 KiB, whatever the size of the system's pages."""
    pages = _signed((target >> 12) - (place >> 12), 21)
    return (pages & 3) << 29 | pages >> 2 << 5


def _in_page(route: Route, unit: int) -> Relocation:
    """The offset of a load or store counts in units of its size."""
    return Relocation(route, 4, lambda target, _: target % 4096 // unit << 10)


_ADDRESS = Relocation(Route.ABSOLUTE, 8, lambda target, _: target)
_X86_64 = {
    1: _ADDRESS,  # 64
    2: _distance(Route.NEAR),  # PC32
    4: _distance(Route.CALL),  # PLT32
    **dict.fromkeys((9, 41, 42), _distance(Route.TABLE)),  # GOTPCREL, GOTPCRELX, REX_GOTPCRELX
}
_AARCH64 = {
    257: _ADDRESS,  # ABS64
    261: _distance(Route.NEAR),  # PREL32
    275: Relocation(Route.NEAR, 4, _page),  # ADR_PREL_PG_HI21
    277: _in_page(Route.NEAR, 1),  # ADD_ABS_LO12_NC
    278: _in_page(Route.NEAR, 1),  # LDST8_ABS_LO12_NC
    282: Relocation(Route.CALL, 4, _branch),  # JUMP26
    283: Relocation(Route.CALL, 4, _branch),  # CALL26
    284: _in_page(Route.NEAR, 2),  # LDST16_ABS_LO12_NC
    285: _in_page(Route.NEAR, 4),  # LDST32_ABS_LO12_NC
    286: _in_page(Route.NEAR, 8),  # LDST64_ABS_LO12_NC
    299: _in_page(Route.NEAR, 16),  # LDST128_ABS_LO12_NC
    311: Relocation(Route.TABLE, 4, _page),  # ADR_GOT_PAGE
    312: _in_page(Route.TABLE, 8),  # LD64_GOT_LO12_NC
}

# By the ELF header's `e_machine`.
MACHINES = {
    62: Machine(_X86_64, bytes.fromhex("ff25f2ffffff cccc"), True),  # jmp [rip - 14]
    183: Machine(_AARCH64, bytes.fromhex("d0ffff58 00021fd6"), False),  # ldr x16, . - 8; br x16
}
