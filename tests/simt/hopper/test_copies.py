"""Matrix moves, mbarriers and asynchronous copies within a block."""

import numpy as np
import pytest

import cuore

from .kernels import copy_words, group, kernel, load, page_aligned, random_words, store, wait
from .matrices import assert_same, decode, encode

TILE = ".shared .align 128 .b8 tile[1024]; cvta.shared.u64 x1, tile;"


@pytest.mark.parametrize("form", ["x1.shared", "x2.trans", "x4.trans.shared::cta"])
def test_ldmatrix_and_stmatrix_use_only_the_addresses_that_they_need(device, form):
    count, words, rows = int(form[1]), random_words(256), np.random.default_rng(0).permutation(64)[:32]
    offsets = np.where(np.arange(32) < 8 * count, 16 * rows, 0).astype("u4")
    registers, stored = np.zeros((count, 32), "u4"), np.zeros(256, "u4")
    body = f"""{TILE} .reg .b32 m<4>; {copy_words("x1", "in", 256, 32)} {load("at", 1, "offsets")}
        {"mov.u64 x2, tile;" if "shared" in form else "mov.u64 x2, x1;"} mad.wide.u32 x2, at0, 1, x2;
        ldmatrix.sync.aligned.m8n8.{form}.b16 {group("m", count)}, [x2];
        {store("m", count, "out")} {copy_words("x1", "stored", 256, 32)}
        stmatrix.sync.aligned.m8n8.{form}.b16 [x2], {group("m", count)};
        {copy_words("stored", "x1", 256, 32)}"""
    kernel(body, "in offsets out stored")[1, 32](words, offsets, registers, stored)
    rows = rows[: 8 * count]
    matrices = words.view("u2").reshape(64, 8)[rows].reshape(count, 8, 8)
    np.testing.assert_array_equal(
        registers.view("u2").reshape(count, 8, 8), matrices.swapaxes(1, 2) if "trans" in form else matrices
    )
    np.testing.assert_array_equal(stored, words * np.isin(np.arange(256) // 4, rows))


def test_movmatrix_gathers_a_warp_that_a_lock_has_scattered(device):
    words, out = random_words(32), np.zeros(32, "u4")
    body = f""".shared .b32 turn; {load("m", 1, "in")}
        st.volatile.shared.b32 [turn], 31; bar.warp.sync -1;
    spin:
        ld.volatile.shared.b32 r1, [turn]; setp.gt.s32 p0, r1, tid; @p0 bra spin;
        red.shared.add.s32 [turn], -1;
        bar.warp.sync -1;
        movmatrix.sync.aligned.m8n8.trans.b16 m0, m0; {store("m", 1, "out")}"""
    kernel(body)[1, 32](words, out)
    np.testing.assert_array_equal(out.view("u2").reshape(8, 8), words.view("u2").reshape(8, 8).T)


def test_an_mbarrier_counts_arrivals_and_bytes(device):
    steps = [
        ("init.shared.b64 [bar], 7", 0),
        ("arrive.noComplete.shared.b64 x2, [bar], 2", 0),
        ("arrive_drop.shared.b64 x3, [bar], 3", 0),
        ("arrive.expect_tx.b64 _, [x1], 48", 0),
        ("arrive.shared.b64 _, [bar]", 0),
        ("complete_tx.relaxed.cta.shared.b64 [bar], 16", 0),
        ("complete_tx.relaxed.cta.shared.b64 [bar], 32", 1),
        ("complete_tx.relaxed.cta.shared.b64 [bar], 16", 1),
        ("expect_tx.relaxed.cta.shared.b64 [bar], 16", 1),
        ("arrive.shared.b64 x3, [bar], 3", 1),
        ("arrive.shared.b64 _, [bar]", 0),
    ]
    test = "mbarrier.test_wait.parity.shared.b64 p0, [bar], 0; selp.u32 r0, 1, 0, p0;"
    lines = (f"mbarrier.{step}; {test} st.global.u32 [out+{4 * i}], r0;" for i, (step, _) in enumerate(steps))
    body = f""".shared .align 8 .b64 bar; cvta.shared.u64 x1, bar; {"".join(lines)}
        mbarrier.pending_count.b64 r0, x2; st.global.u32 [out+44], r0;
        mbarrier.test_wait.b64 p0, [x1], x3; selp.u32 r0, 1, 0, p0; st.global.u32 [out+48], r0;
        mbarrier.inval.shared.b64 [bar];"""
    out = np.zeros(13, "u4")
    kernel(body, "out")[1, 1](out)
    assert out.tolist() == [*(phase for _, phase in steps), 7, 1]


@pytest.mark.parametrize(("size", "limit"), [(4, ""), (8, ", n0"), (16, ", n0"), (16, ", p1")])
def test_cp_async_fills_what_it_does_not_read_with_zeros(device, size, limit):
    words, out, lengths = (
        random_words(256),
        np.full(256, 0xFFFFFFFF, "u4"),
        np.arange(40, dtype="u4") % (size + 1),
    )
    body = f"""{TILE} .shared .align 8 .b64 bar;
        setp.eq.u32 p0, tid, 0; @p0 mbarrier.init.shared.b64 [bar], 40;
        {copy_words("x1", "out", 256, 40)} {load("n", 1, "lengths", 40)} setp.lt.u32 p1, n0, 5;
        mov.u32 r2, tile; mad.lo.u32 r2, tid, {size}, r2; mad.wide.u32 x2, tid, {size}, in;
        cp.async.ca.shared.global [r2+16], [x2], {size}{limit};
        cp.async.mbarrier.arrive.shared.b64 [bar]; cp.async.mbarrier.arrive.noinc.shared.b64 [bar];
        {wait("bar", 0)} {copy_words("out", "x1", 256, 40)}"""
    kernel(body, "in lengths out")[1, 40](words, lengths, out)
    read = {"": lengths * 0 + size, ", n0": lengths, ", p1": (lengths >= 5) * size}[limit]
    expected = np.full(1024, 255, "u1")
    expected[16 : 16 + 40 * size] = words.view("u1")[: 40 * size] * (np.arange(size) < read[:, None]).ravel()
    np.testing.assert_array_equal(out.view("u1"), expected)


@pytest.mark.parametrize(
    ("reduction", "reference"),
    [
        ("min.s32", np.minimum),
        ("xor.b32", np.bitwise_xor),
        ("inc.u32", lambda old, limit: np.where(old >= limit, 0, old + 1)),
        ("add.f32", np.add),
        ("add.f64", np.add),
        ("add.noftz.bf16", np.add),
        ("max.f16", np.maximum),
    ],
)
def test_bulk_reductions_to_global_memory(device, reduction, reference):
    kind = reduction.rpartition(".")[2]
    old, new = (encode(kind, np.random.default_rng(seed).normal(0, 99, 64)) for seed in (1, 2))
    body = f"""{TILE} {copy_words("x1", "in", new.nbytes // 4, 32)}
        setp.lt.u32 p0, tid, 2; mov.u32 r0, tile;
        mad.lo.u32 r0, tid, {new.nbytes // 2}, r0; mad.wide.u32 x2, tid, {new.nbytes // 2}, out;
        @p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.{reduction} [x2], [r0], {new.nbytes // 2};
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    kernel(body)[1, 32](new, out := page_aligned(old))
    assert_same(kind, out, encode(kind, reference(decode(kind, old), decode(kind, new))))


@pytest.mark.parametrize(
    ("instruction", "complaint"),
    [
        ("cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 528", "in no allocation"),
        ("cp.async.bulk.global.shared::cta.bulk_group [out], [tile+1008], 32", "outside the block's shared"),
        ("mov.u32 r1, -16; cp.async.bulk.global.shared::cta.bulk_group [out], [tile], r1", "illegal address"),
        ("mov.u32 r1, 24; cp.async.bulk.global.shared::cta.bulk_group [out], [tile], r1", "misaligned"),
        ("cp.async.cg.shared.global [tile+1024], [out], 16", "outside the block's shared"),
        ("cp.async.ca.shared.global [tile], [out+4], 8", "misaligned"),
        ("stmatrix.sync.aligned.m8n8.x1.shared.b16 [tile+8], {r0}", "misaligned"),
        ("wmma.store.d.sync.aligned.row.m16n16k16.f16 [out], {r0, r0, r0, r0}, 32", "in no allocation"),
        ("mbarrier.arrive.shared.b64 _, [tile+1024]", "outside the block's shared"),
        ("mapa.shared::cluster.u32 r0, r0, 1; st.shared::cluster.b32 [r0], 0", "outside the block's shared"),
        ("alloca.u64 x2, 0x100000; st.local.b32 [x2], 0", "stack"),
    ],
)
def test_bad_accesses_are_faults_that_spare_other_memory(cpu, instruction, complaint):
    memory = page_aligned(np.full(1024, 7, "u4"))
    with pytest.raises(cuore.CUDAError, match=complaint):
        kernel(f"{TILE} mov.u32 r0, tile; {instruction};", "out")[1, 32](memory[:128])
    assert (memory[128:] == 7).all()
