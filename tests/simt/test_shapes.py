"""Whatever the shape analysis claims of a value holds for the lanes' real values, in random dataflow."""

import random

import pytest
from generator.language import BITS, OPERATIONS, Operation
from generator.values import edge_number

from cuore.ptx import ir
from cuore.simt import instructions  # noqa: F401 (importing the instructions declares them)
from cuore.simt.analysis.shapes import algebra
from cuore.simt.analysis.shapes.interval import Interval
from cuore.simt.analysis.shapes.rules import result_shapes
from cuore.simt.analysis.shapes.shape import (
    Shape,
    constant,
    join,
    known_vector,
    lane_interval,
    uniform,
    varying,
)
from cuore.simt.ir.table import decode

LANES = range(32)


def inserted(field, base, start, length):
    mask = (1 << length) - 1 << start
    return base & ~mask | field << start & mask


INSERTIONS = [Operation(t, f"{t}{t}rr", f"bfi.b{BITS[t]}", "", inserted) for t in "rd"]


def admits(interval, value):
    in_range = (value - interval.low) % (1 << interval.bits) <= interval.high - interval.low
    return in_range and (value - interval.residue) % (1 << interval.known) == 0


def describes(shape, values):
    if not all(admits(lane_interval(shape), value) for value in values):
        return False
    if shape.is_varying:
        return True
    size = 1 << shape.interval.bits
    errors = [(values[lane] - values[shape.leaders[lane]] - shape.offsets[lane]) % size for lane in LANES]

    def fits(group, headroom):
        lanes = [lane for lane in LANES if shape.leaders[lane] == group]
        wrapped = [shape.wrap and shape.wrap.distances[lane] > headroom for lane in lanes]
        return [errors[lane] for lane in lanes] == [shape.wrap.error if each else 0 for each in wrapped]

    headrooms = {0, *shape.wrap.distances} if shape.wrap else {0}
    return all(
        admits(shape.interval, values[group]) and any(fits(group, headroom) for headroom in headrooms)
        for group in shape.groups
    )


def loose_interval(rng, bits, value):
    below, above = (rng.choice((0, 1, 40, 1 << 10, 1 << 30, 1 << bits)) for _ in range(2))
    return Interval.of(bits, value - below, value + above, rng.choice((0, 0, 1, 3, 4, 5, 6)), value)


