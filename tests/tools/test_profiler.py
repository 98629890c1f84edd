import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import cuore
from cuore import profiler

SOURCE = """
__global__ void pause(int* p, long long cycles) {
    for (long long end = clock64() + cycles; clock64() < end;) {}
    *p += 1;
}
"""


def bars(path):
    """The trace's bars in order of time, each with the name of its row."""
    events = json.loads(path.read_text())["traceEvents"]
    rows = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    return [SimpleNamespace(row=rows[e["pid"], e["tid"]], **e) for e in events if e["ph"] == "X"]


def test_markers_are_harmless(device):
    profiler.stop()
    profiler.start()
    with profiler.ProfilerGuard() as guard, profiler.range("step"):
        assert guard.is_active
    assert not guard.is_active
    device.sync()


def test_capture_lasts_while_any_guard_is_active(monkeypatch):
    calls = []
    monkeypatch.setattr(profiler, "_set_profiling", calls.append)
    first, second = profiler.ProfilerGuard(), profiler.ProfilerGuard()
    first.end()
    first.begin().begin()
    second.begin()
    first.end()
    assert calls == [True]
    with pytest.raises(KeyError), second:
        raise KeyError
    assert calls == [True, False]


def test_begin_on_the_class_gives_a_new_active_guard(device):
    class Named(profiler.ProfilerGuard):
        pass

    first, second = profiler.ProfilerGuard.begin(), Named.begin()
    first.end()
    assert (first.is_active, second.is_active, type(second)) == (False, True, Named)
    with second:
        assert second.begin() is second
    assert not second.is_active


def test_the_clock():
    assert profiler.now_ns() <= profiler.now_ns()
    assert profiler.elapsed_ms(1_000_000, 3_500_000) == 2.5


def test_a_range_reaches_nvtx_and_does_without_it(monkeypatch):
    calls = []
    recorder = SimpleNamespace(push_range=calls.append, pop_range=lambda: calls.append(None))
    for module in (recorder, None):
        monkeypatch.setitem(sys.modules, "nvtx", module)
        profiler._nvtx.cache_clear()
        with pytest.raises(ZeroDivisionError):
            profiler.range("step")(lambda: 1 / 0)()
    profiler._nvtx.cache_clear()
    assert calls == ["step", None]


def test_a_trace_has_a_row_for_each_stream(device, tmp_path):
    pause, first, second = cuore.compile(SOURCE).pause, device.create_stream(), device.create_stream()
    buffer, copy = device.allocate(4, stream=first), device.allocate(4, stream=first)
    pause[2, 1, first](buffer, 0)
    with profiler.trace(tmp_path / "trace.json"), profiler.range("all"):
        buffer.fill(0, stream=first)
        pause[2, 1, first](buffer, 10_000_000)
        second.wait(first)
        copy.copy_from(buffer, stream=second)
        second.sync()
    pause[2, 1, first](buffer, 0)

    found = {bar.name: bar for bar in bars(tmp_path / "trace.json")}
    assert len(bars(tmp_path / "trace.json")) == 4
    whole, fill, kernel, copied = (found[name] for name in ("all", "fill", "pause", "copy"))
    assert fill.row == kernel.row == f"stream {first.handle:#x}"
    assert (copied.row, copied.args) == (f"stream {second.handle:#x}", {"bytes": 4})
    assert kernel.args == {"grid": [2, 1, 1], "block": [1, 1, 1], "shared_bytes": 0}
    assert kernel.dur > 1000
    assert whole.ts <= fill.ts <= kernel.ts < kernel.ts + kernel.dur / 2 < copied.ts


def test_a_graph_is_traced_when_it_runs_not_when_it_is_built(device, tmp_path):
    pause, stream, count = cuore.compile(SOURCE).pause, device.create_stream(), cuore.zeros(1, np.int32)
    device.sync()
    with profiler.trace(tmp_path / "trace.json"):
        builder = device.create_graph_builder().begin_building()
        pause[1, 1, builder](count, 0)
        builder.end_building().complete().launch(stream)
    assert [bar.cat for bar in bars(tmp_path / "trace.json")] == ["graph"]
    assert count.to_numpy() == [1]


def test_array_transfers_are_traced(device, tmp_path):
    with profiler.trace(tmp_path / "trace.json"):
        cuore.to_device(np.zeros(8, np.int32)).to_numpy()
    assert [(bar.cat, bar.args) for bar in bars(tmp_path / "trace.json")] == [("copy", {"bytes": 32})] * 2


def test_a_trace_survives_errors(device, tmp_path):
    with pytest.raises(FileNotFoundError), profiler.trace(tmp_path / "absent" / "trace.json"):
        pytest.fail("the work must not start")
    path = tmp_path / "trace.json"

    def trace_twice():
        with profiler.trace(path):
            device.allocate(4).fill(0, stream=device.default_stream)
            with profiler.trace(path):
                pass

    with pytest.raises(cuore.InvalidValueError, match="running already"):
        trace_twice()
    assert [(bar.name, bar.row) for bar in bars(path)] == [("fill", "default stream")]


def test_a_trace_outlasts_a_fault_and_a_deinit(run_python, tmp_path):
    run_python(
        f"""
        import contextlib, cuore
        with cuore.profiler.trace({str(tmp_path / "trace.json")!r}):
            cuore.init()
            cuore.compile("__global__ void k() {{ __trap(); }}").k[1, 1]()
            with contextlib.suppress(cuore.KernelFaultError):
                cuore.deinit()
        """,
        CUORE_BACKEND="cpu",
    )
    assert bars(tmp_path / "trace.json") == []
