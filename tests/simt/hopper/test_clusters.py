"""Shared memory across the blocks of a cluster."""

import numpy as np

from .kernels import SYNC_CLUSTER, copy_words, kernel, launch_cluster, random_words, wait

START = """.shared .align 128 .b8 tile[512]; .shared .align 8 .b64 bar;
    .reg .b32 rank, next, own; .reg .pred first;
    mov.u32 rank, %cluster_ctarank; add.u32 next, rank, 1; and.b32 next, next, 3;
    mov.u32 own, tile; cvta.shared.u64 x1, tile; setp.eq.u32 first, tid, 0;
    @first mbarrier.init.shared.b64 [bar], 1; fence.mbarrier_init.release.cluster;
    mad.wide.u32 in, rank, 512, in; mad.wide.u32 out, rank, 512, out;"""
NEIGHBOURS = "mapa.shared::cluster.u32 r2, own, next; mov.u32 r3, bar; mapa.shared::cluster.u32 r3, r3, next;"


def run(body):
    words, out = random_words(512).reshape(4, 128), np.zeros((4, 128), "u4")
    launch_cluster(kernel(f"{START} {body} {SYNC_CLUSTER}"), 4, 32, words, out)
    return words, out


def test_an_address_means_the_same_in_every_block(device):
    """Each block hands the next its own address, and the one that `mapa` gives for the next itself."""
    _, out = run(f"""{NEIGHBOURS}
        add.u32 r4, rank, 100; st.shared.u32 [tile+8], r4; {SYNC_CLUSTER}
        st.shared::cluster.v2.u32 [r2], {{own, r2}}; {SYNC_CLUSTER}
        ld.shared.v2.u32 {{r4, r5}}, [tile];
        ld.shared::cluster.u32 r6, [r4+8]; st.global.u32 [out], r6;
        getctarank.shared::cluster.u32 r6, r4; st.global.u32 [out+4], r6;
        ld.shared.u32 r6, [r5+8]; st.global.u32 [out+8], r6;
        cvt.u64.u32 x2, r4; cvta.shared::cluster.u64 x2, x2;
        ld.u32 r6, [x2+8]; st.global.u32 [out+12], r6;
        isspacep.shared p0, x2; selp.u32 r6, 1, 0, p0; st.global.u32 [out+16], r6;
        isspacep.shared::cluster p0, x2; selp.u32 r6, 1, 0, p0; st.global.u32 [out+20], r6;
        mapa.u64 x2, x2, next; getctarank.u64 r6, x2; st.global.u32 [out+24], r6;
        cvta.to.shared.u64 x2, x2; ld.shared::cluster.u32 r6, [x2+8]; st.global.u32 [out+28], r6;""")
    for rank, row in enumerate(out[:, :8].tolist()):
        last, following = (rank - 1) % 4, (rank + 1) % 4
        assert row == [100 + last, last, 100 + rank, 100 + last, 0, 1, following, 100 + following]


def test_lanes_reach_different_blocks_and_their_barriers(device):
    _, out = run(f"""{NEIGHBOURS} {copy_words("x1", "out", 128, 32)} {SYNC_CLUSTER}
        and.b32 r4, tid, 3; mapa.shared::cluster.u32 r5, own, r4; atom.shared::cluster.add.u32 r6, [r5], tid;
        mapa.u64 x2, x1, r4; red.max.u32 [x2+4], tid; {SYNC_CLUSTER}
        @first st.shared::cluster.u32 [r2+8], rank;
        @first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [r3];
        {wait("bar", 0)} {copy_words("out", "x1", 128, 32)}""")
    assert out[:, :3].tolist() == [
        [4 * sum(range(rank, 32, 4)), 28 + rank, (rank - 1) % 4] for rank in range(4)
    ]


def test_multicast_reaches_the_chosen_blocks(device):
    words, out = run(f"""{copy_words("x1", "out", 128, 32)}
        setp.ne.u32 p1, rank, 2; selp.u32 r4, 256, 0, p1;
        @first mbarrier.arrive.expect_tx.shared.b64 _, [bar], r4; {SYNC_CLUSTER}
        setp.eq.and.u32 p1, rank, 2, first;
        @p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
            [tile+128], [in], 256, [bar], 11;
        {wait("bar", 0)} {copy_words("out", "x1", 128, 32)}""")
    expected = np.zeros_like(out)
    expected[[0, 1, 3], 32:96] = words[2, :64]
    np.testing.assert_array_equal(out, expected)


def test_asynchronous_copies_stores_and_reductions_to_a_neighbour(device):
    done = "mbarrier::complete_tx::bytes"
    words, out = run(f"""{NEIGHBOURS} {copy_words("x1", "in", 128, 32)}
        @first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 512; {SYNC_CLUSTER}
        @first cp.async.bulk.shared::cluster.shared::cta.{done} [r2+64], [tile], 64, [r3];
        @first cp.reduce.async.bulk.shared::cluster.shared::cta.{done}.add.u32 [r2+128], [own], 64, [r3];
        red.async.relaxed.cluster.shared::cluster.{done}.add.u32 [r2+192], tid, [r3];
        mad.lo.u32 r4, tid, 8, r2;
        st.async.weak.shared::cluster.{done}.v2.b32 [r4+256], {{rank, tid}}, [r3];
        {wait("bar", 0)} {copy_words("out", "x1", 128, 32)}""")
    expected, sent = words.copy(), np.roll(words, 1, 0)[:, :16]
    expected[:, 16:32] = sent
    expected[:, 32:48] += sent
    expected[:, 48] += sum(range(32))
    expected[:, 64::2], expected[:, 65::2] = np.roll(np.arange(4), 1)[:, None], np.arange(32)
    np.testing.assert_array_equal(out, expected)
