"""Seeded images and operands for the recording, and the text of its instructions."""

import numpy as np

rng = np.random.default_rng(1)


def texels(fmt, d, h, w, c):
    if fmt.startswith("float"):
        return rng.normal(size=(d, h, w, c)).astype(fmt)
    i = np.iinfo(fmt)
    a = rng.integers(i.min, i.max, (d, h, w, c), fmt, endpoint=True)
    a.flat[:2] = i.min, i.max
    return a


def chain(fmt, d, h, w, c, n, layers=False, level=False):
    found = [
        texels(fmt, d if layers else max(d >> k, 1), max(h >> k, 1), max(w >> k, 1), c) for k in range(n)
    ]
    return [np.full_like(x, k) for k, x in enumerate(found)] if level else found


def reals(lo, hi, n):
    return rng.uniform(lo, hi, n).astype("f4")


def integers(lo, hi, n):
    return rng.integers(lo, hi, n)


RESULTS = "{%o0,%o1,%o2,%o3}"
AT = {
    "1d": "{%r0}",
    "2d": "{%r0,%r1}",
    "3d": "{%r0,%r1,%r2,%r2}",
    "a1d": "{%r0,%r1}",
    "a2d": "{%r0,%r1,%r2,%r2}",
    "cube": "{%r0,%r1,%r2,%r2}",
    "acube": "{%r0,%r1,%r2,%r3}",
}


def tex(g, d="f32", c="f32", mip="", more=""):
    return f"tex{mip}.{g}.v4.{d}.{c} {RESULTS}, [%t, {AT[g]}]{more}"


ODD = np.array(
    [
        np.nan,
        np.inf,
        -np.inf,
        0,
        -0.0,
        1,
        -1,
        2,
        0.5,
        1e-40,
        -1e-40,
        -1e-10,
        1e-10,
        1 - 2**-24,
        1e4 + 0.3,
        -1e4 - 0.3,
        1e6 + 0.3,
        1e9,
        -1e9,
        3e38,
        -3e38,
        70000.3,
    ],
    "f4",
)
BORDER = (0.3, -0.7, 1.5, 0.123456)
