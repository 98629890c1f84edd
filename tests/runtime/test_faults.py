import signal
import threading

import numpy as np
import pytest

import cuore

SOURCE = """
__global__ void store(int* out, int index) { out[index] = 7; }
__global__ void through_table(int* const* table) { table[0][0] = 7; }
__global__ void trap() { __trap(); }
__global__ void endless(volatile int* out) { for (;;) *out = 1; }
"""


@pytest.fixture(scope="module")
def faulty():
    return cuore.compile(SOURCE)


def test_a_fault_is_sticky_until_reset(cpu, faulty):
    values = np.zeros(2, "int32")
    faulty.trap[1, 1]()
    for use in (cpu.sync, cpu.default_stream.sync, lambda: faulty.store[1, 1](values, 0)):
        with pytest.raises(cuore.KernelFaultError, match=r"(?s)trap.*Device.reset\(\)"):
            use()
    cpu.reset()
    faulty.store[1, 1](values, 1)
    assert list(values) == [0, 7]


def test_stores_are_confined_to_known_memory(cpu, faulty):
    values = np.zeros(64, "int32")
    with pytest.raises(cuore.KernelFaultError, match="store") as caught:
        faulty.store[1, 1](values[:4], 32)
    assert (caught.value.code, values.any()) == (700, False)


def test_a_raw_address_lifts_the_guard(cpu, faulty):
    values = np.zeros(1, "int32")
    faulty.store[1, 1](values.ctypes.data, 0)
    cpu.sync()
    assert values[0] == 7


def test_registered_arrays_may_be_stored_to(cpu, faulty):
    values = np.zeros(1, "int32")
    table = np.array([values.ctypes.data], "uint64")
    with cuore.register(values):
        faulty.through_table[1, 1](table)
    assert values[0] == 7
    with pytest.raises(cuore.KernelFaultError, match="register"):
        faulty.through_table[1, 1](table)


def test_ctrl_c_ends_an_endless_kernel(cpu, faulty, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started = np.zeros(1, "int32")

    def interrupt():
        while not started[0]:
            pass
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        faulty.endless[4, 64](started)
    with pytest.raises(cuore.KernelFaultError, match="endless"):
        cpu.sync()


def test_cleanup_after_a_fault_is_quiet(backend, run_python):
    program = """
        import cuore
        device = cuore.Device()
        stream = device.create_stream()
        objects = [device.allocate(8, stream=stream) for _ in range(10)], stream.record()
        cuore.compile("__global__ void trap() { __trap(); }").trap[1, 1, stream]()
        try:
            stream.sync()
        except cuore.KernelFaultError as error:
            print(error.name)
        del objects, stream
    """
    assert run_python(program, CUORE_BACKEND=backend) == "CUDA_ERROR_LAUNCH_FAILED\n"
