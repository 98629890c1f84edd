"""The fetches to record, of one level."""

import numpy as np

from .driver import FORMATS, MODES, rows, run
from .inputs import AT, BORDER, ODD, RESULTS, integers, reals, rng, tex, texels
from .kernel import GATHER, LAYERED


def weights():
    hot = np.eye(4, dtype="f4")
    run(
        "weights",
        tex("1d"),
        hot.reshape(1, 1, 4, 4),
        rows(np.arange(-64, 4200) / 2048 + 0.25),
        dims=1,
        linear=1,
    )
    edges = (integers(0, 768, 500) + 0.5).astype("f4") / 256 + np.float32(0.5)
    run(
        "weights",
        tex("1d"),
        hot.reshape(1, 1, 4, 4),
        rows(np.r_[np.nextafter(edges, np.float32(0)), edges, np.nextafter(edges, np.float32(9))]),
        dims=1,
        linear=1,
    )
    run(
        "weights",
        tex("2d"),
        hot.reshape(1, 2, 2, 4),
        rows(*(integers(0, 257, (2, 6000)) / 256 + 0.5)),
        linear=1,
    )
    at = rows(*(integers(0, 257, (3, 6000)) / 256 + 0.5))
    for half in np.eye(8, dtype="f4").reshape(8, 2, 4).transpose(1, 0, 2):
        run("weights", tex("3d"), half.reshape(2, 2, 2, 4).copy(), at, dims=3, linear=1)
    for w in (3, 100, 1000, 8191, 8193, 30000, 100000):
        ramp = np.stack([np.arange(w), np.arange(w) % 2], 1).astype("f4").reshape(1, 1, w, 2)
        near = (integers(0, w, 300) / w).astype("f4")
        near = (near.view("i4") + integers(0, 9, 300).astype("i4") - 4 * (near > 0)).astype("i4").view("f4")
        at = rows(np.r_[reals(-1, 2, 500), near], 0.5)
        for mode in ("clamp", "wrap", "mirror"):
            for linear in (0, 1):
                run("scaling", tex("2d"), ramp, at, address=mode, linear=linear, normalized=1)
        run("scaling", tex("2d"), ramp, rows(reals(0, w, 400), 0.5), linear=1)
    ramp = np.stack([np.arange(1000), np.arange(1000) % 2], 1).astype("f4")
    run(
        "scaling",
        tex("3d"),
        ramp.reshape(1000, 1, 1, 2),
        rows(0.5, 0.5, reals(0, 1, 800)),
        dims=3,
        linear=1,
        normalized=1,
    )
    run(
        "scaling", tex("2d"), ramp.reshape(1, 1000, 1, 2), rows(0.5, reals(0, 1, 800)), linear=1, normalized=1
    )


