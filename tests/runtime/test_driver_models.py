"""The GPU backend on models of Windows' TCC and WDDM devices, whose memory resources are cuda.core's."""

import textwrap
from pathlib import Path

import pytest

PRELUDE = f"""
import os, sys, warnings
sys.path.append({str(Path(__file__).parent)!r})
import model_device
model_device.install(os.environ["MODEL"])
import numpy as np, cuore, pytest

cuore.init()
device = cuore.Device()
device.set_current()
assert (device.backend, device.name) == ("gpu", os.environ["MODEL"])

array = cuore.to_device(np.arange(5, dtype="i4"))
assert array.to_numpy().tolist() == [0, 1, 2, 3, 4]
cuore.PinnedMemoryResource().allocate(64).close()
with pytest.warns(cuore.CUDAWarning, match="no concurrent managed access"):
    managed = cuore.ManagedMemoryResource({{"preferred_location": 0}})
managed.allocate(64).close()
with pytest.raises(RuntimeError, match="IPC is not available on Windows"):
    cuore.PinnedMemoryResource({{"ipc_enabled": True}})
assert cuore.VirtualMemoryResourceOptions().handle_type is None
"""
PROGRAMS = {
    "tcc": """
        assert device.properties.tcc_driver
        assert type(device.memory_resource).__name__ == "SynchronousMemoryResource"
        device.allocate(64, stream=device.create_stream()).close()
        device.sync()
        assert set(model_device.calls) == {"cuMemAlloc", "cuMemFree"}
        with pytest.raises(cuore.CUDAError, match="no memory pools"):
            cuore.DeviceMemoryResource(device)
        with pytest.raises(RuntimeError, match="virtual_memory_management_supported"):
            cuore.VirtualMemoryResource(device)
    """,
    "wddm": """
        assert device.properties.kernel_exec_timeout
        assert type(device.memory_resource) is cuore.DeviceMemoryResource
        assert "cuMemAllocFromPoolAsync" in model_device.calls and "cuMemAlloc" not in model_device.calls
        with pytest.raises(RuntimeError, match="IPC is not available on Windows"):
            cuore.DeviceMemoryResource(device, {"ipc_enabled": True})
        virtual = cuore.VirtualMemoryResource(device)
        assert virtual.allocate(1).size == 2 << 20 and not virtual.is_ipc_enabled
        with pytest.raises(RuntimeError, match="posix_file_descriptor"):
            cuore.VirtualMemoryResource(device, {"handle_type": "posix_fd"})
    """,
}
# The model's functions are Python's, and so cannot be called while Python exits.
ENDING = "print('done', flush=True); os._exit(0)"


@pytest.mark.parametrize("model", PROGRAMS)
def test_a_device_gets_the_memory_resources_of_its_driver_model(model_driver, run_python, model):
    program = PRELUDE + textwrap.dedent(PROGRAMS[model]) + ENDING
    assert run_python(program, MODEL=model, MODEL_DRIVER=model_driver, CUORE_BACKEND="gpu") == "done\n"
