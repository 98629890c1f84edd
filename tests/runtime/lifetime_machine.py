"""Objects made, used, closed and dropped in any order. Run as a program: `lifetime_machine.py SEED EXAMPLES`.

Kernels add to counters in device memory and a model adds beside them, so memory that is freed or reused too
early shows as a wrong count. Whatever the last example leaves behind is still alive at exit.
"""

import gc
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import cuore
from cuore.utils import StridedMemoryView

SOURCE = """
__device__ int step = 1;
extern "C" __global__ void add(int* counts) { counts[threadIdx.x] += step; }
"""
COUNTS = 64
KINDS = ["stream", "event", "pool", "memory", "view", "graph", "builder", "module", "kernel"]
picks = st.integers(0, 7)
leftovers = []


@dataclass
class Counter:
    """The model of one allocation. `last` follows the latest work on it."""

    last: cuore.Event
    value: int = 0


@dataclass
class Entry:
    thing: object
    counter: Counter | None = None
    ended: list = field(default_factory=list)  # Not empty once closed, or outlived by a deinit.


@contextmanager
def refused_only_if_ended(*entries):
    try:
        yield
    except (cuore.DeinitializedError, cuore.InvalidValueError):
        if not any(entry.ended for entry in entries):
            raise


def perform(action, elsewhere):
    if not elsewhere:
        action()
        return
    thread = threading.Thread(target=action)  # What it raises goes to stderr, which must stay silent.
    thread.start()
    thread.join()


