"""Records what a GPU's texture unit returns, and the driver's status for bad descriptors.

On a GPU, `cd tests/simt && python -m textures.record` rewrites recorded.npz.xz. It does not use cuore.
"""

import io
import json
import lzma
from pathlib import Path

import numpy as np
from cuda.bindings import driver as cu

from .driver import FORMATS, RefusedError, arrays, call, cases, resource, rows, run, texture
from .fetch_cases import addressing, formats, mismatches, weights
from .inputs import AT, ODD, RESULTS, chain, integers, reals, rng, tex, texels
from .kernel import CUBE, GATHER, LAYERED, SURFACE

statuses = {}


def mipmaps():
    flat = chain("float32", 1, 64, 64, 1, 7, level=True)
    lods = rows(0.3, 0.6, np.r_[np.arange(-64, 1100) / 512, reals(-1, 8, 200), ODD])
    level = tex("2d", mip=".level", more=", %r2")
    grad = tex("2d", mip=".grad", more=", {%r2,%r3}, {%r4,%r5}")
    size = 2 ** reals(-7, 0, 600)
    slopes = rows(
        0.3,
        0.6,
        *np.c_[
            [size[:200], 0 * size[:200], 0 * size[:200], 0 * size[:200]], reals(-1, 1, (4, 600)) * size
        ].astype("f4"),
    )
    for mip_linear in (0, 1):
        for change in (
            {},
            {"exact": 0},
            {"exact": 0, "linear": 1},
            {"bias": 0.7},
            {"bias": -1.3, "low": 0.6, "high": 3.3},
            {"high": 0.0},
            {"low": 3.0, "high": 1.0},
            {"aniso": 8, "linear": 1},
            {"normalized": 0},
        ):
            s = {"normalized": 1, "high": 20.0, "mip_linear": mip_linear, **change}
            run("level", level, flat, lods, "mipmap", **s)
            run("grad", grad, flat, slopes, "mipmap", **s)
            run("base", tex("2d"), flat, rows(*reals(0, 1, (2, 32))), "mipmap", **s)
        for fmt in ("float32", "uint8"):
            for linear in (0, 1):
                s = {
                    "normalized": 1,
                    "high": 20.0,
                    "mip_linear": mip_linear,
                    "linear": linear,
                    "unit": int(fmt == "uint8"),
                    "address": "wrap",
                }
                at = rows(*reals(-0.2, 1.2, (3, 300)), reals(-0.5, 4, 300), *integers(-3, 3, (2, 300)))
                for dims, shape in ((1, (1, 1, 13)), (2, (1, 10, 13)), (3, (5, 10, 13))):
                    run(
                        "trilinear",
                        tex(f"{dims}d", mip=".level", more=", %r3"),
                        chain(fmt, *shape, 1, 4),
                        at,
                        "mipmap",
                        dims,
                        **s,
                    )
                run(
                    "trilinear",
                    tex("2d", mip=".level", more=", %r3, {%r4,%r5}"),
                    chain(fmt, 1, 10, 13, 1, 4),
                    at,
                    "mipmap",
                    **s,
                )
                run(
                    "trilinear",
                    tex("a2d", mip=".level", more=", %r3"),
                    chain(fmt, 3, 8, 8, 1, 4, True),
                    rows(integers(0, 3, 99), *reals(0, 1, (2, 99)), reals(0, 3, 99)),
                    "mipmap",
                    flags=LAYERED,
                    **s,
                )
    s = {"normalized": 1, "high": 20.0, "mip_linear": 1}
    hot = [np.eye(4, dtype="f4").reshape(1, 2, 2, 4), np.zeros((1, 1, 1, 4), "f4")]
    run(
        "trilinear",
        level,
        hot,
        rows(*(integers(0, 257, (2, 2000)) / 512 + 0.25), integers(0, 257, 2000) / 256),
        "mipmap",
        linear=1,
        **s,
    )
    run(
        "trilinear",
        level,
        [np.zeros((1, 4, 4, 4), "f4"), hot[0]],
        rows(*(integers(0, 257, (2, 2000)) / 512 + 0.25), integers(0, 257, 2000) / 256),
        "mipmap",
        linear=1,
        **s,
    )
    run(
        "level",
        tex("2d", c="s32", mip=".level", more=", %r2"),
        chain("float32", 1, 8, 8, 1, 4),
        rows(*integers(-1, 5, (3, 64))),
        "mipmap",
        **s,
    )
    run("level", level, texels("float32", 1, 4, 4, 1), rows(*reals(0, 1, (3, 32))), linear=1, **s)
    size = 2 ** reals(-6, 0, 400)
    run(
        "grad",
        tex("1d", mip=".grad", more=", {%r1}, {%r2}"),
        chain("float32", 1, 1, 64, 1, 7, level=True),
        rows(0.3, *reals(-1, 1, (2, 400)) * size),
        "mipmap",
        1,
        **s,
    )
    run("grad", grad, chain("float32", 1, 20, 50, 1, 6, level=True), slopes, "mipmap", **s)
    solid = ", {%r3,%r4,%r5,%r5}, {%r6,%r7,%r8,%r8}"
    run(
        "grad",
        tex("3d", mip=".grad", more=solid),
        chain("float32", 16, 16, 16, 1, 5, level=True),
        rows(0.3, 0.4, 0.5, *reals(-1, 1, (6, 400)) * size),
        "mipmap",
        3,
        **s,
    )
    run(
        "grad",
        tex("cube", mip=".grad", more=solid),
        chain("float32", 6, 32, 32, 1, 6, True, True),
        rows(*reals(-1, 1, (3, 400)), *reals(-1, 1, (6, 400)) * size),
        "mipmap",
        flags=CUBE,
        **s,
    )
    run(
        "cube",
        tex("cube", mip=".level", more=", %r3"),
        chain("float32", 6, 8, 8, 1, 4, True),
        rows(*reals(-1, 1, (3, 200)), reals(0, 3, 200)),
        "mipmap",
        flags=CUBE,
        linear=1,
        **s,
    )


