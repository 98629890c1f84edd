"""`wgmma` gives Hopper's bits, from each layout of shared memory."""

import numpy as np
import pytest

from .kernels import copy_words, group, kernel, load, store
from .matrices import (
    accumulator_places,
    assert_same,
    bits_of,
    factor_places,
    pack,
    product,
    sparsify,
    to_registers,
)
from .test_mma import operands_of, parse

TILE_BYTES = 16384


def lay_out(kind, matrices, swizzle, turned):
    """Images of shared memory, and their descriptor. A swizzled tile starts one step along its rows."""
    lines = pack(kind, matrices.swapaxes(1, 2) if turned else matrices)
    line, byte = np.indices(lines.shape[1:])
    width, start = swizzle or 16, 32 * (swizzle > 32 and not turned)
    between_eights, between_atoms = 8 * width, max(lines.shape[1] // 8, 1) * 8 * width
    address = (
        start + line // 8 * between_eights + line % 8 * width + byte // width * between_atoms + byte % width
    )
    address ^= (address >> 7 & width // 16 - 1) << 4
    images = np.zeros((len(lines), TILE_BYTES), "u1")
    images[:, address] = lines
    leading, stride = (
        (between_eights, between_atoms) if turned and not swizzle else (between_atoms, between_eights)
    )
    return images, start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | (0, 128, 64, 32).index(swizzle) << 62


@pytest.mark.parametrize(
    ("form", "swizzle", "options"),
    [
        ("m64n8k16.f32.f16.f16", 0, "turn_a turn_b"),
        ("m64n72k16.f32.f16.f16", 32, "turn_a turn_b negate_a"),
        ("m64n72k16.f16.f16.f16", 64, "turn_a turn_b negate_a negate_b"),
        ("m64n136k16.f32.bf16.bf16", 128, "turn_a turn_b"),
        ("m64n24k16.f32.bf16.bf16", 0, "registers negate_b"),
        ("m64n16k16.f32.f16.f16", 128, "registers turn_b overwrite"),
        ("m64n256k16.f16.f16.f16", 32, ""),
        ("m64n40k8.f32.tf32.tf32", 64, "negate_a"),
        ("m64n16k32.f32.e4m3.e5m2", 128, "negate_b"),
        ("m64n16k32.f16.e4m3.e4m3", 64, "registers"),
        ("m64n48k32.satfinite.s32.s8.u8", 128, ""),
        ("m64n8k32.s32.u8.s8", 32, "registers overwrite"),
        ("m64n16k256.s32.b1.b1.and.popc", 0, ""),
        ("m64n24k32.f32.f16.f16", 128, "sparse"),
        ("m64n16k32.f32.bf16.bf16", 32, "sparse registers turn_b negate_a"),
        ("m64n8k64.s32.s8.s8", 0, "sparse"),
    ],
)
def test_wgmma(device, form, swizzle, options):
    m, n, k, kinds, mode = parse(form)
    a, b, c = operands_of(m, n, k, [*kinds, kinds[0]])
    sparse, stored, metadata = "sparse" in options, a, np.zeros((len(a), 1, 128, 4), "u1")
    if sparse:
        a, b, c = a[:3], b[:3], c[:3]
        a, stored, metadata = sparsify(kinds[1], a, 0)
    a_images, a_descriptor = lay_out(kinds[1], stored, swizzle, "turn_a" in options)
    b_images, b_descriptor = lay_out(kinds[2], b, swizzle, "turn_b" in options)
    places, held = accumulator_places(m, n, 128), "registers" in options
    sums = to_registers(kinds[0], c, *places)
    count = sums.shape[1]
    operands = [group("d", count), group("a", 4) if held else "x3", "x4", *["a4, 0"] * sparse, "p1"]
    if kinds[0] != "s32":
        operands += [-1 if f"negate_{name}" in options else 1 for name in "ab"]
    if bits_of(kinds[1]) == 16:
        operands += [int(f"turn_{name}" in options) for name in "ab"[held:]]
    body = f""".shared .align 1024 .b8 tiles[{2 * TILE_BYTES}];
        mov.u32 r0, %ctaid.x; mad.wide.u32 x2, r0, {2 * TILE_BYTES}, images;
        cvta.shared.u64 x1, tiles; {copy_words("x1", "x2", TILE_BYTES // 2, 128)}
        mov.u64 x1, tiles; bfe.u64 x1, x1, 4, 14;
        add.u64 x3, x1, {a_descriptor:#x}; add.u64 x4, x1, {b_descriptor + TILE_BYTES // 16:#x};
        {load("a", 5, "in", 128)} {load("d", count, "out", 128)}
        setp.{"eq" if "overwrite" in options else "ne"}.u64 p1, out, 0;
        wgmma.fence.sync.aligned;
        wgmma.mma_async{".sp" * sparse}.sync.aligned.{form} {", ".join(map(str, operands))};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        {store("d", count, "out", 128)}"""
    a_registers = to_registers(kinds[1], stored, *factor_places(kinds[1], m, stored.shape[2], 128))
    a_registers = np.hstack([a_registers, metadata])
    kernel(body, "images in out")[len(a), 128](np.hstack([a_images, b_images]), a_registers, sums)

    if options.count("negate") == 1:
        a = a ^ 1 << bits_of(kinds[1]) - 1
    expected = product(kinds, a, b, c * ("overwrite" not in options), mode)
    assert_same(kinds[0], sums, to_registers(kinds[0], expected, *places))
