"""`Device.set_limit`. Limits last for a process, so the tests that raise one run in their own."""

import pytest

import cuore

HEAP_AND_PRINTF = r"""
import numpy as np, cuore
device = cuore.Device()
assert device.get_limit("malloc_heap_size") == 8 << 20
device.set_limit("malloc_heap_size", 64 << 20)
device.set_limit("printf_fifo_size", 32 << 20)
assert device.get_limit("malloc_heap_size") == 64 << 20
assert device.get_limit("printf_fifo_size") == 32 << 20
module = cuore.compile(r'''
__global__ void take(size_t n, int* out) {
    volatile char* p = (char*)malloc(n);
    if (p) { p[0] = 3; p[n - 1] = 4; *out = p[0] + p[n - 1]; free((void*)p); }
}
__global__ void say() { printf("said\n"); }
__device__ __noinline__ int depth(volatile int* n) {
    volatile int m = *n - 1;
    return m < 0 ? 0 : depth(&m) + 1;
}
__global__ void dive(int* n) { *n = depth(n); }
''')
for size, expected in (16 << 20, 7), (128 << 20, 0):
    module.take[1, 1](size, out := np.zeros(1, "i4"))
    assert out[0] == expected
module.say[1, 1]()
for name in "malloc_heap_size", "printf_fifo_size":
    before = device.get_limit(name)
    try:
        device.set_limit(name, 96 << 20)
    except cuore.InvalidValueError as error:
        assert (error.code, device.get_limit(name)) == (1, before)
    else:
        raise AssertionError(name)

module.dive[1, 1](n := np.array([5], "i4"))
device.set_limit("stack_size", 128 << 10)
assert device.get_limit("stack_size") == 128 << 10
module.dive[1, 1](n := np.array([3000], "i4"))
assert n[0] == 3000
"""


def test_the_heap_and_the_stack_grow_and_a_late_change_is_refused(backend, run_python):
    assert run_python(HEAP_AND_PRINTF, CUORE_BACKEND=backend) == "said\n"


@pytest.mark.parametrize(
    ("name", "value", "error", "words"),
    [
        ("heap", 1, cuore.InvalidValueError, "malloc_heap_size"),
        ("stack_size", -1, cuore.InvalidValueError, "stack_size"),
        ("stack_size", 1 << 64, cuore.InvalidValueError, "stack_size"),
        ("stack_size", 512 << 10, cuore.InvalidValueError, "stack_size"),
        ("stack_size", 2048.0, TypeError, "float"),
        ("stack_size", True, TypeError, "bool"),
        ("max_l2_fetch_granularity", 256, cuore.InvalidValueError, "max_l2_fetch_granularity"),
    ],
)
def test_a_bad_limit_is_refused_and_changes_nothing(device, name, value, error, words):
    before = device.get_limit("stack_size")
    with pytest.raises(error, match=words):
        device.set_limit(name, value)
    assert device.get_limit("stack_size") == before


@pytest.mark.parametrize(
    ("name", "asked", "given"),
    [
        ("stack_size", 1000, 1008),
        ("printf_fifo_size", 100, 512 << 10),
        ("printf_fifo_size", 1_048_577, 1_048_832),
        ("malloc_heap_size", 1, 4 << 20),
        ("malloc_heap_size", 67_108_865, 67_174_400),
        ("dev_runtime_pending_launch_count", 1, 32),
        ("dev_runtime_pending_launch_count", 1 << 40, 599_186),
    ],
)
def test_a_limit_is_rounded_as_on_an_h200(cpu, name, asked, given):
    before = cpu.get_limit(name)
    cpu.reset()
    cpu.set_limit(name, asked)
    found = cpu.get_limit(name)
    cpu.set_limit(name, before)
    assert found == given


def test_a_fault_at_a_limit_names_the_call_that_raises_it(cpu):
    module = cuore.compile("""
    __global__ void take() { *(volatile int*)malloc(16 << 20) = 1; }
    __device__ __noinline__ int depth(volatile int* n) {
        volatile int m = *n - 1;
        return m < 0 ? 0 : depth(&m) + 1;
    }
    __global__ void dive(int n) { volatile int m = n; m = depth(&m); }
    """)
    for name, launch, value in (
        ("malloc_heap_size", module.take[1, 1], 32 << 20),
        ("stack_size", lambda: module.dive[1, 1](3000), 128 << 10),
    ):
        before = cpu.get_limit(name)
        launch()
        with pytest.raises(cuore.KernelFaultError, match=rf'set_limit\("{name}"'):
            cpu.sync()
        cpu.reset()
        cpu.set_limit(name, value)
        try:
            launch()
            cpu.sync()
        finally:
            cpu.reset()
            cpu.set_limit(name, before)


def test_the_printf_buffer_bounds_a_field(cpu, capfd):
    say = cuore.compile('__global__ void say(int width) { printf("%*d", width, 1); }').say[1, 1]
    before, width = cpu.get_limit("printf_fifo_size"), 9 << 20
    for size, printed in (16 << 20, width), (before, before):
        cpu.reset()
        cpu.set_limit("printf_fifo_size", size)
        say(width)
        cpu.sync()
        assert len(capfd.readouterr().out) == printed


def test_each_cpu_device_has_its_own_heap(run_python):
    program = """
    import numpy as np, cuore
    take = cuore.compile("__global__ void take(void** out) { *out = malloc(16 << 20); }").take[1, 1]
    cuore.Device("cpu:1").set_limit("malloc_heap_size", 32 << 20)
    for name in "cpu:0", "cpu:1":
        cuore.Device(name).set_current()
        take(out := np.zeros(1, "u8"))
        print(bool(out[0]))
    """
    assert run_python(program, CUORE_BACKEND="cpu", CUORE_CPU_DEVICES="2").split() == ["False", "True"]