def cubes():
    data = texels("float32", 6, 4, 4, 1)
    ties = np.array(np.meshgrid(*[[-1, -0.5, 0, 0.5, 1]] * 3), "f4").reshape(3, -1)
    at = rows(
        *np.c_[ties, reals(-1, 1, (3, 300)), reals(0.7, 1, (3, 200)) * rng.choice([-3, 3], (3, 200))].astype(
            "f4"
        )
    )
    for seamless in (0, 1):
        for linear in (0, 1):
            for mode, normalized in (("clamp", 1), ("wrap", 1), ("border", 1), ("clamp", 0)):
                run(
                    "cube",
                    tex("cube"),
                    data,
                    at,
                    flags=CUBE,
                    seamless=seamless,
                    linear=linear,
                    address=mode,
                    normalized=normalized,
                )
        run(
            "cube",
            f"tld4.r.cube.v4.f32.f32 {RESULTS}, [%t, {AT['cube']}]",
            data,
            at,
            flags=CUBE,
            seamless=seamless,
            normalized=1,
        )
    faces = np.zeros((6, 1, 1, 4), "f4")
    faces[:, 0, 0, :3] = np.eye(3).repeat(2, 0)
    run("cube", tex("cube"), faces, at, flags=CUBE, seamless=1, linear=1, normalized=1)
    run(
        "cube",
        tex("acube"),
        texels("float32", 12, 4, 4, 1),
        rows(integers(0, 4, 99), *reals(-1, 1, (3, 99))),
        flags=CUBE | LAYERED,
        linear=1,
        normalized=1,
    )


