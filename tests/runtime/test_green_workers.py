"""On the CPU device, a green context gets the same part of the threads as of the SMs."""

import pytest


@pytest.mark.skip_on("windows", reason="counts threads in /proc")
def test_a_green_context_bounds_the_workers(run_python):
    program = """
    import cuore
    from pathlib import Path

    def workers():
        return [path.read_text() for path in Path("/proc/self/task").glob("*/comm")].count("cuore-worker\\n")

    spin = cuore.compile("__global__ void f() { for (long t = clock64(); clock64() - t < 2000000;); }").f
    device = cuore.Device()
    (quarter,), _ = device.resources.sm.split({"count": 4, "coscheduled_sm_count": 2})
    for stream in (device.create_context({"resources": [quarter]}).create_stream(), device.create_stream()):
        spin[64, 1, stream]()
        stream.sync()
        print(workers())
    """
    # A stream's own thread works too.
    assert run_python(program, CUORE_BACKEND="cpu", CUORE_CPU_THREADS="8").split() == ["1", "7"]
