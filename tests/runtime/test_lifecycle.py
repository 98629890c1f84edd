import logging
import pickle

import pytest

import cuore
from cuore import errors


@pytest.mark.parametrize("name", [name for name in errors.__all__ if name.endswith("Error")])
def test_errors_pickle(name):
    copy = pickle.loads(pickle.dumps(getattr(cuore, name)("why", code=2, name="STATUS")))
    assert isinstance(copy, cuore.CUDAError)
    assert (str(copy), copy.code, copy.name) == ("why", 2, "STATUS")


def test_a_failing_status_is_logged(device, caplog):
    with caplog.at_level(logging.DEBUG, "cuore"), pytest.raises(MemoryError):
        device.allocate(2**50)
    assert "CUDA_ERROR_OUT_OF_MEMORY" in caplog.text


def test_versions_are_cudas_integers():
    assert cuore.runtime_version() >= 12000
    assert cuore.driver_version() >= 12000 or cuore.backend() == "cpu"


def test_importing_loads_nothing(run_python):
    program = """
        import sys, cuore
        print([name for name in sys.modules if name.startswith(("cuore.", "numpy", "cuda.", "llvmlite"))])
    """
    assert run_python(program) == "[]\n"


def test_a_warm_first_result_imports_only_what_it_needs(backend, run_python):
    program = """
        import sys
        before = set(sys.modules)
        import cuore
        x, out = cuore.to_device([3, -7], "int16"), cuore.zeros((2, 2), "i2")
        module = cuore.compile("template <class T> __global__ void k(const T* x, T* y) { y[1] = x[1]; }")
        module.k[1, 1](x, out[1])
        print(out[1, 1].item(), float(cuore.zeros(())), bool(x[0]), out.nbytes)
        slow = "numpy", "logging", "subprocess", "cuore.compiler.reflection.probe"
        print([name for name in slow if name in sys.modules.keys() - before])
        print(out.dtype, out.to_numpy().tolist())
    """
    run_python(program, CUORE_BACKEND=backend)
    first, imported, last = run_python(program, CUORE_BACKEND=backend).splitlines()
    assert (first, last) == ("-7 0.0 True 8", "int16 [[0, 0], [0, -7]]")
    assert imported == "[]" if backend == "cpu" else "numpy" not in imported  # The bindings import their own.


def test_arrays_are_the_same_without_numpy(backend, run_python):
    program = """
        import cuore
        kinds = "bool", int, float, "i1", "u2", "uint32", "u8", "f2", "float32"
        arrays = [cuore.to_device([0, True, 100], kind) for kind in kinds]
        print([each[2].item() for each in arrays], cuore.to_device([0.1], "f2").item())
        try:
            cuore.to_device([128], "i1")
        except OverflowError as error:
            print(error)
        print(arrays, cuore.to_device([1.5], "i1"))
    """
    with_numpy = run_python("\n        import numpy" + program, CUORE_BACKEND=backend)
    assert run_python(program, CUORE_BACKEND=backend) == with_numpy
    assert "128 is out of bounds" in with_numpy


def test_a_gpu_run_never_loads_llvm(gpu, run_python):
    program = """
        import sys, cuore
        cuore.compile("__global__ void k() {}").k[1, 1]()
        print("llvmlite" in sys.modules)
    """
    assert run_python(program) == "False\n"


def test_only_auto_falls_back(run_python):
    program = """
        import cuore, pytest
        with pytest.raises(cuore.NoCudaDeviceError):
            cuore.init(backend="gpu")
        with pytest.raises(cuore.InvalidValueError):
            cuore.init(backend="tpu")
        with pytest.raises(cuore.NotInitializedError):
            cuore.deinit()
        print(cuore.backend())
    """
    assert run_python(program, CUDA_VISIBLE_DEVICES="", CUORE_BACKEND="auto") == "cpu\n"


def test_init_is_counted_and_leftovers_are_harmless(backend, run_python):
    run_python(
        """
        import cuore, numpy as np, pytest
        for _ in range(2):
            cuore.init()
            assert cuore.loader.acquire().count == 2
            device = cuore.Device()
            stream = device.create_stream()
            event, buffer = stream.record(), device.allocate(8, stream=stream)
            pinned = cuore.LegacyPinnedMemoryResource().allocate(8)
            view = np.from_dlpack(pinned)
            kernel = cuore.compile("__global__ void k(char* out) { *out = 5; }").k
            cuore.deinit()
            kernel[1, 1, stream](pinned)
            cuore.loader.release()
            for use in (device.sync, stream.sync, event.sync, buffer.__dlpack__, lambda: kernel[1, 1](None)):
                with pytest.raises(cuore.DeinitializedError):
                    use()
            for leftover in (stream, event, buffer, pinned):
                leftover.close()
            assert view[0] == 5
        with pytest.raises(cuore.NotInitializedError):
            cuore.deinit()
        """,
        CUORE_BACKEND=backend,
    )


def test_exit_with_live_objects_is_quiet(backend, run_python):
    run_python(
        """
        import cuore, numpy as np
        device = cuore.Device()
        stream = device.create_stream()
        buffer = device.allocate(1 << 24, stream=stream)
        view = np.from_dlpack(cuore.LegacyPinnedMemoryResource().allocate(8))
        cycle = [stream, buffer, stream.record(), view]
        cycle.append(cycle)
        cuore.compile("__global__ void k(char* out) { out[blockIdx.x] = 5; }").k[1 << 16, 1, stream](buffer)
        """,
        CUORE_BACKEND=backend,
    )


@pytest.mark.skip_on("windows", reason="needs fork")
def test_a_forked_child_is_told_to_spawn(backend, run_python):
    program = """
        import os, sys, warnings, cuore, pytest
        warnings.simplefilter("ignore", DeprecationWarning)
        stream = cuore.Device().create_stream()
        buffer = cuore.Device().allocate(8, stream=stream)
        buffer.fill(1, stream=stream)
        if os.fork() == 0:
            for use in (cuore.Device, stream.sync):
                with pytest.raises(cuore.NotInitializedError, match="spawn"):
                    use()
            sys.exit()
        print(os.wait()[1])
        buffer.fill(2, stream=stream)
        stream.sync()
    """
    assert run_python(program, CUORE_BACKEND=backend) == "0\n"


def test_a_device_does_not_depend_on_the_current_one(run_python):
    run_python(
        """
        import cuore, numpy as np
        first, second = cuore.Device.get_all_devices()
        first.set_current()
        stream = second.create_stream()
        buffer = second.allocate(4, stream=stream)
        assert (stream.device, buffer.device_id, cuore.Device()) == (second, 1, first)
        buffer.fill(9, stream=stream)
        first.default_stream.wait(stream)
        assert np.from_dlpack(buffer.copy_to(first.allocate(4), stream=first.default_stream))[3] == 9
        """,
        CUORE_BACKEND="cpu",
        CUORE_CPU_DEVICES="2",
    )