def leaf(rng, bits):
    kind, number = rng.randrange(4), edge_number(rng, bits) % (1 << bits)
    if kind == 0:
        return constant(bits, number), [number] * 32
    if kind == 1 or bits == 1:
        return uniform(loose_interval(rng, bits, number)), [number] * 32
    width = rng.choice((32, 32, 16, 8, 12, 4))
    values = [lane % width if kind == 2 or width == 32 else lane // width for lane in LANES]
    shape = algebra.add(known_vector(bits, values), uniform(loose_interval(rng, bits, number)))
    return shape, [(value + number) % (1 << bits) for value in values]


def apply(operation, operands):
    opcode, *modifiers = operation.ptx.split(".")
    form = decode(ir.Instruction(opcode, tuple(modifiers), (ir.Register("%"),) * (1 + len(operands))))
    widths = [ir.TYPE_BITS[ptx_type] for ptx_type in form.source_types]
    (shape,) = result_shapes(
        form, [algebra.resize(s, bits) for (s, _), bits in zip(operands, widths, strict=True)]
    )
    bits = BITS[operation.result]
    shape = algebra.resize(shape, bits, signed=form.result_types[0].startswith("s"))
    lanes = zip(*(values for _, values in operands), strict=True)
    return shape, [operation.python(*sources) % (1 << bits) for sources in lanes]


def operands_for(rng, operation, pool):
    operands = []
    for position, letter in enumerate(operation.sources):
        bits, earlier = BITS[letter], pool[letter][-6:]
        if position and operation.ptx.startswith("sh") and rng.random() < 0.2:
            counts = [lane & rng.choice((24, 31)) | rng.choice((0, 0, 32, 64)) for lane in LANES]
            operands.append((known_vector(bits, counts), counts))
        elif position and operation.ptx.startswith(("div", "rem", "sh", "bfe")):
            number = rng.choice((1, 2, 3, 4, 5, 8, 16, 31))
            operands.append((constant(bits, number), [number] * 32))
        elif position > 1 and operation in INSERTIONS:
            number = rng.choice((0, 1, 2, 3, 5, 16, 27, 29))
            operands.append((constant(bits, number), [number] * 32))
        else:
            operands.append(rng.choice(earlier) if earlier and rng.random() < 0.5 else leaf(rng, bits))
    return operands


def check_dataflow(seed, steps):
    rng, pool = random.Random(seed), {letter: [] for letter in BITS}
    for _ in range(steps):
        operation = rng.choice(OPERATIONS + INSERTIONS)
        operands = operands_for(rng, operation, pool)
        shape, values = apply(operation, operands)
        assert describes(shape, values), (operation.ptx, operands, shape, values)
        if pool[operation.result] and rng.random() < 0.2:
            other, other_values = rng.choice(pool[operation.result][-6:])
            joined = join(shape, other)
            assert describes(joined, values), ("join", shape, other, joined, values)
            assert describes(joined, other_values), ("join", shape, other, joined, other_values)
            shape = joined
        if not shape.is_varying or rng.random() < 0.2:
            pool[operation.result].append((varying(shape) if rng.random() < 0.03 else shape, values))


@pytest.mark.parametrize("seed", range(4))
def test_shapes_hold_for_every_lane(seed):
    check_dataflow(seed, 1000)


def test_an_index_made_by_inserting_bits_keeps_its_layout():
    threads = algebra.add(known_vector(32, list(LANES)), uniform(Interval.of(32, 0, 992, 5, 0)))
    rows = algebra.shift_right(threads, 2, signed=False)
    columns = algebra.bitwise("and", threads, constant(32, 3))
    sources = [(shape, []) for shape in (rows, columns, constant(32, 3), constant(32, 29))]
    shape, _ = apply(INSERTIONS[0], sources)
    assert list(shape.groups) == [0]
    assert list(shape.offsets) == [lane // 4 * 8 + lane % 4 for lane in LANES]


def test_the_check_rejects_a_false_shape():
    assert not describes(uniform(Interval.anything(32)), list(LANES))
    assert not describes(Shape(Interval.of(32, 0, 30)), list(LANES))
    assert not describes(Shape(Interval.anything(32, 1, 0)), list(LANES))


@pytest.mark.parametrize("seed", range(2))
def test_interval_hold_for_every_value_of_a_narrow_type(seed):
    rng, bits = random.Random(seed), 5

    def draw():
        value = rng.randrange(-40, 40)
        interval = Interval.of(
            bits, value - rng.randrange(20), value + rng.randrange(20), rng.randrange(4), value
        )
        assert admits(interval, value)
        return interval, [number for number in range(1 << bits) if admits(interval, number)]

    for _ in range(400):
        (a, lefts), (b, rights), count = draw(), draw(), rng.randrange(bits)
        for left in lefts:
            assert admits(a.join(b), left)
            assert admits(b.join(a), left)
            for is_signed, number in ((False, left), (True, left - (left >> (bits - 1) << bits))):
                low, high = a.bounds(signed=is_signed)
                assert low <= number <= high
                assert admits(a.shifted_right(count, signed=is_signed), number >> count)
                assert all(admits(a.resized(width, signed=is_signed), number) for width in (3, 8))
        combined = {
            int.__add__: a.plus(b),
            int.__mul__: a.times(b),
            int.__and__: a.conjoined(b),
            int.__or__: a.mixed(b, int.__or__),
            int.__xor__: a.mixed(b, int.__xor__),
        }
        for operation, interval in combined.items():
            assert all(admits(interval, operation(x, y)) for x in lefts for y in rights), (operation, a, b)
