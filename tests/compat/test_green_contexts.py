"""Green contexts, and the resources that they are made of."""

import numpy as np
import pytest


@pytest.fixture
def halves(core, bench):
    """Two contexts of the fewest SMs that can run a cluster."""
    sm = bench.device.resources.sm
    groups, rest = sm.split(core.SMResourceOptions(count=(sm.coscheduled_alignment,) * 2))
    assert sum(group.sm_count for group in groups) + rest.sm_count == sm.sm_count
    contexts = [bench.device.create_context(core.ContextOptions(resources=[group])) for group in groups]
    yield contexts
    for context in contexts:
        context.close()


def test_a_device_has_all_its_multiprocessors(bench):
    counts = [each.resources.sm.sm_count for each in (bench.device, bench.device.context, bench.stream)]
    assert counts == [bench.device.properties.multiprocessor_count] * 3


def test_kernels_of_two_contexts_keep_to_their_own_multiprocessors(bench, halves):
    where = bench.kernel("int* p", 'asm volatile("mov.u32 %0, %%smid;" : "=r"(p[blockIdx.x]));')
    seen = []
    for context in halves:
        stream, (buffer, found) = context.create_stream(), bench.pinned([-1] * 512)
        bench.launch(where, buffer, on=stream, grid=512)
        stream.sync()
        seen.append(set(found.tolist()))
        assert found.min() >= 0
        assert len(seen[-1]) <= context.resources.sm.sm_count == stream.resources.sm.sm_count
    assert not seen[0] & seen[1]


def test_streams_and_events_know_their_context_and_order_other_work(core, bench, halves):
    green, buffer = halves[0], bench.upload([1, 2])
    stream = green.create_stream()
    bench.launch(bench.add, buffer, np.int32(5), on=stream, block=2)
    event = stream.record()
    bench.stream.wait(event)
    assert bench.download(buffer) == [6, 7]
    assert (green.is_green, bench.stream.context.is_green) == (True, False)
    assert stream.context == event.context == green != halves[1]
    with pytest.raises(ValueError, match="must be non-blocking"):
        green.create_stream(core.StreamOptions(nonblocking=False))


def test_a_current_context_gives_the_device_its_streams(bench, halves):
    previous = bench.device.set_current(halves[0])
    try:
        assert bench.device.context == bench.device.create_stream().context == halves[0]
        with pytest.raises(RuntimeError, match="while it is current"):
            halves[0].close()
    finally:
        assert bench.device.set_current(previous) == halves[0]
    assert not bench.device.create_stream().context.is_green


def test_a_stream_outlives_its_context(bench, halves):
    stream, buffer = halves[0].create_stream(), bench.upload([1])
    halves[0].close()
    bench.launch(bench.add, buffer, np.int32(1), on=stream)
    stream.sync()
    assert bench.download(buffer) == [2]
    with pytest.raises(RuntimeError, match="closed"):
        halves[0].create_stream()


def test_bad_splits_and_contexts_are_refused(core, bench):
    sm = bench.device.resources.sm
    for options, message in [
        ({"count": -1}, "non-negative"),
        ({"count": 8, "coscheduled_sm_count": (8, 8)}, "count is scalar"),
        ({"count": (8, 8), "backfill": (True,)}, "expected 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            sm.split(core.SMResourceOptions(**options))
    (group,), _ = sm.split(core.SMResourceOptions(), dry_run=True)
    with pytest.raises(ValueError, match="dry-run"):
        bench.device.create_context(core.ContextOptions(resources=[group]))
    with pytest.raises(ValueError, match="resources must be provided"):
        bench.device.create_context()
    with pytest.raises(Exception, match="INVALID_RESOURCE_CONFIGURATION"):
        sm.split(core.SMResourceOptions(count=2 * sm.sm_count))


def test_work_queues_are_configured(core, bench):
    try:
        queues = bench.device.resources.workqueue
    except RuntimeError as error:
        pytest.skip(str(error))
    queues.configure(core.WorkqueueResourceOptions(sharing_scope="green_ctx_balanced", concurrency_limit=2))
    (group,), _ = bench.device.resources.sm.split(core.SMResourceOptions(count=8))
    context = bench.device.create_context(core.ContextOptions(resources=[group, queues]))
    kept = context.resources.workqueue
    assert (kept.sharing_scope, kept.concurrency_limit, kept.device) == (
        "green_ctx_balanced",
        2,
        bench.device,
    )
    context.close()
