"""Runs a generated program one thread at a time. It shares nothing with the compiler under test."""

import itertools
import operator
from functools import reduce

from generator import language as lang
from generator.language import BITS, signed

_MASKS = {letter: (1 << bits) - 1 for letter, bits in BITS.items()}
_COMBINE = {
    "add": operator.add, "or": operator.or_, "xor": operator.xor, "max": max, "min": min,
    "exch": lambda _, new: new,
}  # fmt: skip


def expected_output(program):
    out = bytearray(program.out_bytes)
    functions = {function.name: _Routine(function) for function in program.functions}
    for block in _coordinates(program.grid):
        memory = {
            "out": out,
            "table": program.table,
            "const": program.table[: lang.CONST_BYTES],
            "shared": bytearray(lang.SHARED_BYTES),
        }
        threads = []
        for number, thread in enumerate(_coordinates(program.block)):
            specials = dict(
                zip(lang.SPECIALS, (*thread, *program.block, *block, *program.grid, number % 32), strict=True)
            )
            kernel = functions[program.functions[0].name]
            threads.append(kernel.run((0, 0, *program.scalars), specials, memory, functions))
        _run_block(threads)
    return bytes(out)


def _coordinates(extent):
    return (point[::-1] for point in itertools.product(*map(range, extent[::-1])))


def _run_block(threads):
    """A thread runs until it yields `(name, mask, *values)`, and resumes once the others have come."""
    waiting, answers = {}, dict.fromkeys(range(len(threads)))
    while answers:
        for number, answer in answers.items():
            try:
                waiting[number] = threads[number].send(answer)
            except StopIteration:
                waiting.pop(number, None)
        answers = {}
        if waiting and all(request[0] == "barrier" for request in waiting.values()):
            assert len(waiting) == len(threads), "a barrier is divergent"
            answers = dict.fromkeys(waiting, sum(request[2] for request in waiting.values()))
        for warp, name, mask in {(number // 32, *request[:2]) for number, request in waiting.items()}:
            lanes = [lane for lane in range(32) if mask >> lane & 1 and 32 * warp + lane in waiting]
            if all(waiting[32 * warp + lane][:2] == (name, mask) for lane in lanes):
                values = {lane: waiting[32 * warp + lane][2:] for lane in lanes}
                answers |= {32 * warp + lane: _exchange(name, lane, values) for lane in lanes}
    assert not waiting, "the program deadlocks"


def _exchange(name, lane, values):
    if name == "syncwarp":
        return None
    family, _, mode = name.partition(".")
    if family == "shfl":
        _, distance, width = values[lane]
        start = lane - lane % width
        source = {
            "idx": start + distance % width,
            "up": lane - distance,
            "down": lane + distance,
            "bfly": lane ^ distance,
        }[mode]
        if source >= start + width or (mode == "up" and source < start):
            source = lane
        return values[source][0] if source in values else 0xBAD
    firsts = {other: value for other, (value,) in values.items()}
    match name:
        case "ballot":
            return sum(value << other for other, value in firsts.items())
        case "transpose":
            assert len(set(firsts.values())) > 1, "ptxas miscompiles the transpose of a uniform value"
            halves = (firsts[4 * (lane % 4 * 2 + half) + lane // 8] >> 4 * (lane & 4) for half in (0, 1))
            return sum((value & 0xFFFF) << 16 * half for half, value in enumerate(halves))
        case "all" | "any":
            return {"all": all, "any": any}[name](firsts.values())
        case "match":
            return sum(1 << other for other, value in firsts.items() if value == firsts[lane])
    return reduce(_COMBINE[mode], firsts.values())


class _Routine:
    def __init__(self, function):
        self.body = function.body
        self.labels = {s.name: index for index, s in enumerate(self.body) if isinstance(s, lang.Label)}

    def run(self, arguments, specials, memory, functions):
        values = _Registers(zip(lang.PARAMETERS, arguments, strict=True))
        memory = memory | {"local": bytearray(lang.LOCAL_BYTES)}

        def cells(place, count):
            data, size = memory[place.space], place.element_bytes
            start = (values[place.offset] + place.displacement) & _MASKS[place.offset[0]]
            assert start % (size * count) == 0
            assert start + size * count <= len(data)
            return data, [slice(at, at + size) for at in range(start, start + size * count, size)]

        def read(place, count=1):
            data, spans = cells(place, count)
            numbers = [int.from_bytes(data[span], "little") for span in spans]
            return [signed(n, 8 * place.element_bytes) for n in numbers] if place.type[0] == "s" else numbers

        def write(place, numbers):
            data, spans = cells(place, len(numbers))
            for span, number in zip(spans, numbers, strict=True):
                data[span] = (number % 256**place.element_bytes).to_bytes(place.element_bytes, "little")

        def assign(register, value):
            if register:
                values[register] = value & _MASKS[register[0]]

        counter = 0
        while True:
            statement = self.body[counter]
            counter += 1
            match statement:
                case lang.Compute(result, operation, sources, guard):
                    if not guard or values[guard]:
                        values[result] = operation.python(*[values[s] for s in sources]) & _MASKS[result[0]]
                case lang.Jump(target, condition, when):
                    if not condition or values[condition] == when:
                        counter = self.labels[target]
                case lang.Label() | lang.Lock():
                    pass  # a thread never waits while it holds a lock
                case lang.Switch(index, targets):
                    counter = self.labels[targets[values[index]]]
                case lang.ReadSpecial(result, name):
                    values[result] = specials[name]
                case lang.Load(results, place, guard):
                    if not guard or values[guard]:
                        for result, value in zip(results, read(place, len(results)), strict=True):
                            assign(result, value)
                case lang.Store(place, sources, guard):
                    if not guard or values[guard]:
                        write(place, [values[source] for source in sources])
                case lang.Atomic(result, name, place, value):
                    (old,) = read(place)
                    write(place, [_COMBINE[name](old, values[value])])
                    assign(result, old)
                case lang.Collective(result, name, mask, sources):
                    assert values[mask] >> specials["laneid"] & 1
                    assign(result, (yield name, values[mask], *(values[source] for source in sources)))
                case lang.Barrier(result, predicate):
                    assign(result, (yield "barrier", 0, values[predicate or 0]))
                case lang.Call(result, callees, sources, choice):
                    callee = functions[callees[0 if not choice or values[choice] else 1]]
                    passed = [values[source] for source in sources]
                    assign(result, (yield from callee.run(passed, specials, memory, functions)))
                case lang.Return(value):
                    return values[value or 0]


class _Registers(dict):
    def __missing__(self, operand):
        assert isinstance(operand, int), f"{operand} is read before it is written"
        return operand
