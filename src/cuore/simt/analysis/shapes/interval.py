"""What is known of one integer: a strided interval, which is a value range and the known low bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


def _trailing_zeros(number: int, limit: int) -> int:
    return min((number & -number).bit_length() - 1, limit) if number else limit


class Interval(NamedTuple):
    """A `bits`-wide value that is, modulo 2**bits, in `low..high`, and whose `known` low bits are `residue`.

    Build it with `of`, which keeps `low` in the signed range and sees when only one value is left.
    """

    bits: int
    low: int
    high: int
    known: int
    residue: int

    @staticmethod
    def of(bits: int, low: int, high: int, known: int = 0, residue: int = 0) -> Interval:
        known, half = min(known, bits), 1 << (bits - 1)
        step = 1 << known
        if high - low >= 2 * half - 1 and known < bits:
            return Interval(bits, -half, half - 1, known, residue % step)
        low += (residue - low) % step
        high = low if known == bits else max(low, high - (high - residue) % step)
        shift = (low + half) % (2 * half) - half - low
        if low == high:
            return Interval(bits, low + shift, low + shift, bits, low % (2 * half))
        return Interval(bits, low + shift, high + shift, known, residue % step)

    @staticmethod
    def exactly(bits: int, value: int) -> Interval:
        return Interval.of(bits, value, value)

    @staticmethod
    def anything(bits: int, known: int = 0, residue: int = 0) -> Interval:
        return Interval.of(bits, 0, 1 << bits, known, residue)

    @property
    def value(self) -> int | None:
        """Unsigned."""
        return self.residue if self.known == self.bits else None

    def bounds(self, *, signed: bool) -> tuple[int, int]:
        size = 1 << self.bits
        least = -(size >> 1) if signed else 0
        shift = size if self.low < least else 0
        fits = self.high + shift < least + size
        return (self.low + shift, self.high + shift) if fits else (least, least + size - 1)

    def without_range(self) -> Interval:
        return Interval.anything(self.bits, self.known, self.residue)

    def join(self, other: Interval) -> Interval:
        if self == other:
            return self
        known = _trailing_zeros(self.residue ^ other.residue, min(self.known, other.known))
        return Interval.of(
            self.bits, min(self.low, other.low), max(self.high, other.high), known, self.residue
        )

    def moved(self, distance: int) -> Interval:
        if not distance:
            return self
        return Interval.of(
            self.bits, self.low + distance, self.high + distance, self.known, self.residue + distance
        )

    def plus(self, other: Interval) -> Interval:
        known = min(self.known, other.known)
        return Interval.of(
            self.bits, self.low + other.low, self.high + other.high, known, self.residue + other.residue
        )

    def times(self, other: Interval) -> Interval:
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        known = min(
            self.known + _trailing_zeros(other.residue, other.known),
            other.known + _trailing_zeros(self.residue, self.known),
        )
        return Interval.of(self.bits, min(corners), max(corners), known, self.residue * other.residue)

    def resized(self, bits: int, *, signed: bool) -> Interval:
        if bits == self.bits:
            return self
        low, high = self.bounds(signed=signed) if bits > self.bits else (self.low, self.high)
        return Interval.of(bits, low, high, self.known, self.residue)

    def shifted_right(self, count: int, *, signed: bool) -> Interval:
        low, high = self.bounds(signed=signed)
        return Interval.of(
            self.bits, low >> count, high >> count, max(self.known - count, 0), self.residue >> count
        )

    def conjoined(self, other: Interval) -> Interval:
        high = min(self.bounds(signed=False)[1], other.bounds(signed=False)[1])
        ones = self.residue & other.residue
        zeros = (~self.residue & ((1 << self.known) - 1)) | (~other.residue & ((1 << other.known) - 1))
        return Interval.of(self.bits, 0, high, _trailing_zeros(~(ones | zeros), self.bits), ones)

    def mixed(self, other: Interval, operation: Callable[[int, int], int]) -> Interval:
        """For `or` and `xor`."""
        width = max(self.bounds(signed=False)[1], other.bounds(signed=False)[1]).bit_length()
        known = min(self.known, other.known)
        return Interval.of(self.bits, 0, (1 << width) - 1, known, operation(self.residue, other.residue))
