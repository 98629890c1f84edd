import numpy as np
import pytest

import cuore


def test_cycles_are_counted_at_the_devices_clock_rate(cpu):
    """Both clocks start from one origin, so their ratio does not depend on how long the kernel takes."""
    kernel = cuore.compile("""__global__ void read(long long* out) {
        out[0] = clock64();
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(out[1]));
    }""").read
    readings = np.zeros(2, "i8")
    kernel[1, 1](readings)
    assert readings[0] / readings[1] * 1e6 == pytest.approx(cpu.properties.clock_rate, rel=0.02)