def queries():
    none = rows([1])
    for kind, dims, flags, data in (
        ("array", 1, 0, texels("uint8", 1, 1, 5, 1)),
        ("array", 2, 0, texels("float16", 1, 6, 5, 2)),
        ("array", 3, 0, texels("int32", 3, 6, 5, 4)),
        ("array", 1, LAYERED, texels("int8", 3, 1, 5, 4)),
        ("array", 2, LAYERED, texels("float32", 3, 6, 5, 1)),
        ("array", 2, CUBE, texels("uint16", 6, 4, 4, 1)),
        ("array", 2, CUBE | LAYERED, texels("float32", 12, 4, 4, 1)),
        ("mipmap", 3, 0, chain("float32", 4, 8, 16, 1, 3)),
        ("linear", 1, 0, texels("float32", 1, 1, 9, 1)),
        ("pitch2d", 2, 0, texels("float32", 1, 3, 8, 1)),
    ):
        for q in [
            "width",
            "height",
            "depth",
            "channel_data_type",
            "channel_order",
            "normalized_coords",
            "array_size",
            "num_mipmap_levels",
            "num_samples",
            "force_unnormalized_coords",
            "filter_mode",
            "addr_mode_0",
        ]:
            run(
                "query",
                f"txq.{q}.b32 %o0, [%t]",
                data,
                none,
                kind,
                dims,
                flags,
                normalized=int(kind != "linear"),
                address="mirror",
            )
        run(
            "query",
            "; ".join(
                f"txq.level.{axis}.b32 %o{k}, [%t], %r0"
                for k, axis in enumerate(("width", "height", "depth"))
            ),
            data,
            rows(np.arange(5)),
            kind,
            dims,
            flags,
        )
        if kind == "array":
            for q in [
                "width",
                "height",
                "depth",
                "channel_data_type",
                "channel_order",
                "array_size",
                "memory_layout",
            ]:
                run("query", f"suq.{q}.b32 %o0, [%t]", data, none, kind, dims, flags | SURFACE, surface=True)