def formats():
    at = {1: rows(reals(-1, 9, 400)), 2: rows(*reals(-1, 9, (2, 400))), 3: rows(*reals(-1, 5, (3, 400)))}
    few = at[2][:48].copy()
    for fmt in FORMATS:
        own = "f32" if fmt[0] == "f" else "u32" if fmt[0] == "u" else "s32"
        for c in (1, 2, 4):
            data = texels(fmt, 1, 8, 8, c)
            for unit in (0, 1):
                for linear in (0, 1):
                    run(
                        "formats",
                        tex("2d", "f32" if unit else own),
                        data,
                        few,
                        unit=unit,
                        linear=linear,
                        address="border",
                        border=BORDER,
                    )
        run("formats", tex("2d", "s32" if own == "f32" else "f32"), data, few)
        run(
            "formats",
            tex("2d", own),
            data,
            few,
            address="border",
            border=np.array([5, 300, 70000, 0x3F00_0081], "u4").view("f4").tolist(),
        )
        if "int32" not in fmt:
            for dims, shape in ((1, (1, 1, 8)), (2, (1, 8, 8)), (3, (4, 4, 4))):
                run(
                    "blend",
                    tex(f"{dims}d"),
                    texels(fmt, *shape, 4),
                    at[dims],
                    dims=dims,
                    unit=int(own != "f32"),
                    linear=1,
                )
            for linear in (0, 1):
                run(
                    "half",
                    "tex.2d.v2.f16x2.f32 {%o0,%o1}, [%t, {%r0,%r1}]",
                    data,
                    at[2],
                    unit=int(own != "f32"),
                    linear=linear,
                )
    for fmt in ("uint8", "int8", "uint16", "int16"):
        data = (
            (np.arange(256) if "8" in fmt else np.r_[0, 32767, 32768, 32769, 65535, integers(0, 65536, 251)])
            .astype(fmt)
            .repeat(4)
            .reshape(1, 1, 256, 4)
        )
        for srgb in (0, 1):
            for linear in (0, 1):
                run(
                    "srgb" if srgb else "unit",
                    tex("1d"),
                    data,
                    rows(np.arange(256) + 0.5),
                    dims=1,
                    unit=1,
                    srgb=srgb,
                    linear=linear,
                )
    for c in (1, 2, 4):
        for unit in (0, 1):
            run(
                "srgb",
                tex("2d"),
                texels("uint8", 1, 8, 8, c),
                at[2],
                unit=unit,
                srgb=1,
                linear=unit,
                address="border",
                border=(0.3, 0.6, 0.01, 0.5),
            )
    for fmt, span in (("float32", 20), ("float16", 8)):
        for dims, shape in ((1, (1, 1, 8)), (2, (1, 8, 8)), (3, (4, 4, 4))):
            run(
                "wide",
                tex(f"{dims}d"),
                (texels("float32", *shape, 4) * 2.0 ** integers(-span, span, (*shape, 4))).astype(fmt),
                at[dims],
                dims=dims,
                linear=1,
            )
        f = np.finfo(fmt)
        odd = np.array(
            [
                np.nan,
                np.inf,
                -np.inf,
                0,
                -0.0,
                -0.0,
                f.max,
                -f.max,
                f.tiny,
                -f.tiny,
                f.tiny / 4,
                -f.tiny / 8,
                1,
                1,
                -1,
                3,
            ],
            fmt,
        )
        data = rng.choice(odd, (1, 8, 8, 4))
        grid = rows(*(integers(0, 32, (2, 400)) / 4))
        for linear in (0, 1):
            run("odd", tex("2d"), data, grid, linear=linear)


