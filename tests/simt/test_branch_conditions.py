"""Branches on a thread's index, which the CPU compiler may decide by scalar arithmetic, at their edges."""

import itertools
import operator

import numpy as np
import pytest

import cuore

TESTS = {
    "eq": operator.eq, "ne": operator.ne, "lt": operator.lt,
    "le": operator.le, "gt": operator.gt, "ge": operator.ge,
}  # fmt: skip
# The block, the steps along x and y, and the alignment that the compiler can see in the first value.
RAMPS = {
    "a row": ((32, 1), 1, 0, 1),
    "an aligned row": ((32, 1), 1, 0, 32),
    "a half-aligned row": ((32, 1), 1, 0, 16),
    "every fourth": ((32, 1), 4, 0, 1),
    "two rows": ((16, 2), 1, 100, 1),
    "two levels": ((16, 2), 0, 1, 1),
    "four rows": ((8, 4), 2, 3, 1),
}


def program(kind, x_step, y_step, alignment):
    """Block `b` compares with case `b`, each test both ways round, and notes the branches that it took."""
    bits = kind[1:]
    pairs = [f"{test}.{kind} %p, {operands}" for test in TESTS for operands in ("%i, %n", "%n, %i")]
    branches = "".join(
        f"setp.{pair}; @!%p bra skip{at}; st.volatile.global.u8 [%out+{at}], 1; skip{at}:\n"
        for at, pair in enumerate(pairs)
    )
    return f"""
        .version 8.0
        .target sm_80
        .address_size 64
        .visible .entry compare(.param .u64 cases, .param .u64 taken) {{
            .reg .pred %p, %q;
            .reg .b{bits} %i, %n, %x, %y;
            .reg .b32 %tx, %ty, %t, %b;
            .reg .b64 %case, %out;
            mov.u32 %tx, %tid.x; mov.u32 %ty, %tid.y; mov.u32 %t, %ntid.x; mov.u32 %b, %ctaid.x;
            mad.lo.u32 %t, %t, %ty, %tx; mad.lo.u32 %t, %b, 32, %t;
            ld.param.u64 %case, [cases]; mad.wide.u32 %case, %b, 16, %case;
            ld.param.u64 %out, [taken]; mad.wide.u32 %out, %t, 13, %out;
            ld.global.b{bits} %i, [%case]; ld.global.b{bits} %n, [%case+8];
            and.b{bits} %i, %i, {-alignment};
            cvt.u{bits}.u32 %x, %tx; mad.lo.{kind} %i, %x, {x_step}, %i;
            cvt.u{bits}.u32 %y, %ty; mad.lo.{kind} %i, %y, {y_step}, %i;
            {branches}
            setp.lt.{kind} %p, %i, %n; setp.ne.u32 %q, %tx, 3; and.pred %p, %p, %q;
            setp.eq.u32 %q, %b, 5; not.pred %q, %q; xor.pred %p, %p, %q;
            @!%p bra end; st.volatile.global.u8 [%out+12], 1;
        end:
            ret;
        }}"""


@pytest.mark.parametrize("kind", ["s16", "s32", "u32", "s64", "u64"])
@pytest.mark.usefixtures("isa", "device")
def test_each_lane_takes_its_own_way(kind):
    bits = int(kind[1:])
    dtype = np.dtype(f"{'i' if kind[0] == 's' else 'u'}{bits // 8}")
    nearby = (-140, -33, -32, -16, -7, -1, 0, 1, 8, 31, 32)
    edges = [(edge + distance) % 2**64 for edge in (0, 1 << (bits - 1)) for distance in nearby]
    cases = np.array(list(itertools.product(edges, edges)), "u8")
    for name, (block, x_step, y_step, alignment) in RAMPS.items():
        kernel = cuore.ObjectCode.from_ptx(program(kind, x_step, y_step, alignment).encode()).get_kernel(
            "compare"
        )
        taken = np.zeros((len(cases), 32, 13), "u1")
        kernel[len(cases), block](cases, taken)

        y, x = np.divmod(np.arange(32, dtype="u8"), block[0])
        i = (cases[:, :1] // alignment * alignment + x * x_step + y * y_step).astype(dtype)
        n = cases[:, 1:].astype(dtype)
        expected = [test(*operands) for test in TESTS.values() for operands in ((i, n), (n, i))]
        expected.append(((i < n) & (x != 3)) ^ (np.arange(len(cases)) != 5)[:, None])
        np.testing.assert_array_equal(taken, np.stack(expected, axis=-1), err_msg=name)