class Lifetimes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.held = {kind: [] for kind in KINDS}
        cuore.init()

    def teardown(self):
        try:
            for pick in range(len(self.held["memory"])):
                self.read_memory(pick, 0)
            for pick in range(len(self.held["view"])):
                self.read_view(pick)
        finally:  # Or the replay of a failure would fail in another way.
            cuore.deinit()
        leftovers[:] = [self.held, leftovers]

    def keep(self, kind, thing, counter=None):
        self.held[kind].append(Entry(thing, counter))

    def pick(self, kind, pick):
        """One of the held objects, or a new one where there are none."""
        if not self.held[kind]:
            getattr(self, f"make_{kind}")()
        return self.held[kind][pick % len(self.held[kind])]

    @rule(nonblocking=st.booleans())
    def make_stream(self, nonblocking=True):
        self.keep("stream", cuore.Device().create_stream(options={"nonblocking": nonblocking}))

    @rule(pinned=st.booleans())
    def make_pool(self, pinned=False):
        options = {"max_size": 64 << 20}
        self.keep("pool", cuore.PinnedMemoryResource() if pinned else cuore.DeviceMemoryResource(0, options))

    @rule()
    def make_module(self):
        self.keep("module", cuore.compile(SOURCE))

    @rule(module=picks)
    def make_kernel(self, module=0):
        module = self.pick("module", module)
        self.keep("kernel", (cuore.compile(SOURCE) if module.ended else module.thing).add)

    def make_memory(self):
        stream = cuore.Device().default_stream
        self.keep("memory", cuore.zeros(COUNTS, "int32", stream=stream), Counter(stream.record()))

    @rule(source=st.sampled_from(["array", "device", "pool", "pinned", "managed"]), pool=picks, stream=picks)
    def allocate(self, source, pool, stream):
        pool, stream = self.pick("pool", pool), self.pick("stream", stream)
        with refused_only_if_ended(pool, stream):
            if source == "array":
                memory = cuore.zeros(COUNTS, "int32", stream=stream.thing)
            else:
                resource = {
                    "device": cuore.Device,
                    "pool": lambda: pool.thing,
                    "pinned": cuore.LegacyPinnedMemoryResource,
                    "managed": cuore.ManagedMemoryResource,
                }[source]()
                memory = resource.allocate(4 * COUNTS, stream=stream.thing)
                memory.fill(0, stream=stream.thing)
            self.keep("memory", memory, Counter(stream.thing.record()))

    @rule(memory=picks, exported=st.booleans())
    def make_view(self, memory, exported):
        memory = self.pick("memory", memory)
        if not memory.ended:
            view = StridedMemoryView.from_dlpack(memory.thing, stream_ptr=-1)
            if exported and cuore.backend() == "cpu":
                view = np.from_dlpack(view)
            self.keep("view", view, memory.counter)

    @rule(stream=picks, timed=st.booleans())
    def make_event(self, stream=0, timed=False):
        stream = self.pick("stream", stream)
        on = cuore.Device().default_stream if stream.ended else stream.thing
        self.keep("event", on.record(options={"timing_enabled": timed}))

    @rule(stream=picks, event=picks, block=st.booleans())
    def wait(self, stream, event, block):
        stream, event = self.pick("stream", stream), self.pick("event", event)
        with refused_only_if_ended(stream, event):
            stream.thing.wait(event.thing)
            if block:
                event.thing.sync()

    def count_on(self, stream, counter, enqueue, *entries):
        """The host function keeps the work in flight while later rules run."""
        with refused_only_if_ended(stream, *entries):
            stream.thing.wait(counter.last)
            cuore.host_launch(stream.thing, lambda: time.sleep(0.002))
            enqueue()
            assert not any(entry.ended for entry in (stream, *entries))
            counter.value += 1
            counter.last = stream.thing.record()

    @rule(kernel=picks, memory=picks, stream=picks)
    def launch(self, kernel, memory, stream):
        kernel = self.pick("kernel", kernel)
        memory, stream = self.pick("memory", memory), self.pick("stream", stream)
        if not memory.ended:
            add = kernel.thing
            self.count_on(stream, memory.counter, lambda: add[1, COUNTS, stream.thing](memory.thing), kernel)

    @rule(kernel=picks, memory=picks)
    def capture(self, kernel, memory):
        kernel, memory = self.pick("kernel", kernel), self.pick("memory", memory)
        if not memory.ended and not kernel.ended:
            builder = cuore.Device().create_graph_builder().begin_building()
            kernel.thing[1, COUNTS, builder](memory.thing)
            self.keep("graph", builder.end_building().complete(), memory.counter)
            self.keep("builder", builder)

    @rule(graph=picks, stream=picks)
    def replay(self, graph, stream):
        if self.held["graph"]:
            graph, stream = self.pick("graph", graph), self.pick("stream", stream)
            self.count_on(stream, graph.counter, lambda: graph.thing.launch(stream.thing), graph)

    @rule(memory=picks, stream=picks)
    def read_memory(self, memory, stream):
        memory, stream = self.pick("memory", memory), self.pick("stream", stream)
        with refused_only_if_ended(memory, stream):
            stream.thing.wait(memory.counter.last)
            buffer = getattr(memory.thing, "buffer", memory.thing)
            counts = buffer.copy_to(np.empty(COUNTS, "int32"), stream=stream.thing)
            assert not memory.ended
            assert (counts == memory.counter.value).all()

    @rule(view=picks)
    def read_view(self, view):
        """An export keeps its memory, whatever has been closed since."""
        if self.held["view"] and isinstance((view := self.pick("view", view)).thing, np.ndarray):
            if not view.ended:
                view.counter.last.sync()
            assert (view.thing.view("int32") == view.counter.value).all()

    @rule(kind=st.sampled_from(KINDS), pick=picks, elsewhere=st.booleans())
    def close(self, kind, pick, elsewhere):
        if self.held[kind] and hasattr((entry := self.pick(kind, pick)).thing, "close"):
            perform(entry.thing.close, elsewhere)
            entry.ended.append("closed")
            repr(entry.thing)

    @rule(kind=st.sampled_from(KINDS), pick=picks, elsewhere=st.booleans(), in_cycle=st.booleans())
    def drop(self, kind, pick, elsewhere, in_cycle):
        if self.held[kind]:
            last = [self.held[kind].pop(pick % len(self.held[kind]))]
            if in_cycle:
                last[0].ended.append(last[0])
            perform(last.clear, elsewhere)

    @rule(elsewhere=st.booleans())
    def collect(self, elsewhere):
        perform(gc.collect, elsewhere)

    @rule(elsewhere=st.booleans(), really=st.integers(0, 2))
    def restart(self, elsewhere, really):
        if really == 1:
            perform(cuore.deinit, elsewhere)
            cuore.init()
            for kind in KINDS:
                for entry in self.held[kind]:
                    entry.ended.append("deinit")
                    repr(entry.thing)


if __name__ == "__main__":
    cuore.compile(SOURCE)
    gc.freeze()  # Collections then look only at what the machine makes.
    run_state_machine_as_test(
        seed(int(sys.argv[1]))(Lifetimes),
        settings=settings(
            max_examples=int(sys.argv[2]),
            stateful_step_count=60,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
