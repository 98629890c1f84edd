"""Writes loops in which each thread walks along rows of its own, a few elements in an iteration."""

from contextlib import contextmanager, nullcontext

from generator import language as lang
from generator.values import ValueWriter

_TYPES = ("u32", "u32", "u32", "u64", "u8", "s16")
_MOST_STEPS, _MOST_ELEMENTS, _MOST_SHIFT = 7, 6, 31
_ROW = _MOST_STEPS * _MOST_ELEMENTS + _MOST_SHIFT + 1


class RowWriter(ValueWriter):
    """A thread's rows in `out` may overlap, in some lanes only. Those in `table` are only read."""

    def _rows(self, context):
        rng = self.rng
        element, count = rng.choice(_TYPES), rng.randrange(2, _MOST_ELEMENTS + 1)
        size = int(element[1:]) // 8
        start = self._allocate((_ROW + 3) * size * self.threads * self.blocks)
        pitch = rng.choice((_ROW, self.do("add.s32", self.do("and.b32", "ru1", 3), _ROW)))
        own = self.do("mul.lo.s32", self.do("mad.lo.s32", self.block, self.threads, self.thread), pitch)

        def row():
            if self.chance(0.4):
                return "table", self.do("and.b32", self.value(), 1023), 0
            shift = rng.choice((0, 1, 24, self.do("and.b32", self.value(), rng.choice((24, _MOST_SHIFT)))))
            return "out", self.do("add.s32", own, shift), start

        rows = [row() for _ in range(rng.randrange(1, 4))]
        with self._counting(rng.choice((1, 3, self._few(3)))) if self.chance(0.7) else nullcontext():
            out = self._label()
            with self._counting(rng.choice((_MOST_STEPS, self._few(_MOST_STEPS), self._length()))) as step:
                self._step(rows, element, count, step)
                if self.chance(0.4):
                    self._statements(context.inner(mask=None, loops=2, escapes=((out, None),)), 1)
            self._place(out)
            if self.chance(0.5) and (written := [each for each in rows if each[0] == "out"]):
                _, first, start = rng.choice(written)
                index = self.do("add.s32", first, self._few(3))
                place = lang.Place("out", self._offset("out", index, size, signed=False), start, element)
                self.emit(lang.Store(place._replace(hidden=True), self._values((element, 1))))

    def _few(self, most):
        return self.do("and.b32", self.rng.choice((self.uniform, self.value))(), most)

    def _length(self):
        """Loaded by each thread, as a sparse row's is. Few are the longest."""
        offset = self.do("mul.wide.u32", self.do("and.b32", self.thread, 255), 4)
        self.emit(lang.Load((word := self.register("r"),), lang.Place("table", offset, 0, "u32")))
        return self.do("and.b32", self.do("and.b32", word, self.do("shr.u32", word, 8)), _MOST_STEPS)

    @contextmanager
    def _counting(self, turns):
        head, end, done = self._label(), self._label(), self.do("mov.b32", 0)
        self.emit(lang.Jump(end, self.do("setp.lt.u32", done, turns), when=False))
        self._place(head)
        with self.scope():
            yield done
        self.do("add.s32", done, 1, into=done)
        self.emit(lang.Jump(head, self.do("setp.lt.u32", done, turns)))
        self._place(end)

    def _step(self, rows, element, count, step):
        """The rows' accesses are interleaved, as in a loop that has been unrolled."""
        rng, size, walks = self.rng, int(element[1:]) // 8, []
        for space, first, start in rows:
            index, signed = self.do("mad.lo.s32", step, count, first), self.chance(0.5)
            offset = self._offset(space, index, size, signed=signed) if self.chance(0.6) else None
            uses = rng.choice(("r", "r", "w", "rw", "wr")) if space == "out" else "r"
            walks.append((space, index, signed, offset, start, uses))
        hidden = self.chance(0.5)
        for part in range(count)[:: rng.choice((1, 1, -1))]:
            for space, index, signed, offset, start, uses in walks:
                if offset:
                    place = lang.Place(space, offset, start + part * size, element)
                else:
                    moved = self._offset(space, self.do("add.s32", index, part), size, signed=signed)
                    place = lang.Place(space, moved, start, element)
                for use in uses:
                    if use == "r":
                        result = self.register("d" if size == 8 else "r")
                        self.emit(lang.Load((result,), place))
                        self.observe(result)
                    else:
                        value = self.do("add.s32", self.digest, part)
                        value = self.do("cvt.s64.s32", value) if size == 8 else value
                        self.emit(lang.Store(place._replace(hidden=hidden), (value,)))