def surfaces():
    as_surface = {"surface": True}
    for g, dims, flags, shape in (
        ("1d", 1, 0, (1, 1, 6)),
        ("2d", 2, 0, (1, 3, 6)),
        ("3d", 3, 0, (2, 3, 6)),
        ("a1d", 1, LAYERED, (2, 1, 6)),
        ("a2d", 2, LAYERED, (2, 3, 6)),
        ("a2d", 2, CUBE, (6, 6, 6)),
    ):
        for fmt, c in (("uint32", 1), ("uint8", 1), ("float32", 4)):
            data = texels(fmt, *shape, c)
            for kind, size, regs in (("b32", 4, "{%o0}"), ("v4.b32", 16, RESULTS), ("b8", 1, "{%h0}")):
                x = integers(-2, data[0, 0].nbytes // size + 3, 48) * size
                at = (
                    rows(integers(-1, 4, 48), x, integers(-1, 5, 48))
                    if g[0] == "a"
                    else rows(x, *integers(-1, 5, (2, 48)))
                )
                for mode in ("clamp", "zero"):
                    run(
                        "suld",
                        f"suld.b.{g}.{kind}.{mode} {regs}, [%t, {AT[g]}]"
                        + "; cvt.u32.u16 %o0, %h0" * (size == 1),
                        data,
                        at,
                        dims=dims,
                        flags=flags | SURFACE,
                        **as_surface,
                    )
                    if size == 4:
                        run(
                            "sust",
                            f"mov.b32 %o0, 0x01020304; sust.b.{g}.b32.{mode} [%t, {AT[g]}], {{%o0}}",
                            data,
                            at[:10].copy(),
                            dims=dims,
                            flags=flags | SURFACE,
                            **as_surface,
                        )
    for fmt in FORMATS:
        values = (
            reals(-2, 2, (4, 16))
            if fmt[0] == "f"
            else integers(-300, 300, (4, 16)) * rng.choice([1, 1000], (4, 16))
        )
        for vector, regs in ((".v4", "{%r1,%r2,%r3,%r4}"), ("", "{%r1}")):
            run(
                "formatted",
                f"sust.p.1d{vector}.b32.zero [%t, {{%r0}}], {regs}",
                texels(fmt, 1, 1, 14, 4),
                rows(np.arange(16), *values),
                dims=1,
                flags=SURFACE,
                **as_surface,
            )
    for fmt in ("uint32", "int32"):
        for op in (
            "b.add.2d.u32",
            "b.min.2d.s32",
            "b.max.2d.u32",
            "b.and.2d.b32",
            "b.or.2d.b32",
            "p.add.2d.b32",
            "p.min.2d.b32",
        ):
            for mode in ("zero", "clamp"):
                run(
                    "sured",
                    f"sured.{op}.{mode} [%t, {{%r0,%r1}}], %r2",
                    texels(fmt, 1, 3, 6, 1),
                    rows(
                        integers(-1, 8, 40) * (4 if op[0] == "b" else 1),
                        integers(0, 4, 40),
                        integers(-(2**31), 2**31, 40),
                    ),
                    flags=SURFACE,
                    **as_surface,
                )


def refusals():
    def note(what, r, sampler=None):
        try:
            made, array = resource(**r)
            if sampler == "surface":
                call(cu.cuSurfObjectCreate, made)
            elif sampler is not None:
                texture(made, **sampler)
            elif r["kind"] == "mipmap":
                n = 0
                while not cu.cuMipmappedArrayGetLevel(array, n)[0] and n < 40:
                    n += 1
                what += f" has {n} levels"
            status = 0
        except RefusedError as e:
            status = e.args[0]
        statuses[json.dumps([what, r, sampler])] = status

    base = {"kind": "array", "fmt": "uint8", "channels": 1, "extent": (8, 8, 0)}
    for flags in (0, LAYERED, CUBE, CUBE | LAYERED, GATHER, GATHER | LAYERED, SURFACE, SURFACE | LAYERED):
        for extent in (
            (0, 0, 0),
            (8, 0, 0),
            (8, 0, 6),
            (8, 8, 0),
            (8, 8, 6),
            (8, 4, 6),
            (8, 8, 7),
            (8, 8, 12),
            (32769, 0, 0),
            (131072, 0, 0),
            (131073, 0, 0),
            (32769, 1, 0),
            (131073, 1, 0),
            (1, 65537, 0),
            (16385, 1, 1),
            (32769, 1, 1),
            (1, 1, 2049),
            (1, 1, 16385),
            (1, 1, 32769),
        ):
            for kind in ("array", "mipmap"):
                note("array", {**base, "kind": kind, "extent": extent, "flags": flags})
    for channels in (0, 3, 8):
        note("array", {**base, "channels": channels})
    for levels in (0, 4, 5, 99):
        note("array", {**base, "kind": "mipmap", "levels": levels})
    for kind in ("array", "mipmap", "linear", "pitch2d"):
        r = {**base, "kind": kind, "pitch": 64}
        for fmt in FORMATS:
            for s in (
                {},
                {"linear": 1},
                {"unit": 1},
                {"unit": 1, "linear": 1},
                {"mip_linear": 1},
                {"srgb": 1},
                {"srgb": 1, "unit": 1},
            ):
                note("texture", {**r, "fmt": fmt}, s)
        for s in (
            {"aniso": 99},
            {"low": 2.0, "high": 1.0},
            {"bias": 99.0},
            {"low": -1.0},
            {"seamless": 1},
            {"normalized": 1},
        ):
            note("texture", r, s)
        for flags in (0, SURFACE):
            note("surface", {**r, "flags": flags}, "surface")
        if kind in ("linear", "pitch2d"):
            for change in (
                *({"skew": k} for k in (1, 16, 32, 256, 512)),
                *({"pitch": p} for p in (0, 8, 16, 32, 48, 1 << 21, 1 << 22)),
                *(
                    {"extent": e}
                    for e in (
                        (0, 1, 0),
                        (8, 0, 0),
                        (65, 1, 0),
                        (8, 65001, 0),
                        (8, 65537, 0),
                        (1 << 17, 1, 0),
                        (1 << 28, 1, 0),
                        ((1 << 28) + 1, 1, 0),
                        (1 << 31, 1, 0),
                    )
                ),
                {"channels": 3},
            ):
                note("texture", {**r, **change}, {})


if __name__ == "__main__":
    call(cu.cuInit, 0)
    device = call(cu.cuDeviceGet, 0)
    call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, device))
    for part in (weights, formats, mipmaps, cubes, refusals, addressing, queries, surfaces, mismatches):
        part()
    limits = [a for a in cu.CUdevice_attribute if "TEXTURE" in a.name or "SURFACE" in a.name]
    facts = {a.name: int(cu.cuDeviceGetAttribute(a, device)[1] or 0) for a in limits}
    index = {
        "device": call(cu.cuDeviceGetName, 64, device).split(b"\0")[0].decode(),
        "cases": cases,
        "statuses": statuses,
        "attributes": facts,
    }
    np.savez(packed := io.BytesIO(), index=np.frombuffer(json.dumps(index).encode(), "u1"), **arrays)
    Path(__file__).with_name("recorded.npz.xz").write_bytes(lzma.compress(packed.getvalue()))