def addressing():
    for dims, shape in ((1, (1, 1, 5)), (2, (1, 6, 5)), (3, (3, 6, 5))):
        data, g = texels("float32", *shape, 1), f"{dims}d"
        offset = ", " + ["{%r3}", "{%r3,%r4}", "{%r3,%r4,%r5,%r5}"][dims - 1]
        for normalized in (0, 1):
            at = np.c_[ODD[None].repeat(3, 0), reals(-2, 3, (3, 106))].astype("f4")
            at[1:, : len(ODD)] = 0.4
            if not normalized:
                at[:, len(ODD) :] *= 4
            at = rows(*at, *integers(-8, 8, (3, 128)))
            whole = rows(*integers(-3, 9, (3, 128)), *integers(-3, 3, (3, 128)))
            for mode in (*MODES, ("wrap", "border", "mirror")):
                s = {"dims": dims, "address": mode, "normalized": normalized, "border": BORDER}
                for linear in (0, 1):
                    run("address", tex(g), data, at, linear=linear, **s)
                    run("offset", tex(g, more=offset), data, at, linear=linear, **s)
                    run("integer", tex(g, c="s32"), data, whole, linear=linear, **s)
                run("integer", tex(g, c="s32", more=offset), data, whole, **s)
        run("offset", tex(g, more=offset), data, rows(2.5, 2.5, 1.5, np.arange(-40, 40), 0, 0), dims=dims)
    for mode in ("clamp", "border", "wrap"):
        for linear in (0, 1):
            s = {"address": mode, "linear": linear, "border": BORDER}
            run(
                "layers",
                tex("a1d"),
                texels("float32", 3, 1, 5, 2),
                rows(np.r_[integers(-2, 6, 62), 65536, 65537], reals(-1, 6, 64)),
                dims=1,
                flags=LAYERED,
                **s,
            )
            run(
                "layers",
                tex("a2d"),
                texels("float32", 3, 4, 5, 2),
                rows(integers(-2, 6, 64), *reals(-1, 6, (2, 64))),
                flags=LAYERED,
                **s,
            )
            run(
                "layers",
                tex("a2d", c="s32"),
                texels("float32", 3, 4, 5, 2),
                rows(*integers(-2, 6, (3, 64))),
                flags=LAYERED,
                **s,
            )
            for normalized in (0, 1):
                run(
                    "pitched",
                    tex("2d"),
                    texels("float32", 1, 4, 8, 1),
                    rows(*reals(-1, 2 if normalized else 7, (2, 64))),
                    "pitch2d",
                    extent=(5, 4, 0),
                    normalized=normalized,
                    **s,
                )
                for c, at in (("s32", np.arange(-3, 13)), ("f32", np.arange(-6, 26) * 0.4)):
                    run(
                        "linear",
                        tex("1d", c=c),
                        texels("float32", 1, 1, 16, 2),
                        rows(at),
                        "linear",
                        extent=(9, 0, 0),
                        normalized=normalized,
                        **s,
                    )
    for unit in (0, 1):
        run(
            "linear",
            tex("1d", "f32" if unit else "u32", "s32"),
            texels("uint8", 1, 1, 16, 1),
            rows(np.arange(-3, 13)),
            "linear",
            extent=(9, 0, 0),
            unit=unit,
        )
    at = rows(*reals(-0.5, 1.5, (2, 64)), 0, *integers(-8, 8, (2, 64)))
    for k, component in enumerate("rgba"):
        for fmt, c, unit in (("float32", 4, 0), ("uint8", 4, 1), ("int16", 2, 0), ("float16", 1, 0)):
            run(
                "gather",
                f"tld4.{component}.2d.v4.{'s32' if fmt == 'int16' else 'f32'}.f32 "
                f"{RESULTS}, [%t, {AT['2d']}]",
                texels(fmt, 1, 6, 5, c),
                at,
                flags=GATHER,
                address=list(MODES)[k],
                normalized=1,
                unit=unit,
                border=BORDER,
            )
    data = texels("float32", 1, 6, 5, 1)
    run(
        "gather",
        f"tld4.r.2d.v4.f32.f32 {RESULTS}, [%t, {AT['2d']}], {{%r3,%r4}}",
        data,
        at,
        flags=GATHER,
        normalized=1,
        address="wrap",
    )
    for flags in (0, GATHER):
        run(
            "gather",
            f"tld4.r.2d.v4.f32.f32 {RESULTS}, [%t, {AT['2d']}]",
            data,
            rows(np.r_[1.5 + np.arange(-16, 16) / 2048, reals(-2, 7, 32)], 2.2),
            flags=flags,
        )
    run(
        "gather",
        f"tld4.r.a2d.v4.f32.f32 {RESULTS}, [%t, {AT['a2d']}]",
        texels("float32", 3, 4, 5, 1),
        rows(integers(0, 4, 64), *reals(-1, 6, (2, 64))),
        flags=LAYERED,
    )


def mismatches():
    for dims, shape in ((1, (1, 1, 5)), (2, (1, 6, 5)), (3, (3, 6, 5))):
        data = texels("float32", *shape, 1)
        for other in ("1d", "2d", "3d", "a1d", "a2d"):
            for mode in ("clamp", "border"):
                run(
                    "mismatch",
                    tex(other),
                    data,
                    rows(integers(0, 2, 64) if other[0] == "a" else reals(0, 5, 64), *reals(-1, 4, (2, 64))),
                    dims=dims,
                    linear=1,
                    address=mode,
                )
    data = texels("float32", 1, 6, 5, 1)
    run(
        "compare",
        f"tex.2d.v4.f32.f32 {RESULTS}, [%t, {AT['2d']}], %r2",
        data,
        rows(*reals(0, 5, (2, 64)), reals(-1, 1, 64)),
    )
